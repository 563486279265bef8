package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// The audit is minutes away in these tests, so it is the repetition that delivers.
func TestLostMessagesAreMadeUpFor(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()
	available := func(m message) bool { return meta.IsStatusConditionTrue(m.status.Conditions, workv1.WorkAvailable) }
	updated := []*work{edge.createWork("update", "v1").awaitApplied()}
	deleted := []*work{edge.createWork("delete", "v1").awaitApplied(), edge.createWork("deleted", "v1").awaitApplied()}
	edge.dropNext(1, isSpec, named("create"))
	edge.dropNext(1, isSpec, named("update"))
	edge.dropNext(2, isStatus, named("statuses"))
	edge.dropNext(1, available, named("last-status"))
	edge.dropNext(1, isDelete, named("delete"))
	edge.dropNext(1, isDeleted, named("deleted"))

	updated[0].set("v2")
	for _, name := range []string{"create", "statuses", "last-status"} {
		updated = append(updated, edge.createWork(name, "v1"))
	}
	for _, w := range deleted {
		w.delete()
	}
	for _, w := range updated {
		w.awaitApplied()
	}
	for _, w := range deleted {
		w.awaitGone()
	}
	edge.requireRemoved("delete", "deleted")
	if dropped := edge.messages(wasDropped); len(dropped) != 7 {
		t.Errorf("the test meant to drop 7 messages, and dropped %v", dropped)
	}
}

func TestSilentClusterCostsLittleDelaysNobodyAndKeepsItsFinalizers(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge("--stray-grace=1s")
	silent, other := f.addEdge(), f.addEdge()
	doomed := silent.createWork("doomed", "v1").awaitApplied()
	resume := silent.drop() // the broker still sees a subscriber, so only the silence tells
	doomed.delete()
	const count = 30
	var works []*work
	for i := range count {
		works = append(works, silent.createWork(fmt.Sprint("w", i), "v1"))
	}
	other.createWork("web", "v1").awaitApplied()

	// After a round or two of repeats only probes are left: a question for everything, and one spec or delete.
	probe := func(m message) bool { return isStatusRequest(m) && m.dropped && len(hashesOf(t, m)) == 0 }
	eventually(t, "the works are no longer repeated", func() error {
		probes := silent.messages(probe)
		if len(probes) < 2 {
			return errors.New("there have not been two probes")
		}
		sent := silent.messages(toEdge, since(probes[len(probes)-2].at))
		return expect(len(sent) <= 4, "since the last probe but one, %d messages were sent", len(sent))
	})
	if len(doomed.get().Finalizers) != 1 || bridge.metric("works", "state=deleting") != 1 || bridge.metric("works", "state=behind") != count {
		t.Errorf("the delete was released, or the metrics hide the backlog")
	}

	// Each change brings a probe forward. That must not put the one after the last change off until the audit.
	for _, w := range works[:7] {
		changed := time.Now()
		w.set("v2")
		silent.await("the change is followed by a probe", probe, since(changed))
	}
	resume()
	for _, w := range works {
		w.awaitApplied()
	}
	doomed.awaitGone()
	silent.requireRemoved("doomed")
}

func hashesOf(t *testing.T, m message) []wire.ResourceHash {
	t.Helper()
	var request wire.StatusResync
	must(t, wire.Unmarshal(m.Payload, &request))
	return request.Hashes
}

func TestConvergedFleetGetsNoSpecsAndCausesNoWrites(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig, "--audit-interval=1s")
	edge := f.addEdge()
	edge.createWork("plain", "v1").awaitApplied().set("<v2> & more").awaitApplied()
	edge.createWork("labelled", "v1", func(w *workv1.ManifestWork) { w.Labels = map[string]string{"team": "a"} }).awaitApplied()
	edge.awaitCount(2, "the bridge has audited", isStatusRequest, since(time.Now()))

	converged, writes := time.Now(), len(gate.writes("/manifestworks/"))
	edge.awaitCount(3, "the bridge has audited", isStatusRequest, since(converged))
	bridge.restart()
	edge.awaitCount(3, "the new bridge has audited", isStatusRequest, since(time.Now()))

	edge.requireNo("spec", isSpec, since(converged))
	if got := gate.writes("/manifestworks/"); len(got) != writes {
		t.Errorf("the bridge wrote %v", got[writes:])
	}
}

