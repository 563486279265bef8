package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

const inOffices = `{"metadata":{"labels":{"site":"office"}}}`

// shops fans the template web out to an edge and to more clusters that have no agent. The edge's reference is first.
func (f *fleet) shops(more int) (*edge, *template, []ref) {
	f.t.Helper()
	e := f.addEdge()
	f.patchCluster(e.name, inShops)
	web := e.createTemplate("web", "1")
	web.selectClusters("site=shop")
	refs := []ref{f.refIn(e.name, "web")}
	for range more {
		refs = append(refs, f.refIn(f.addShop(), "web"))
	}
	for _, r := range refs {
		r.awaitExists()
	}
	refs[0].awaitRevision(web)
	return e, web, refs
}

// awaitHold waits for a hold whose message has every text, and returns the value that approves it.
func (t *template) awaitHold(texts ...string) (approval string) {
	t.f.t.Helper()
	eventually(t.f.t, "a removal is held", func() error {
		found := meta.FindStatusCondition(t.get().Status.Conditions, v1alpha1.ConditionFannedOut)
		if found == nil || found.Status != metav1.ConditionFalse || found.Reason != v1alpha1.ReasonRemovalHeld {
			return fmt.Errorf("the condition is %v", found)
		}
		for _, text := range texts {
			if !strings.Contains(found.Message, text) {
				return fmt.Errorf("%q lacks %q", found.Message, text)
			}
		}
		approval = regexp.MustCompile(v1alpha1.ApproveRemovalAnnotation + `=(\S+)`).FindStringSubmatch(found.Message)[1]
		return nil
	})
	return approval
}

func (t *template) approve(approval string) {
	t.f.t.Helper()
	t.patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.ApproveRemovalAnnotation, approval))
}

func (r ref) awaitDeleted() {
	r.f.t.Helper()
	eventually(r.f.t, r.name+" is deleted", func() error {
		if object, err := r.fetch(); err == nil && object.DeletionTimestamp != nil {
			return nil
		}
		return r.absent()
	})
}

// staysAlive requires for a while that no reference is deleted.
func staysAlive(t *testing.T, refs ...ref) {
	t.Helper()
	consistently(t, 2*time.Second, "the references stay", func() error {
		for _, r := range refs {
			r.requireAlive()
		}
		return nil
	})
}

func TestAMistypedSelectorRemovesNothingAndUndoingItEndsTheHold(t *testing.T) {
	f := newFleet(t)
	bridge := f.startTemplateBridge()
	e, web, refs := f.shops(2)

	web.selectClusters("site=shp")
	approval := web.awaitHold("3 clusters", e.name, `"site=shp"`, "3 of its 3")
	bridge.awaitLog("a removal is held")
	if out, _ := f.command("status", "--kubeconfig", f.hub.Kubeconfig); !strings.Contains(out, "The removal from 3 clusters ("+e.name) {
		t.Errorf("ocm-bridge status says:\n%s", out)
	}
	if testbed.Real() {
		eventually(t, "there is an Event", func() error {
			events, err := f.hub.Kube.CoreV1().Events(web.namespace).List(f.ctx, metav1.ListOptions{FieldSelector: "reason=RemovalHeld"})
			must(t, err)
			return expect(len(events.Items) == 1 && strings.Contains(events.Items[0].Message, "3 clusters"), "there are %v", events.Items)
		})
	}
	bridge.restart()
	bridge.awaitMetric(3, "removals_held")
	staysAlive(t, refs...)
	must(t, expect(web.awaitHold() == approval, "the restart changed the removal's id"))

	web.selectClusters("site=shop")
	web.awaitProblem("")
	bridge.awaitMetric(0, "removals_held")
	e.requireNo("delete", isDelete)
}

