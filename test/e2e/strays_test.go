package e2e

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func TestStrayIsDeletedOnlyIfOursAndAfterItsGrace(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()
	kept, stray := edge.createWork("kept", "v1").awaitApplied(), edge.createWork("stray", "v1").awaitApplied()
	other := carelessSource{edge}
	foreign := other.spec("foreign-uid", "foreign", 1, "")
	foreign.Source = "another-source"
	other.apply(foreign, workv1.WorkAvailable)
	other.apply(other.spec("unproven-uid", "unproven", 1, ""), workv1.WorkAvailable) // our source id, but not sent by this hub

	// The work leaves the hub while no bridge watches. With the default grace it only shows in the metrics.
	bridge.Kill()
	stray.forceDelete()
	bridge = f.startBridge("--audit-interval=1s")
	bridge.awaitMetric(2, "strays")
	edge.awaitCount(3, "the bridge has audited", isStatusRequest, since(time.Now()))
	edge.requireNo("delete", isDelete)

	bridge.Kill()
	const grace = 3 * time.Second
	started := time.Now()
	bridge = f.startBridge("--audit-interval=1s", "--stray-grace="+grace.String())
	edge.await("the stray is deleted", isDeleted, stray.is)
	if early := edge.await("", isDelete).at.Sub(started); early < grace {
		t.Errorf("the delete came after %s", early)
	}
	bridge.awaitMetric(1, "strays")
	edge.awaitCount(3, "the bridge has audited", isStatusRequest, since(time.Now()))
	edge.requireRemoved("stray")
	kept.awaitApplied()
}

func TestEmptyOrWrongHubWipesNothingAndARestoredOneTakesOver(t *testing.T) {
	f := newFleet(t)
	flags := []string{"--audit-interval=1s", "--stray-grace=1s"}
	bridge := f.startBridge(flags...)
	edge := f.addEdge()
	edge.createWork("web", "v1").set("v2").set("v3").awaitApplied()
	bridge.Kill()

	f.useOwnHub(testbed.HubOptions{})
	bridge = f.startBridge(flags...)
	f.createCluster(edge.name) // the same name on a hub that has none of its works
	bridge.awaitMetric(1, "strays")
	edge.awaitCount(5, "the grace period is long over", isStatusRequest, since(time.Now()))

	// A restore gives the work a new UID and starts its generation again.
	web := edge.createWork("web", "restored").awaitApplied()
	bridge.awaitMetric(0, "strays")
	edge.awaitCount(3, "the bridge has audited", isStatusRequest, since(time.Now()))
	edge.requireNo("delete", isDelete)
	edge.requireRemoved()

	web.delete().awaitGone()
	edge.requireRemoved("web")
}

// After a restore of etcd, works have their old UIDs and lower generations than the edge has seen.
func TestHubWithALowerGenerationTakesOver(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()
	web := edge.createWork("web", "v1").awaitApplied()
	bridge.Kill()
	future := carelessSource{edge}
	future.apply(future.spec(string(web.uid), "web", 7, ""), workv1.WorkAvailable)
	edge.awaitWorkload("web", string(web.uid))

	bridge.restart()
	web.awaitApplied().set("v2").awaitApplied()
	edge.requireRemoved()
}

// The edge has applied a later spec, which the hub has lost, and which has no orphan policy.
func TestAnOrphanPolicyAfterARestoreIsAppliedBeforeTheDelete(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()
	web := edge.createWork("web", "v1").awaitApplied()
	bridge.Kill()
	future := carelessSource{edge}
	future.apply(future.spec(string(web.uid), "web", 7, ""), workv1.WorkAvailable)

	web.update(orphanAll).delete()
	edge.dropNext(1, isSpec, func(m message) bool { return m.ResourceVersion == "0" })
	bridge.restart()
	web.awaitGone()
	edge.await("the first reset was lost", wasDropped)
	must(t, edge.runs("web", "v1"))
	edge.requireRemoved()
}

func TestAnotherSourcesWorkIsNeitherReplacedNorDeleted(t *testing.T) {
	f := newFleet(t)
	edge := f.addEdge()
	other := carelessSource{edge}
	foreign := other.spec("theirs", "web", 1, "")
	foreign.Source = "another-source"
	other.apply(foreign, workv1.WorkAvailable)
	f.startBridge()

	ours := edge.createWork("web", "ours")
	if c := ours.awaitCondition(v1alpha1.ConditionDelivered, metav1.ConditionFalse); c.Reason != v1alpha1.ReasonNameConflict {
		t.Errorf("the condition is %v", c)
	}
	ours.delete().awaitGone()
	must(t, edge.runs("web", "theirs"))
	edge.requireRemoved()
}

func TestAnUnconfirmedDeleteShowsAsStuckAlsoAfterItsClusterIsGone(t *testing.T) {
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{}) // the gauge counts the works of every cluster that is gone
	bridge := f.startBridge("--audit-interval=1s")
	e := f.addEdge()
	w := e.createWork("web", "1").awaitApplied()
	e.kill()
	w.delete()
	bridge.awaitMetric(1, "stuck_deletes")

	must(t, f.hub.clusters.Delete(f.ctx, e.name, metav1.DeleteOptions{}))
	bridge.awaitMetric(0, "works")
	bridge.awaitMetric(1, "stuck_deletes")

	f.createCluster(e.name)
	e.connect()
	w.awaitGone()
	bridge.awaitMetric(0, "stuck_deletes")
}
