package e2e

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func TestAClusterThatLostItsLabelCanBeSeenAndReleased(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge("--template-namespace", f.source)
	e := f.addEdge()
	m := member{f, e.name}
	live, leaving := e.createWork("live", "1").awaitApplied(), e.createWork("leaving", "1").awaitApplied()
	f.fanOutTo(e)
	f.patchCluster(e.name, `{"metadata":{"labels":{"`+v1alpha1.SourceLabel+`":null}}}`)
	b.Kill()
	b.restart() // so that it has seen the label go
	leaving.delete()
	klusterlets := e.createWork("klusterlets", "1", func(w *workv1.ManifestWork) { w.Finalizers = []string{v1alpha1.WorkFinalizer} }).delete()

	f.awaitStatus([]string{e.name},
		"leaving - Deleting - no bridge serves the cluster, which lacks the label "+v1alpha1.SourceLabel, "ocm-bridge release "+e.name,
		"klusterlets - Deleting - the bridge does not hold it")
	requireText(t, f.operate("release", e.name, "--yes"), "ManifestWork leaving", "ManifestWork live", "ReferenceWork shared", "ManagedCluster "+e.name)
	leaving.awaitGone()
	if held := slices.Concat(live.get().Finalizers, f.refIn(e.name, "shared").get().Finalizers, m.get().Finalizers); len(held) > 0 {
		t.Errorf("these finalizers are left: %v", held)
	}
	must(t, expect(len(klusterlets.get().Finalizers) == 1 && m.get().Spec.HubAcceptsClient, "it interfered with a klusterlet"))
	for _, name := range []string{"live", "leaving", "shared"} {
		must(t, e.runs(name, "1"))
	}
}

// This is the order of "Removing a cluster" in docs/operate.md.
func TestRemovingAClusterTakesEveryWorkloadOffItsEdge(t *testing.T) {
	f := newFleet(t)
	f.startBridge("--template-namespace", f.source, "--template-namespace", f.templateNamespace())
	e := f.addEdge()
	own := e.createWork("own", "1").awaitApplied()
	ownRef := e.createRef("mine", e.createTemplate("mine", "1"))
	e.awaitWorkload("mine", "1")
	f.fanOutTo(e)
	shared := f.refIn(e.name, "shared")
	first := string(shared.get().UID)

	must(t, f.hub.works(e.name).DeleteCollection(f.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	must(t, f.hub.dynamic.Resource(kube.References.GroupVersionResource).Namespace(e.name).
		DeleteCollection(f.ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "!" + v1alpha1.FanOutLabel}))
	must(t, f.hub.clusters.Delete(f.ctx, e.name, metav1.DeleteOptions{}))
	eventually(t, "the cluster is gone", member{f, e.name}.absent)

	own.awaitGone()
	ownRef.awaitGone()
	shared.awaitGone()
	e.requireRemoved("own", "mine", "shared")
	e.requireNo("a second reference to the template", func(m message) bool {
		return m.ResourceID != "" && !slices.Contains([]string{first, string(own.uid), string(ownRef.uid)}, m.ResourceID)
	})
}

// No bridge runs here. The test writes the conditions in its place.
func TestStatusShowsWhatTheBridgeSaysOfClustersAndTemplates(t *testing.T) {
	f := newFleet(t)
	e := &edge{f: f, name: f.addMember(60).name}
	complaint := func(kind, reason string) string {
		return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"False","reason":%q,"message":"the cause","lastTransitionTime":"2030-01-01T00:00:00Z"}]}}`, kind, reason)
	}
	_, err := f.hub.clusters.Patch(f.ctx, e.name, types.MergePatchType,
		[]byte(complaint(v1alpha1.ConditionWithinLimits, v1alpha1.ReasonTooManyWorks)), metav1.PatchOptions{}, "status")
	must(t, err)
	f.patchCluster(e.name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.StraysAnnotation, `[{"name":"old\u001b","uid":"1"},{"name":"older","uid":"2"}]`))
	e.createTemplate("held", "1").patch(complaint(v1alpha1.ConditionFannedOut, v1alpha1.ReasonRemovalHeld), "status")
	leaving := e.createTemplate("leaving", "1")
	e.createRef("user", leaving)
	leaving.patch(`{"metadata":{"finalizers":["` + v1alpha1.ReferencesFinalizer + `"]}}`)
	leaving.delete()

	f.awaitStatus(nil, "- 0 0 1 0 0 0 2 - - - TooManyWorks: the cause", f.templateNamespace()+"/held 1 - 0 0 0 0 0 0 0 RemovalHeld: the cause",
		"it is being deleted, and waits until these references are gone: "+e.name+"/user")
	f.awaitStatus([]string{e.name}, "old\ufffd 1 older 2", "ocm-bridge prune "+e.name)
	report := f.status(e.name)
	if c := report.Clusters[0]; c.Strays != 2 || c.Problem != "TooManyWorks: the cause" || report.Strays[1].Name != "older" {
		t.Errorf("the report is %+v", report)
	}
}
