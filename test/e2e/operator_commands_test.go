package e2e

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	operator "github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// status runs ocm-bridge status for this source, or for one cluster.
func (f *fleet) status(cluster ...string) (report operator.Report) {
	f.t.Helper()
	must(f.t, json.Unmarshal([]byte(f.operate(append([]string{"status", "-o", "json", "--source-id", f.source}, cluster...)...)), &report))
	return report
}

// awaitStatus waits until the table has every text, whatever the spacing.
func (f *fleet) awaitStatus(cluster []string, wanted ...string) {
	f.t.Helper()
	eventually(f.t, "ocm-bridge status shows "+strings.Join(wanted, " and "), func() error {
		out := f.operate(append([]string{"status", "--source-id", f.source}, cluster...)...)
		missing := func(want string) bool { return !strings.Contains(strings.Join(strings.Fields(out), " "), want) }
		return expect(!slices.ContainsFunc(wanted, missing), "it shows\n%s", out)
	})
}

// fanOutTo creates a template for every cluster of the fleet, in a namespace named after the source.
func (f *fleet) fanOutTo(e *edge) {
	const name = "shared"
	f.t.Helper()
	must(f.t, f.hub.EnsureNamespace(f.ctx, f.source))
	var template unstructured.Unstructured
	must(f.t, json.Unmarshal([]byte(`{"apiVersion":"`+kube.Templates.APIVersion()+`","kind":"ManifestWorkReplicaSet",
		"metadata":{"name":"`+name+`","annotations":{"`+v1alpha1.ClusterSelectorAnnotation+`":"`+v1alpha1.SourceLabel+`=`+f.source+`"}},
		"spec":{"placementRefs":[{"name":"none"}],"manifestWorkTemplate":{"workload":{"manifests":[`+string(configMap(e.name, name, "1").Raw)+`]}}}}`), &template))
	_, err := f.hub.dynamic.Resource(kube.Templates.GroupVersionResource).Namespace(f.source).Create(f.ctx, &template, metav1.CreateOptions{})
	must(f.t, err)
	e.awaitWorkload(name, "1")
}

func TestStatusSaysWhichWorkIsBehindAndWhy(t *testing.T) {
	f := newFleet(t)
	f.startBridge("--template-namespace", f.source)
	e := f.addEdge()
	e.needsStockAgent("it sends heartbeats and says whether works are ready, which changes every row")
	e.createWork("fine", "1").awaitApplied()
	late, leaving := e.createWork("late", "1").awaitApplied(), e.createWork("leaving", "1").awaitApplied()
	e.createWork("empty", "", func(w *workv1.ManifestWork) { w.Spec.Workload.Manifests = nil })
	f.fanOutTo(e)
	ready := "-"
	if e.own != nil {
		ready = "1/1"
	}
	f.awaitStatus(nil, f.source+"/shared 1 "+ready+" 1 0 0 0 0 0 0")

	e.kill()
	late.set("2")
	leaving.delete()
	_, err := f.hub.dynamic.Resource(kube.Templates.GroupVersionResource).Namespace(f.source).Patch(f.ctx, "shared", types.JSONPatchType,
		[]byte(`[{"op":"replace","path":"/spec/manifestWorkTemplate/workload/manifests/0/data/value","value":"2"}]`), metav1.PatchOptions{})
	must(t, err)
	row, waits := []string{e.name + " " + f.source + " True Unknown - - 1 0 2 1 1 0"}, "the edge has not confirmed the delete"
	if e.own != nil { // it sends heartbeats, so its death shows, and it reports health
		row, waits = []string{e.name + " " + f.source + " True False", "ago 1/1 1 0 2 1 1 0"}, "the cluster is offline"
	}
	f.awaitStatus(nil, append(row, f.source+"/shared 2 - 0 0 1 0 0 0 0")...)
	f.awaitStatus([]string{e.name},
		"empty - Failed - not sent: NoManifests",
		"fine - Applied",
		"late - Behind - the edge has applied generation 1 of 2",
		"leaving - Deleting - "+waits,
		"shared "+f.source+"/shared Behind - the edge has applied template revision 1 of 2")
}

func TestStatusCountsAnUnhealthyWorkApartAndGivesItsCause(t *testing.T) {
	f := newFleet(t)
	e := &edge{f: f, name: f.clusterName()}
	f.createCluster(e.name)
	for name, ready := range map[string]metav1.ConditionStatus{"fine": "True", "starting": "Unknown", "crashing": "False"} {
		object := e.createWork(name, "1").get()
		for kind, status := range map[string]metav1.ConditionStatus{workv1.WorkApplied: "True", v1alpha1.ConditionReady: ready} {
			object.Status.Conditions = append(object.Status.Conditions, metav1.Condition{
				Type: kind, Status: status, ObservedGeneration: 1, LastTransitionTime: metav1.Now(), Reason: "Seen", Message: "it is " + name,
			})
		}
		_, err := f.hub.works(e.name).UpdateStatus(f.ctx, object, metav1.UpdateOptions{})
		must(t, err)
	}
	f.awaitStatus([]string{e.name}, "Unknown - 1/3 2 1 0 0 0 0",
		"crashing - Unhealthy False it is crashing", "fine - Applied True -", "starting - Applied Unknown not ready yet: it is starting")
	report := f.status(e.name)
	if report.Clusters[0].Counts != (operator.Counts{Applied: 2, Ready: 1, Progressing: 1, Unhealthy: 1}) || report.Works[0].Ready != metav1.ConditionFalse {
		t.Errorf("the report is %+v", report)
	}
}