// Left alone, OCM's agent then evicts everything, and it answers every question with silence.
func TestAgentThatRestartedUnheardGetsItsWorksBack(t *testing.T) {
	t.Parallel()
	resent := func(edge *edge, restarted time.Time, names ...string) {
		for _, name := range names {
			if edge.own != nil { // it has kept its works, and only has to hear of changes
				(&work{edge: edge, name: name}).set("v2").awaitApplied()
				continue
			}
			edge.await(name+" is applied again", isStatus, named(name), since(restarted), func(m message) bool { return appliedAt(1, m.status.WorkStatus()) == nil })
		}
		edge.requireRemoved()
	}
	setUp := func(t *testing.T, flags func(*fleet) []string) (*daemon, *edge) {
		f := newFleet(t)
		bridge := f.startBridge(flags(f)...)
		edge := f.addEdge()
		edge.createWork("a", "v1").awaitApplied()
		edge.createWork("b", "v1").awaitApplied()
		return bridge, edge
	}

	t.Run("while the bridge was down", func(t *testing.T) {
		bridge, edge := setUp(t, func(*fleet) []string { return nil })
		bridge.Kill()
		edge.connect()
		restarted := time.Now()
		bridge.restart()
		resent(edge, restarted, "a", "b")
		t.Logf("the works were back %s after the bridge started", time.Since(restarted).Round(100*time.Millisecond))
	})
	t.Run("while the bridge's link was cut", func(t *testing.T) {
		var link *testbed.Proxy
		bridge, edge := setUp(t, func(f *fleet) []string {
			link = f.proxy(f.broker.Addr)
			return []string{"--broker", f.broker.URLVia(link.Addr)}
		})
		link.Cut()
		bridge.awaitMetric(0, "broker_connected")
		edge.connect()
		restarted := time.Now()
		link.Restore()
		resent(edge, restarted, "a", "b")
		t.Logf("the works were back %s after the link", time.Since(restarted).Round(100*time.Millisecond))
	})
	t.Run("when only its request was lost", func(t *testing.T) {
		_, edge := setUp(t, func(*fleet) []string { return []string{"--audit-interval=2s"} })
		edge.drop(isSpecRequest)
		edge.connect()
		resent(edge, time.Now(), "a", "b")
	})
}

func TestAuditFetchesAMissedStatusInListsThatFitThePacketLimit(t *testing.T) {
	f := newFleet(t)
	const limit, count = 4096, 45
	f.startBridge("--audit-interval=2s", fmt.Sprint("--max-packet-size=", limit))
	edge := f.addEdge()
	var works []*work
	for i := range count {
		works = append(works, edge.createWork(fmt.Sprintf("w%02d", i), "v1"))
	}
	for _, w := range works {
		w.awaitApplied()
	}

	last := works[count-1]
	if edge.own != nil { // it would put the workload back at once, unless that has completed
		last.update(completesAtOnce).awaitCondition(workv1.WorkComplete, metav1.ConditionTrue)
	}
	edge.drop(func(m message) bool { return m.Action == wire.StatusUpdate })
	edge.removeByHand(last.name)
	last.awaitCondition(workv1.WorkAvailable, metav1.ConditionFalse)

	listing := time.Now()
	eventually(t, "an audit has listed every work", func() error {
		listed := map[string]bool{}
		for _, m := range edge.messages(isStatusRequest, since(listing)) {
			for _, entry := range hashesOf(t, m) {
				listed[entry.ResourceID] = true
			}
		}
		return expect(len(listed) == count, "%d are listed", len(listed))
	})
	edge.requireNo("packet past the limit", toEdge, func(m message) bool { return wire.PacketSize(m.packet) > limit })
}

func TestAgentWhoseClockWasSetBackConverges(t *testing.T) {
	t.Parallel()
	for name, heard := range map[string]bool{"heard": true, "unheard": false} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.startBridge()
			edge := f.addEdge()
			sim := edge.simulated("the test cannot set the host's clock")
			web := edge.createWork("web", "v1").awaitApplied()
			if !heard {
				edge.drop(isSpecRequest)
			}
			sim.Do(func(a *simedge.Agent) { a.ShiftClock(-24 * time.Hour) })
			edge.connect()
			web.set("v2").awaitApplied().delete().awaitGone()
			edge.requireRemoved("web")
		})
	}
}

// To the agent, another brokerHost is another hub, and it evicts what that hub does not send.
func TestWorkloadsSurviveAChangedBrokerAddress(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.newEdge(f.clusterName())
	edge.evictAfter = 15 * time.Second
	f.createCluster(edge.name)
	edge.connect()
	web := edge.createWork("web", "v1").awaitApplied()

	edge.link = f.proxy(edge.tap.Addr().String())
	edge.connect()
	consistently(t, edge.evictAfter+2*time.Second, "the workload runs", func() error { return edge.runs("web", "v1") })
	edge.requireRemoved()
	web.delete().awaitGone()
	edge.requireRemoved("web")
}
