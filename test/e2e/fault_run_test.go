package e2e

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// The full run:
//
//	BRIDGE_E2E=real go test ./test/e2e -run TestFaultRun -v -timeout 30m -faults.clusters=100 -faults.count=280
var (
	faultSeed     = flag.Uint64("faults.seed", 1, "seed of the fault run's faults and changes; their timing still varies")
	faultClusters = flag.Int("faults.clusters", 12, "simulated clusters in the fault run")
	faultAgents   = flag.Int("faults.agents", 2, "clusters with our agent in the fault run, at least 1")
	faultCount    = flag.Int("faults.count", 28, "faults in the fault run; each 28 have every kind")
)

const (
	faultKeepAlive     = 5 * time.Second
	churnWorkers       = 4
	faultsInRound      = 56
	convergenceTimeout = 5 * time.Minute
)

// A faultyEdge is an agent behind a link of its own.
type faultyEdge struct {
	faultyAgent
	name string
	link *testbed.Proxy
}

type faultyAgent interface {
	kill()
	restart()
	setClockBack()
	// judge compares the edge with its works and references, and with what the users asked for.
	judge(v *verdict, users *churn, objects []wanted)
}

type faultRun struct {
	*fleet
	random   *rand.Rand
	edges    []*faultyEdge
	own      []faultyOwnAgent // also among edges
	replicas []*daemon
	link     *testbed.Proxy // between both replicas and the broker
	lossy    atomic.Bool
	repairs  map[time.Time]func()
	struck   map[string]int
}

// A fault strikes at once. If it returns a repair, that follows within a few seconds, while other faults strike.
type fault struct {
	name   string
	weight int
	strike func(*faultRun) (repair func())
}

var faults = []fault{
	{"kill -9 of the leader", 1, func(r *faultRun) func() { r.replica(true).Kill(); return nil }},
	{"SIGTERM to the leader", 2, func(r *faultRun) func() { _ = r.replica(true).Signal(syscall.SIGTERM); return nil }},
	{"pause of the leader", 1, func(r *faultRun) func() {
		process := r.replica(true).Process
		_ = process.Signal(syscall.SIGSTOP) // it may have exited
		return func() { _ = process.Signal(syscall.SIGCONT) }
	}},
	{"kill -9 of the standby", 1, func(r *faultRun) func() { r.replica(false).Kill(); return nil }},
	{"kill -9 of the API server", 1, func(r *faultRun) func() { must(r.t, r.hub.Restart(r.ctx)); return nil }},
	{"kill -9 of the broker", 2, func(r *faultRun) func() { must(r.t, r.broker.Restart(r.ctx)); return nil }},
	{"cut of the bridge's link", 1, func(r *faultRun) func() { r.link.Cut(); return r.link.Restore }},
	{"blackhole on the bridge's link", 1, func(r *faultRun) func() { r.link.Blackhole(); return r.link.Restore }},
	{"kill of edges", 5, func(r *faultRun) func() { return r.onSomeEdges((*faultyEdge).kill, (*faultyEdge).restart) }},
	{"restart of edges with the clock set back", 2, func(r *faultRun) func() { return r.onSomeEdges((*faultyEdge).setClockBack, (*faultyEdge).restart) }},
	{"kill -9 of our agent", 3, func(r *faultRun) func() { a := r.someOwnAgent(); a.kill(); return a.restart }},
	{"kill -9 of an edge's API server", 1, func(r *faultRun) func() { must(r.t, r.someOwnAgent().cluster.Restart(r.ctx)); return nil }},
	{"cut of edges' links", 4, func(r *faultRun) func() {
		return r.onSomeEdges(func(e *faultyEdge) { e.link.Cut() }, func(e *faultyEdge) { e.link.Restore() })
	}},
	{"blackhole on edges' links", 3, func(r *faultRun) func() {
		return r.onSomeEdges(func(e *faultyEdge) { e.link.Blackhole() }, func(e *faultyEdge) { e.link.Restore() })
	}},
}

// onSomeEdges strikes up to a tenth of the fleet.
func (r *faultRun) onSomeEdges(strike, repair func(*faultyEdge)) func() {
	chosen := r.random.Perm(len(r.edges))[:1+r.random.IntN(1+len(r.edges)/10)]
	for _, i := range chosen {
		strike(r.edges[i])
	}
	return func() {
		for _, i := range chosen {
			repair(r.edges[i])
		}
	}
}

