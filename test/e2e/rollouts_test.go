package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A shop is a template whose ConfigMap has each cluster's name, and the edges that it fans out to.
type shop struct {
	*template
	edges []*edge
}

const oneAtATime = `{"type":"Progressive"}`

// newShopFleet is for edges that tell their workloads apart by name. A real hub refuses a value in a manifest's namespace.
func newShopFleet(t *testing.T) *fleet {
	t.Helper()
	f := newFleet(t)
	f.sharedNamespace = f.source + "-shop"
	return f
}

func (f *fleet) openShop(edges ...*edge) *shop {
	f.t.Helper()
	s := &shop{edges[0].createTemplate("app", "never sent"), edges}
	s.annotate(v1alpha1.SubstituteAnnotation, "true")
	s.edit(`"1"`, `{}`)
	s.selectClusters(v1alpha1.SourceLabel)
	s.requireEnd(0, "Complete", fmt.Sprintf("on %d of %[1]d clusters", len(edges)))
	return s
}

func (s *shop) annotate(key, value string) {
	s.f.t.Helper()
	s.patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value))
}

// edit takes JSON. A value that is no string is a revision that our agent cannot apply.
func (s *shop) edit(value, strategy string) {
	s.f.t.Helper()
	s.patch(fmt.Sprintf(`{"spec":{"placementRefs":[{"name":"none","rolloutStrategy":%s}],"manifestWorkTemplate":{"workload":{"manifests":[
	  {"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":%q,"name":"${cluster.name}"},"data":{"value":%s}}]}}}}`, strategy, s.f.sharedNamespace, value))
}

func (s *shop) rollout(verb string, args ...string) (output string, code int) {
	s.f.t.Helper()
	return s.f.command(append([]string{"rollout", verb, "--kubeconfig", s.f.hub.Kubeconfig, s.namespace + "/" + s.name}, args...)...)
}

func (s *shop) requireOutput(verb string, args []string, wantCode int, words ...string) {
	s.f.t.Helper()
	must(s.f.t, s.prints(verb, args, wantCode, words...))
}

func (s *shop) prints(verb string, args []string, wantCode int, words ...string) error {
	s.f.t.Helper()
	output, code := s.rollout(verb, args...)
	right := code == wantCode
	for _, word := range words {
		right = right && strings.Contains(output, word)
	}
	return expect(right, "rollout %s exits with %d, want %d and %q:\n%s", verb, code, wantCode, words, output)
}

// requireEnd follows the rollout as a pipeline does.
func (s *shop) requireEnd(wantCode int, words ...string) {
	s.f.t.Helper()
	s.requireOutput("status", nil, wantCode, words...)
}

func (s *shop) awaitProgress(wantCode int, words ...string) {
	s.f.t.Helper()
	eventually(s.f.t, "the rollout gets there", func() error { return s.prints("status", []string{"--watch=false"}, wantCode, words...) })
}

func (s *shop) awaitValues(values ...string) {
	s.f.t.Helper()
	for i, value := range values {
		s.edges[i].awaitWorkload(s.edges[i].name, value)
	}
}

func specWith(text string) match {
	return func(m message) bool { return isSpec(m) && strings.Contains(string(m.Payload), text) }
}

// awaitKstatus judges an object as Flux does.
func (c *custom[T]) awaitKstatus(want status.Status) {
	c.f.t.Helper()
	(&custom[unstructured.Unstructured]{f: c.f, client: c.client, name: c.name}).await("is "+want.String(), func(object *unstructured.Unstructured) error {
		got, err := status.Compute(object)
		must(c.f.t, err)
		return expect(got.Status == want, "it is %v", got)
	})
}

func TestBadRevisionStopsAtTheFirstClusterAndIsUndone(t *testing.T) {
	f := newShopFleet(t)
	bridge := f.startTemplateBridge()
	canary, second, stock := f.addOwnEdge(), f.addOwnEdge(), f.addEdge()
	s := f.openShop(canary, second, stock)
	s.awaitKstatus(status.CurrentStatus)

	// The strategy comes in the same edit, and while the bridge is down.
	bridge.Kill()
	s.edit(`666`, oneAtATime)
	bridge.restart()
	s.requireEnd(1, "Stopped", "1 failed, 2 waiting", canary.name, "ConfigMap")
	s.awaitKstatus(status.FailedStatus)
	f.refIn(canary.name, "app").awaitKstatus(status.FailedStatus)
	f.refIn(second.name, "app").awaitKstatus(status.CurrentStatus)
	bridge.awaitMetric(1, "rollout_phase", "phase=Stopped")
	f.awaitStatus([]string{second.name}, "waits for its turn")
	s.requireOutput("resume", nil, 1, "is not paused", "Stopped")
	if f.hub.Real {
		eventually(t, "an Event says so", func() error {
			events, err := f.hub.Kube.CoreV1().Events(s.namespace).List(f.ctx, metav1.ListOptions{FieldSelector: "reason=RolloutStopped"})
			must(t, err)
			return expect(len(events.Items) > 0, "there is none")
		})
	}

	// The others keep their revision through restarts on both sides, and a new cluster gets it too.
	bridge.restart()
	stock.kill()
	stock.removeByHand(stock.name)
	stock.connect()
	newcomer := f.addEdge()
	s.edges = append(s.edges, newcomer)
	s.awaitValues("1", "1", "1", "1")

	s.requireOutput("undo", nil, 0, "Revision 3", "back to revision 2")
	s.requireEnd(1, "Undone", "on 4 of 4 clusters")
	f.refIn(canary.name, "app").awaitKstatus(status.CurrentStatus)

	s.edit(`"2"`, oneAtATime)
	s.requireEnd(0, "Complete", "Revision 4", "on 4 of 4 clusters")
	for _, e := range s.edges {
		must(t, e.runs(e.name, "2"))
		if e != canary {
			e.requireNo("bad revision", specWith("666"))
		}
	}
	must(t, expect(!slices.Contains(canary.removed(), canary.name), "the canary lost its workload"))
}

