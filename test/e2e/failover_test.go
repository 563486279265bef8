package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// startPair starts a leader and a warm standby.
func (f *fleet) startPair(flags ...string) (leader, standby *daemon) {
	f.t.Helper()
	must(f.t, f.hub.EnsureNamespace(f.ctx, f.source))
	flags = append(flags, "--leader-elect", "--leader-elect-namespace", f.source)
	leader = f.startBridge(flags...)
	leader.awaitMetric(1, "leader")
	return leader, f.startBridge(flags...)
}

func TestAStandbyTakesOverWithNothingLost(t *testing.T) {
	for name, stop := range map[string]func(*daemon){
		"after kill -9":      func(d *daemon) { d.Kill() },
		"after a clean stop": func(d *daemon) { must(d.f.t, d.Stop()) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			leader, standby := f.startPair()
			e := f.addEdge()
			kept, edited, deleted := e.createWork("kept", "1"), e.createWork("edited", "1"), e.createWork("deleted", "1")
			for _, w := range []*work{kept, edited, deleted} {
				w.awaitApplied()
			}
			if busy := standby.metric("events_total") + standby.metric("hub_writes_total") + standby.metric("leader"); busy != 0 {
				t.Fatal("the standby is working beside the leader")
			}

			stopped := time.Now()
			stop(leader)
			edited.set("2")
			deleted.delete()
			standby.awaitMetric(1, "leader")
			t.Logf("the takeover took %s", time.Since(stopped).Round(10*time.Millisecond))
			edited.awaitApplied()
			deleted.awaitGone()
			e.requireRemoved("deleted")
			e.requireNo("spec of the unchanged work", isSpec, kept.is, since(stopped))
		})
	}
}

func TestADeposedLeaderPublishesNothing(t *testing.T) {
	f := newFleet(t)
	// It wakes to overdue audits and a cache that is behind, so it has every reason to speak.
	leader, standby := f.startPair("--audit-interval=1s")
	e := f.addEdge()
	w := e.createWork("web", "1").awaitApplied()
	must(t, leader.Signal(syscall.SIGSTOP))
	standby.awaitMetric(1, "leader")
	w.set("2").awaitApplied()

	standby.Kill() // it keeps the lease for a while, and whatever the edge gets from now on is the old leader's
	e.say(&wire.Event{Kind: wire.Works, Action: wire.SpecResyncRequest, Source: "test", Payload: []byte(`{"resourceVersions":[]}`)})
	e.tell(&wire.Event{Kind: wire.Leases, Action: wire.SpecUpdate, Source: "marker"})
	silenced := e.await("the new leader's last messages have passed", func(m message) bool { return m.Source == "marker" }).at
	must(t, leader.Signal(syscall.SIGCONT))
	leader.awaitLog("lost the leader lease")
	e.requireNo("message from the deposed leader", toEdge, since(silenced))
}

func TestTwoSourcesShareAHubAndABroker(t *testing.T) {
	east := newFleet(t)
	west := east.otherSource()
	bridges := map[*fleet]*daemon{east: east.startBridge(), west: west.startBridge()}
	edges := map[*fleet]*edge{east: east.addEdge(), west: west.addEdge()}
	works := map[*fleet]*work{}
	for f, e := range edges {
		works[f] = e.createWork("web", f.source).awaitApplied()
	}
	for f, other := range map[*fleet]*fleet{east: west, west: east} {
		bridges[f].awaitMetric(1, "works")
		edges[f].requireNo("message of the other source", toEdge, func(m message) bool { return m.Source == other.source || works[other].is(m) })
	}

	// The west bridge kept no spec of this cluster, and must read it when the cluster moves over.
	moved := edges[east]
	east.patchCluster(moved.name, `{"metadata":{"labels":{"bridge.open-cluster-management.io/source":"`+west.source+`"}}}`)
	moved.kill()
	moved = west.newEdge(moved.name)
	moved.connect()
	moved.awaitWorkload("web", east.source)
	bridges[east].awaitMetric(0, "works")
	bridges[west].awaitMetric(2, "works", "state=delivered")
}

func TestAReplicaThatTheBrokerRefusesIsNotReadyAndNeverLeads(t *testing.T) {
	f := newFleet(t)
	f.useOwnBroker(testbed.BrokerOptions{Passwords: map[string]string{"bridge": "right"}})
	must(t, f.hub.EnsureNamespace(f.ctx, f.source))
	flags := []string{"--leader-elect", "--leader-elect-namespace", f.source, "--username=bridge", "--password-file"}
	leader := f.startBridge(append(flags, f.file("password", "right"))...)
	leader.awaitMetric(1, "leader")

	password := f.file("password", "wrong")
	refused := f.launch(f.runArgs(append(flags, password)...))
	refused.awaitLog("check the credentials")
	must(t, leader.Stop())
	consistently(t, 3*time.Second, "it leaves the free lease alone", func() error {
		return expect(refused.probe("/readyz") != nil && refused.metric("leader") == 0, "it is ready, or leads")
	})
	must(t, refused.probe("/healthz"))

	must(t, os.WriteFile(password, []byte("right"), 0o600))
	refused.awaitMetric(1, "leader")
	refused.awaitReady()
}

func TestAReplicaWithAnEdgesCertificateIsNotReady(t *testing.T) {
	in := install(t)
	edge := in.credentials(in.clusterDir(in.enroll()))
	replica := in.launch(append(in.bridge.args(in.bridge.spec.Containers[0]), "--cert-file", edge.Cert.File, "--key-file", edge.Key.File))
	replica.awaitLog("not authorized")
	if replica.probe("/readyz") == nil || strings.Contains(replica.Log(), "standing by") {
		t.Error("it is ready, or stands by")
	}
}