func TestStatusPrintsAnEdgesTextAsPlainText(t *testing.T) {
	f := newFleet(t)
	e := &edge{f: f, name: f.clusterName()}
	f.createCluster(e.name)
	object := e.createWork("web", "1").get()
	object.Status.Conditions = []metav1.Condition{{
		Type: workv1.WorkApplied, Status: metav1.ConditionFalse, ObservedGeneration: 1, LastTransitionTime: metav1.Now(),
		Reason: "Failed", Message: "one\x1b[2J\u009b\r\ntwo\tthree",
	}}
	_, err := f.hub.works(e.name).UpdateStatus(f.ctx, object, metav1.UpdateOptions{})
	must(t, err)
	for _, format := range []string{"table", "json"} {
		if out := f.operate("status", e.name, "-o", format); !strings.Contains(out, "one\ufffd[2J\ufffd two three") {
			t.Errorf("it printed %q", out)
		}
	}
}

func TestAcceptShowsInAWatchAndLeavesOthersClustersAlone(t *testing.T) {
	f := newFleet(t)
	pending, foreign := f.clusterName(), f.clusterName()
	f.createCluster(pending, func(c *clusterv1.ManagedCluster) { c.Spec.HubAcceptsClient = false })
	f.createCluster(foreign, func(c *clusterv1.ManagedCluster) { c.Spec.HubAcceptsClient, c.Labels = false, nil })
	process, err := testbed.StartProcess(bridgeBinary, "status", pending, "--watch", "-o", "json", "--kubeconfig", f.hub.Kubeconfig)
	must(t, err)
	t.Cleanup(process.Kill)
	watch := &daemon{Process: process, f: f}
	watch.awaitLog(`"accepted": false`)

	f.fail([]string{"accept", foreign, "unknown", pending}, "no bridge serves the cluster "+foreign, "there is no cluster unknown", pending+" is accepted")
	watch.awaitLog(`"accepted": true`)
	must(t, watch.Stop())
	cluster, err := f.hub.clusters.Get(f.ctx, foreign, metav1.GetOptions{})
	must(t, err)
	must(t, expect(!cluster.Spec.HubAcceptsClient, "another's cluster was accepted"))

	// Its finalizers are its own agent's, though they have the same name as ours.
	f.fail([]string{"release", foreign, "--yes"}, "no bridge serves")
	eventually(t, "the shell is offered the cluster", func() error { // completion gives up on a slow hub
		offered := f.succeed("__complete", "accept", "--kubeconfig", f.hub.Kubeconfig, "")
		return expect(strings.Contains(offered, pending), "it is offered %q", offered)
	})
}

func TestReleaseAsksAndThenDropsOnlyOurFinalizers(t *testing.T) {
	f := newFleet(t)
	f.startBridge("--template-namespace", f.source)
	e, neighbour := f.addEdge(), f.addEdge()
	const others = "example.com/backup"
	live := e.createWork("live", "1", func(w *workv1.ManifestWork) { w.Finalizers = []string{others} }).awaitApplied()
	stuck, unrelated := e.createWork("stuck", "1").awaitApplied(), neighbour.createWork("unrelated", "1").awaitApplied()
	f.fanOutTo(e)
	e.kill()
	stuck.delete()

	f.fail([]string{"release", e.name}, "un-accept ManagedCluster "+e.name, "ManifestWork stuck, which is being deleted",
		"ReferenceWork shared", "from ManagedCluster "+e.name, "nothing was changed")
	must(t, expect(f.status(e.name).Clusters[0].Accepted && len(stuck.get().Finalizers) == 1, "it did not wait for an answer"))

	release := exec.CommandContext(f.ctx, bridgeBinary, "release", e.name, "--kubeconfig", f.hub.Kubeconfig)
	release.Stdin = strings.NewReader("y\n")
	out, err := release.CombinedOutput()
	must(t, expect(err == nil, "%v: %s", err, out))
	stuck.awaitGone()
	unrelated.set("2").awaitApplied() // the bridge has had its chance to undo it
	requireText(t, f.operate("release", e.name), "already released")
	if got := live.get(); !slices.Equal(got.Finalizers, []string{others}) || got.DeletionTimestamp != nil || len(unrelated.get().Finalizers) != 1 {
		t.Errorf("the live work has the finalizers %v, and the neighbour's %v", got.Finalizers, unrelated.get().Finalizers)
	}
	must(t, f.hub.clusters.Delete(f.ctx, e.name, metav1.DeleteOptions{}))
	if _, err := f.hub.clusters.Get(f.ctx, e.name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the cluster is still there (%v)", err)
	}
}

func TestWorksThatOutlivedTheirClusterCanBeSeenAndReleased(t *testing.T) {
	f := newFleet(t)
	e := &edge{f: f, name: f.clusterName()}
	must(t, f.hub.EnsureNamespace(f.ctx, e.name))
	w := e.createWork("web", "1", func(w *workv1.ManifestWork) { w.Finalizers = []string{v1alpha1.WorkFinalizer} }).delete()
	requireText(t, f.operate("status", e.name), "the cluster no longer exists: ocm-bridge release "+e.name)
	f.operate("release", e.name, "--yes")
	w.awaitGone()
	f.fail([]string{"release", e.name}, "there is no cluster")
}