func TestOfflineClustersHoldNoSlotAndProveNothing(t *testing.T) {
	f := newShopFleet(t)
	f.startTemplateBridge()
	away, online, canary := f.addEdge(), f.addEdge(), f.addEdge()
	f.patchCluster(canary.name, fmt.Sprintf(`{"metadata":{"labels":{%q:"canary"}}}`, v1alpha1.GroupLabel))
	s := f.openShop(away, online, canary)
	const strategy = `{"type":"Progressive","progressive":{"mandatoryDecisionGroups":[{"groupName":"canary"}]}}`

	away.kill()
	canary.kill()
	s.edit(`"2"`, strategy)
	s.awaitProgress(1, "Waiting", "No cluster of the mandatory group canary is online")
	s.awaitKstatus(status.InProgressStatus)
	online.requireNo("new revision", specWith(`"2"`))

	canary.connect()
	s.requireEnd(0, "Complete", "on 2 of 3 clusters", "1 offline")
	away.connect()
	s.awaitValues("2", "2", "2")
}

func TestPauseAndRefusalsChangeNothingAndHistoryIsBounded(t *testing.T) {
	f := newShopFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	s := f.openShop(e)

	s.requireOutput("undo", nil, 1, "no earlier revision")
	s.requireOutput("pause", nil, 0, "is paused")
	s.edit(`"paused"`, `{}`)
	s.awaitProgress(1, "Paused", "1 waiting")
	s.requireOutput("status", []string{"--timeout=1s"}, 1, "has not ended within 1s")

	s.edit(`"refused"`, `{"progressive":{"maxConcurrency":2}}`)
	s.requireOutput("resume", nil, 0, "is resumed")
	s.requireEnd(1, "Refused", "set the type to Progressive")
	s.awaitKstatus(status.FailedStatus)

	const misspelt = "bridge.open-cluster-management.io/pasued"
	s.annotate(misspelt, "true")
	s.edit(`"misspelt"`, `{}`)
	s.requireEnd(1, "Refused", "pasued")
	f.awaitStatus(nil, "pasued")
	s.edit(`"2"`, `{}`)
	s.patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, misspelt))
	s.awaitValues("2")
	for _, held := range []string{"paused", "refused", "misspelt"} {
		e.requireNo("revision that was held", specWith(held))
	}

	for i := range 12 {
		s.edit(fmt.Sprintf(`"v%d"`, i), oneAtATime)
		s.requireEnd(0, "Complete")
	}
	eventually(t, "old revisions are deleted", func() error {
		list, err := f.hub.dynamic.Resource(kube.Revisions.GroupVersionResource).Namespace(s.namespace).List(f.ctx, metav1.ListOptions{})
		must(t, err)
		return expect(len(list.Items) <= 9, "the hub has %d", len(list.Items))
	})
	s.requireOutput("undo", nil, 0)
	s.awaitValues("v10")
}

func TestReferenceThatWaitsForItsTurnStillGetsTheOrphanPolicy(t *testing.T) {
	f := newShopFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	s := f.openShop(e)
	s.patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:null,%q:"true"}}}`, v1alpha1.ClusterSelectorAnnotation, v1alpha1.PausedAnnotation))
	s.edit(`"held"`, oneAtATime)

	s.patch(`{"spec":{"manifestWorkTemplate":{"deleteOption":{"propagationPolicy":"Orphan"}}}}`)
	reference := f.refIn(e.name, "app")
	reference.delete()
	reference.awaitGone()
	must(t, e.runs(e.name, "1"))
	e.requireRemoved()
}

func TestEachClusterGetsItsOwnValues(t *testing.T) {
	f := newShopFleet(t)
	f.startTemplateBridge()
	north, south := f.addEdge(), f.addEdge()
	s := f.openShop(north, south)
	setHost := func(e *edge, host string) {
		f.patchCluster(e.name, fmt.Sprintf(`{"metadata":{"annotations":{"host":%q}}}`, host))
	}

	setHost(north, `a "quoted" name`)
	s.edit(`"${cluster.annotations[host]} ${HOME}"`, `{}`)
	f.refIn(south.name, "app").awaitRefusal(v1alpha1.ReasonValueMissing)
	s.requireEnd(1, "Failed", south.name, "annotation host")
	s.awaitValues(`a "quoted" name ${HOME}`, "1")
	s.requireOutput("render", []string{north.name}, 0, `value: a "quoted" name ${HOME}`, "name: "+north.name, "workload:")
	s.requireOutput("render", []string{south.name}, 1, "annotation host")

	before := f.refIn(north.name, "app").get().Status.Binding
	for _, host := range []string{"first", "second", "first"} {
		setHost(south, host)
		s.awaitValues(`a "quoted" name ${HOME}`, host+" ${HOME}")
	}
	after := f.refIn(north.name, "app").get().Status.Binding
	must(t, expect(*before == *after, "the other cluster's binding went from %+v to %+v", before, after))
	s.awaitProgress(0, "Complete")
}

func TestReferenceThatNoBridgeHasSeenIsNotCurrent(t *testing.T) {
	f := newFleet(t)
	e := f.addEdge()
	reference := e.createRef("app", e.createTemplate("app", "1"))
	reference.awaitKstatus(status.InProgressStatus)
	f.startTemplateBridge()
	reference.awaitKstatus(status.CurrentStatus)
	must(t, e.runs("app", "1"))
}