func TestAnApprovalIsGoodForOneRemovalOnly(t *testing.T) {
	f := newFleet(t)
	bridge := f.startTemplateBridge()
	e, web, refs := f.shops(0)
	other := f.addEdge()
	f.patchCluster(other.name, inShops)
	refs = append(refs, f.refIn(other.name, "web"))
	refs[1].awaitExists()
	approve := []string{"rollout", "approve", web.namespace + "/web", "--kubeconfig", f.hub.Kubeconfig}
	if out, code := f.command(approve...); code == 0 || !strings.Contains(out, "no removal") {
		t.Errorf("with nothing held, it exits with %d:\n%s", code, out)
	}

	web.selectClusters("retired=true")
	first := web.awaitHold("2 clusters")
	if out, code := f.command(approve...); code == 0 || !strings.Contains(out, e.name) || !strings.Contains(out, other.name) {
		t.Errorf("with no answer, it exits with %d:\n%s", code, out)
	}
	must(t, expect(web.get().Annotations[v1alpha1.ApproveRemovalAnnotation] == "", "it approved without an answer"))
	f.succeed(append(approve, "--yes")...)
	for _, r := range refs {
		r.awaitGone()
	}
	e.requireRemoved("web")
	bridge.awaitLog("the selector retired=true no longer matches the cluster")
	web.awaitProblem("")

	web.selectClusters("site=shop")
	for _, r := range refs {
		r.awaitExists()
	}
	web.selectClusters("retired=true")
	second := web.awaitHold("2 clusters")
	staysAlive(t, refs...)
	must(t, expect(web.get().Annotations[v1alpha1.ApproveRemovalAnnotation] == first, "the bridge changed the annotation"))
	web.approve(second)
	for _, r := range refs {
		r.awaitGone()
	}
}

func TestADripOfLabelEditsIsHeldAcrossARestartButADeletedClusterIsNot(t *testing.T) {
	f := newFleet(t)
	bridge := f.startTemplateBridge()
	e, web, refs := f.shops(2)
	f.patchCluster(refs[1].get().Namespace, inOffices)
	refs[1].awaitDeleted()

	bridge.restart()
	f.patchCluster(e.name, inOffices)
	web.awaitHold("1 cluster ("+e.name, "2 of its 3")
	staysAlive(t, refs[0])

	must(t, f.hub.clusters.Delete(f.ctx, e.name, metav1.DeleteOptions{}))
	refs[0].awaitGone()
	bridge.awaitLog("the ManagedCluster was deleted")
	web.awaitProblem("")
	refs[2].requireAlive()
}

func TestTwoSourcesHoldOneTemplateWithoutFighting(t *testing.T) {
	f := newFleet(t)
	second := f.otherSource()
	f.startTemplateBridge()
	second.startBridge("--template-namespace", f.templateNamespace())
	_, web, refs := f.shops(1)
	for range 3 {
		r := f.refIn(second.addShop(), "web")
		r.awaitExists()
		refs = append(refs, r)
	}

	web.selectClusters("site=shp")
	approval := web.awaitHold("from 2 clusters", "from 3 clusters")
	version := web.get().ResourceVersion
	staysAlive(t, refs...)
	must(t, expect(web.get().ResourceVersion == version, "the template is still being written"))
	web.approve(approval)
	for _, r := range refs {
		r.awaitDeleted()
	}
	web.awaitProblem("")
}

func TestAMoveBetweenTemplatesWaitsForTheNewOneAndDeletesNothing(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e, web, refs := f.shops(0)
	office := e.createTemplate("office", "1")
	office.patch(`{"spec":{"manifestWorkTemplate":{"workload":{"manifests":[]}}}}`)
	office.selectClusters("site=office")

	f.patchCluster(e.name, inOffices)
	web.awaitProblem(v1alpha1.ReasonRemovalWaiting)
	refs[0].requireAlive()

	office.patch(fmt.Sprintf(`{"spec":{"manifestWorkTemplate":{"workload":{"manifests":%s}}}}`, web.manifests("1")))
	refs[0].awaitGone()
	web.awaitProblem("")
	must(t, e.runs("web", "1"))
	e.requireRemoved()
}

func TestAMoveToATemplateOfTheSameNameKeepsTheReference(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge("--template-namespace", f.source+"-offices")
	e, _, refs := f.shops(0)
	office := e.createTemplateIn(f.source+"-offices", "web", "2")
	office.selectClusters("site=office")

	f.patchCluster(e.name, inOffices)
	refs[0].awaitRevision(office)
	e.awaitWorkload("web", "2")
	e.requireNo("delete", isDelete)
}

func TestRemovingTheSourceLabelRemovesNothing(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e, web, refs := f.shops(1)
	web.selectClusters("site=shop," + v1alpha1.SourceLabel)
	f.patchCluster(e.name, fmt.Sprintf(`{"metadata":{"labels":{%q:null}}}`, v1alpha1.SourceLabel))

	f.patchCluster(refs[1].get().Namespace, inOffices)
	refs[1].awaitDeleted() // the wait is over for both
	staysAlive(t, refs[0])
	e.requireRemoved()
}
