package e2e

import (
	"errors"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/agent"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// With this lease no heartbeat is missed within a test, so only a will can explain an offline cluster.
const hourLease = 3600

func isHeartbeat(m message) bool { return m.Kind == wire.Leases && m.Action == wire.SpecUpdate }

func TestADeadLinkShowsByTheWillAndLeavesAvailableAlone(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	m, link := f.addMember(hourLease), f.proxy(f.broker.Addr)
	m.startLibrary(viaAddr(link.Addr), func(config *agent.Config) { config.Broker.KeepAlive = 4 * time.Second })
	m.awaitOnline()
	link.Blackhole()
	cut := time.Now()
	m.awaitCondition(clusterConnected, "False")
	t.Logf("offline %s after the link died, with a keepalive of 4s", time.Since(cut))
	b.awaitMetric(1, "clusters", "state=offline")
	must(t, m.has(clusterAvailable, "True"))
	link.Cut()
	link.Restore()
	m.awaitOnline()
}

func TestALateWillDoesNotMarkTheNextConnectionOffline(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	s := f.addMember(hourLease).script()
	b.awaitMetric(1, "clusters")
	for _, connection := range []string{"old", "new"} {
		s.sendEvent(&wire.Event{Kind: wire.Leases, Action: wire.SpecUpdate, Source: connection})
	}
	s.awaitCondition(clusterConnected, "True")
	before := s.get().ResourceVersion
	s.sendEvent(&wire.Event{Kind: wire.Leases, Action: wire.SpecDelete, Source: "old"})
	b.awaitMetric(3, "events_total", "kind=lease", "direction=in")
	consistently(t, 2*time.Second, "the cluster is untouched", func() error { return expect(s.get().ResourceVersion == before, "it changed") })
	s.sendEvent(&wire.Event{Kind: wire.Leases, Action: wire.SpecDelete, Source: "new"})
	s.awaitCondition(clusterConnected, "False")
}

func TestAvailableTurnsUnknownAfterTheGracePeriodAndComesBack(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	m, link := f.addMember(2), f.proxy(f.broker.Addr)
	m.createAddOn("logs", nil)
	m.startLibrary(viaAddr(link.Addr)).patchAddOn("logs", conditionPatch("Available", "True"))
	m.awaitOnline()
	m.awaitAddOnHealth("logs", "True")

	link.Cut()
	m.awaitCondition(clusterConnected, "False")
	m.awaitCondition(clusterAvailable, "Unknown")
	if silence := time.Since(objects.LeaseRenewed(m.awaitLease())); silence < 10*time.Second {
		t.Errorf("Unknown only %s after the last heartbeat", silence)
	}
	m.awaitAddOnHealth("logs", "Unknown")
	m.awaitProfile("it follows", profileHealthy("Unknown"))

	link.Restore()
	m.awaitOnline()
	m.awaitAddOnHealth("logs", "True")
	m.awaitProfile("it follows", profileHealthy("True"))
}

func TestHeartbeatsRenewTheLeaseSparinglyWithTheHubsClock(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	s := f.addMember(hourLease).script()
	b.awaitMetric(1, "clusters")
	started := time.Now().Truncate(time.Microsecond)
	for range 20 {
		s.send(wire.Leases, wire.SpecUpdate, coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(started.AddDate(5, 0, 0)))}})
	}
	if renewed := objects.LeaseRenewed(s.awaitLease()); renewed.Before(started) || renewed.After(time.Now()) {
		t.Errorf("the lease was renewed at %s", renewed)
	}
	b.awaitMetric(20, "events_total", "kind=lease", "direction=in")
	b.awaitMetric(1, "hub_writes_total", "resource=leases")

	m, tap := f.addMember(1), f.startTap()
	m.startLibrary(viaAddr(tap.Addr().String()))
	b.awaitMetricAtLeast(5, "hub_writes_total", "resource=leases", "outcome=ok")
	writes, beats := int(b.metric("hub_writes_total", "resource=leases", "outcome=ok"))-2, len(tap.messages(isHeartbeat))
	if beats < 2*writes {
		t.Errorf("%d heartbeats made %d renewals", beats, writes)
	}
}

