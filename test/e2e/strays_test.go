package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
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

	// The work leaves the hub while no bridge watches. By default it is only named.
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

// awaitStrays waits until the ManagedCluster names exactly these strays, and asks to prune none.
func (e *edge) awaitStrays(works ...*work) {
	e.f.t.Helper()
	var want []v1alpha1.Stray
	for _, w := range works {
		want = append(want, v1alpha1.Stray{Name: w.name, UID: string(w.uid)})
	}
	eventually(e.f.t, "the cluster names its strays", func() error {
		cluster, err := e.f.hub.clusters.Get(e.f.ctx, e.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		named, err := v1alpha1.ParseStrays(cluster.Annotations[v1alpha1.StraysAnnotation])
		return errors.Join(err, expect(slices.Equal(named, want) && cluster.Annotations[v1alpha1.PruneAnnotation] == "", "it has %v", cluster.Annotations))
	})
}

// A restore of etcd keeps the ManagedCluster's UID, and loses the works made since the snapshot.
func TestWorksLostInARestoreStayUntilTheyArePrunedOrMadeAgain(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge("--audit-interval=1s")
	edge := f.addEdge()
	again, lost := edge.createWork("again", "v1").awaitApplied(), edge.createWork("lost", "v1").awaitApplied()
	bridge.Kill()
	again.forceDelete()
	lost.forceDelete()
	bridge.restart()
	edge.awaitStrays(again, lost)

	// Both programs forget them, and their resources stay.
	bridge.Kill()
	edge.connect()
	bridge.restart()
	edge.createWork("again", "v2").awaitApplied()
	edge.awaitStrays(lost)
	edge.requireNo("delete", isDelete)
	if output, _ := f.command("status", edge.name, "--kubeconfig", f.hub.Kubeconfig); !strings.Contains(output, "lost") || !strings.Contains(output, "prune") {
		t.Errorf("status does not name the stray:\n%s", output)
	}

	if output, code := f.command("prune", edge.name, "--kubeconfig", f.hub.Kubeconfig); code == 0 {
		t.Errorf("prune went ahead without an answer:\n%s", output)
	}
	edge.requireRemoved()
	if output, code := f.command("prune", edge.name, "--yes", "--kubeconfig", f.hub.Kubeconfig); code != 0 {
		t.Errorf("prune failed:\n%s", output)
	}
	edge.awaitStrays()
	edge.requireRemoved("lost")
}

func TestPruneDeletesNothingButTheStrayThatItNames(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()
	live, lost := edge.createWork("live", "v1").awaitApplied(), edge.createWork("lost", "v1").awaitApplied()
	bridge.Kill()
	lost.forceDelete()
	bridge.restart()
	edge.awaitStrays(lost)

	asked := fmt.Sprintf(`[{"name":"live","uid":%q},{"name":"lost","uid":"an-earlier-one"}]`, live.uid)
	f.patchCluster(edge.name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.PruneAnnotation, asked))
	edge.awaitStrays(lost)
	edge.requireNo("delete", isDelete)
}

func TestTheHubSaysWhenAnAgentCouldNotListItsWorks(t *testing.T) {
	f := newFleet(t)
	f.useOwnBroker(testbed.BrokerOptions{MaxPacketSize: 4096})
	f.startBridge()
	edge := f.addEdge()
	awaitCondition := func(want bool) {
		t.Helper()
		eventually(t, "the cluster's condition is right", func() error {
			cluster, err := f.hub.clusters.Get(f.ctx, edge.name, metav1.GetOptions{})
			return errors.Join(err, expect(meta.IsStatusConditionFalse(cluster.Status.Conditions, v1alpha1.ConditionWithinLimits) == want, "it has %v", cluster.Status.Conditions))
		})
	}
	var works []*work
	for i := range 50 {
		works = append(works, edge.createWork(fmt.Sprint("work-", i), "v1"))
	}
	awaitCondition(true)
	if output, _ := f.command("status", edge.name, "--kubeconfig", f.hub.Kubeconfig); !strings.Contains(output, "4096") {
		t.Errorf("status does not name the limit:\n%s", output)
	}
	for _, w := range works[:10] {
		w.delete()
	}
	awaitCondition(false)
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
	f.patchCluster(e.name, `{"metadata":{"finalizers":null}}`) // ours would keep it until the delete is confirmed
	bridge.awaitMetric(0, "works")
	bridge.awaitMetric(1, "stuck_deletes")

	f.createCluster(e.name)
	e.connect()
	w.awaitGone()
	bridge.awaitMetric(0, "stuck_deletes")
}