// replica returns the leader or the standby, once there is a leader. A fault on no leader would test nothing.
func (r *faultRun) replica(leader bool) (found *daemon) {
	eventually(r.t, "a replica leads", func() error {
		r.tend(time.Now())
		for i, replica := range r.replicas {
			ctx, cancel := context.WithTimeout(r.ctx, time.Second) // it may be paused
			metrics, _ := testbed.Scrape(ctx, replica.addr)
			cancel()
			if metrics.Sum("ocm_bridge_leader") == 1 {
				if found = replica; !leader {
					found = r.replicas[1-i]
				}
			}
		}
		return expect(found != nil, "none does")
	})
	return found
}

// tend makes the repairs that are due, and restarts replicas that have exited, as a kubelet does.
func (r *faultRun) tend(now time.Time) {
	for due, repair := range r.repairs {
		if due.Before(now) {
			repair()
			delete(r.repairs, due)
		}
	}
	for _, replica := range r.replicas {
		select {
		case <-replica.Done():
			replica.start()
		default:
		}
	}
}

// strike deals faults from a shuffled deck, and ends with everything repaired.
func (r *faultRun) strike(count int) {
	r.lossy.Store(true)
	var deck []fault
	for range count {
		if len(deck) == 0 {
			for _, f := range faults {
				deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
			}
			r.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		time.Sleep(time.Duration(r.random.IntN(1500)) * time.Millisecond)
		r.tend(time.Now())
		if repair := deck[0].strike(r); repair != nil {
			r.repairs[time.Now().Add(time.Duration(r.random.IntN(8000))*time.Millisecond)] = repair
		}
		r.struck[deck[0].name]++
		deck = deck[1:]
	}
	r.lossy.Store(false)
	r.tend(time.Now().Add(time.Hour))
}

func startFaultRun(f *fleet) *faultRun {
	f.useOwnHub(testbed.HubOptions{})
	var options testbed.BrokerOptions
	if testbed.Real() {
		options.Config = "max_queued_messages 10"
	}
	f.useOwnBroker(options)
	r := &faultRun{fleet: f, random: rand.New(rand.NewPCG(*faultSeed, 0)), link: f.proxy(f.broker.Addr)}
	r.repairs, r.struck = map[time.Time]func(){}, map[string]int{}
	must(f.t, f.hub.EnsureNamespace(f.ctx, f.source))
	for range 2 {
		r.replicas = append(r.replicas, f.startBridge("--broker", f.broker.URLVia(r.link.Addr), "--keepalive", faultKeepAlive.String(),
			"--leader-elect", "--leader-elect-namespace", f.source, "--template-namespace", f.source, "--audit-interval=20s", "--stray-grace=10s"))
	}
	for range *faultClusters {
		r.addSimulator()
	}
	for range max(1, *faultAgents) {
		r.addOwnAgent()
	}
	return r
}

// Most edges are simulated, since a hundred of those fit on one machine. The others are our agent on an API server.
// All lose one message in fifty on top of the faults, and a real broker queues only ten for each client.
func TestFaultRunLosesNothingAndConverges(t *testing.T) {
	r := startFaultRun(newFleet(t))
	users := &churn{f: r.fleet}
	users.createTemplates()

	// Later changes would paper over what a fault left stale, so the fleet is judged after each round.
	for left := *faultCount; left > 0; left -= faultsInRound {
		r.storm(users, min(left, faultsInRound))
		r.requireConvergence(users)
	}
	t.Logf("seed %d, %d clusters, %d changes, %d faults: %v", *faultSeed, len(r.edges), users.changes.Load(), *faultCount, r.struck)
}

// storm strikes count faults while the users go on working.
func (r *faultRun) storm(users *churn, count int) {
	stop := make(chan struct{})
	var working sync.WaitGroup
	defer working.Wait()
	defer close(stop)
	shares := make([][]string, min(churnWorkers, len(r.edges)))
	for i, edge := range r.edges {
		shares[i%len(shares)] = append(shares[i%len(shares)], edge.name)
	}
	for _, share := range shares {
		random := rand.New(rand.NewPCG(r.random.Uint64(), 0))
		working.Go(func() { users.run(stop, random, share) })
	}
	r.strike(count)
}

func (r *faultRun) requireConvergence(users *churn) {
	for calm := time.Now(); ; time.Sleep(time.Second) {
		r.tend(time.Now())
		outcome, err := users.judge(r.ctx, r.edges)
		must(r.t, err)
		switch took := time.Since(calm).Round(time.Second); {
		case len(outcome.faults) == 0 && outcome.works > 0:
			r.t.Logf("%s after the last fault: %v", took, outcome)
			return
		case len(outcome.faults[wrongDeletion]) > 0 || took > convergenceTimeout:
			r.t.Fatalf("%s after the last fault: %v", took, outcome)
		}
	}
}