func TestAnOutageOfTheBridgeOrTheBrokerMarksNoClusterUnknown(t *testing.T) {
	// Each outage lasts longer than the grace period, which in turn is longer than an edge's backoff.
	const leaseSeconds, outage = 3, 16 * time.Second
	for name, fail := range map[string]func(*fleet, *daemon, *testbed.Proxy) (restore func()){
		"bridge": func(_ *fleet, b *daemon, _ *testbed.Proxy) func() { b.Kill(); return b.restart },
		"broker": func(f *fleet, _ *daemon, _ *testbed.Proxy) func() {
			f.broker.Kill()
			return func() { must(f.t, f.broker.Restart(f.ctx)) }
		},
		"silent link": func(_ *fleet, _ *daemon, link *testbed.Proxy) func() {
			link.Blackhole()
			return func() { link.Cut(); link.Restore() }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.useOwnBroker(testbed.BrokerOptions{})
			link := f.proxy(f.broker.Addr)
			b := f.startBridge("--broker", f.broker.URLVia(link.Addr))
			alive, dying := f.addMember(leaseSeconds), f.addMember(leaseSeconds)
			alive.startLibrary()
			l := dying.startLibrary()
			alive.awaitOnline()
			dying.awaitOnline()

			restore := fail(f, b, link)
			l.stop()
			consistently(t, outage, "both stay Available", func() error {
				return errors.Join(alive.has(clusterAvailable, "True"), dying.has(clusterAvailable, "True"))
			})
			restore()
			eventually(t, "the edge that died meanwhile is found out", func() error {
				must(t, alive.has(clusterAvailable, "True"))
				return errors.Join(dying.has(clusterConnected, "False"), dying.has(clusterAvailable, "Unknown"))
			})
			alive.awaitOnline()
		})
	}
}

func TestARestartOverAConvergedFleetWritesNothing(t *testing.T) {
	f := newFleet(t)
	b := f.startBridge()
	tap, pending, gone := f.startTap(), f.newMember(), f.addMember(1)
	pending.startLibrary()
	l := gone.startLibrary()
	gone.createAddOn("logs", nil)
	gone.awaitOnline()
	l.stop()
	members := []member{f.addMember(hourLease), f.addMember(hourLease), f.addMember(hourLease)}
	for _, m := range members {
		m.createAddOn("logs", nil)
		l := m.startLibrary(viaAddr(tap.Addr().String()))
		must(t, l.SetStatus(clusterv1.ManagedClusterStatus{ClusterClaims: []clusterv1.ManagedClusterClaim{{Name: "id", Value: m.name}}}))
		l.patchAddOn("logs", conditionPatch("Available", "True"))
	}
	for _, m := range members {
		m.awaitOnline()
		m.awaitLease()
		m.awaitAddOnHealth("logs", "True")
		m.awaitProfile("it has the claim", func(p *clusterProfile) error { return expect(len(p.Status.Properties) == 1, "it does not") })
	}
	pending.get()
	gone.awaitAddOnHealth("logs", "Unknown")
	gone.awaitProfile("it follows", profileHealthy("Unknown"))

	restarted := time.Now()
	b.restart()
	eventually(t, "every edge has resynced both kinds", func() error {
		done := tap.messages(since(restarted), func(m message) bool { return m.Action == wire.SpecResyncDone })
		return expect(len(done) >= 2*len(members), "%d resyncs are done", len(done))
	})
	consistently(t, 7*time.Second, "nothing is written, beyond the silent cluster's grace period", func() error {
		return expect(b.metric("hub_writes_total") == 0, "there were %v writes", b.metric("hub_writes_total"))
	})
	if i := slices.IndexFunc(tap.messages(since(restarted)), func(m message) bool { return m.ResourceID != "" }); i >= 0 {
		t.Errorf("an unchanged object was sent: %s", tap.messages(since(restarted))[i])
	}
}

// useEmbeddedBroker is for options that Mosquitto does not have.
func (f *fleet) useEmbeddedBroker(options testbed.BrokerOptions) {
	f.t.Helper()
	own, err := testbed.StartBroker(f.ctx, options)
	must(f.t, err)
	f.t.Cleanup(own.Stop)
	f.broker = own
}

func TestADeadEdgeIsFoundOutWhenTheBrokerRejectsTheQuestions(t *testing.T) {
	for name, options := range map[string]testbed.BrokerOptions{
		"as RabbitMQ does":  {StaleQueues: true},
		"as not authorized": {NoSubscriberCode: 0x87},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.useEmbeddedBroker(options)
			b := f.startBridge()
			m := f.addMember(1)
			l := m.startLibrary()
			m.awaitOnline()
			b.Kill() // so that it hears no will
			l.stop()
			b.restart()
			m.awaitCondition(clusterConnected, "False")
			m.awaitCondition(clusterAvailable, "Unknown")
			m.startLibrary()
			m.awaitOnline()
		})
	}
}

func TestWorksAreDeliveredDespiteRabbitMQsStaleQueues(t *testing.T) {
	f := newFleet(t)
	f.useEmbeddedBroker(testbed.BrokerOptions{StaleQueues: true})
	b := f.startBridge()
	f.addEdge().createWork("web", "1").awaitApplied().set("2").awaitApplied().delete().awaitGone()
	if failed := b.metric("events_total", "direction=out", "outcome=error"); failed != 0 {
		t.Errorf("%v publishes count as failed", failed)
	}
}
