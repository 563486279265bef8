// Package simedge simulates OCM's stock work agent and the cluster under it.
//
// It copies the agent's faults along with its virtues: a sequence of messages
// that loses a workload on a real edge loses it here too. Agent is the
// deterministic core, and Edge puts one on an MQTT broker.
//
// Not simulated: feedback rules, condition rules other than Complete, RBAC (no
// executor has any right) and the agent's limit of 50 messages a second.
package simedge

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Timing is how long the agent takes over each step.
type Timing struct {
	React   time.Duration // for a controller to notice a change
	Apply   time.Duration // to apply a work's manifests
	Remove  time.Duration // for a deleted work's resources to go
	Sweep   time.Duration // between the checks that send Deleted
	Poll    time.Duration // to notice that a resource has changed in the cluster
	Reapply time.Duration // to apply a work again whose spec and labels are unchanged
	Evict   time.Duration // to remove what was applied for a work that the agent no longer holds
}

// StockTiming is the pace of the stock agent.
func StockTiming() Timing {
	return Timing{
		React: 2 * time.Millisecond, Apply: 20 * time.Millisecond, Remove: 120 * time.Millisecond,
		Sweep: 2 * time.Second, Poll: 10 * time.Second, Reapply: 5 * time.Minute, Evict: time.Hour,
	}
}

// InstantTiming answers without delay, for benchmarks. Repair and eviction keep the stock pace.
func InstantTiming() Timing {
	return Timing{Reapply: StockTiming().Reapply, Evict: StockTiming().Evict}
}

// Config describes an Agent. Only Cluster is required.
type Config struct {
	Cluster string
	Timing  Timing // StockTiming if zero
	// StatusPadding adds this many bytes to each status, which is otherwise 0.6 to 1 KB of payload.
	StatusPadding int
	// Admit stands for the cluster's API server. An error fails the apply of that manifest.
	Admit func(ResourceID) error
}

// An Agent is a work agent with its cluster. It does no I/O, reads no clock and
// is not safe for concurrent use. Advance moves its time, every other method
// acts at that time, and Outbox returns what it has sent.
type Agent struct {
	config Config
	now    time.Time
	outbox []*wire.Event

	// The cluster, which outlives the process.
	resources map[ResourceID]*resource
	applied   map[appliedKey]*appliedWork
	finished  map[ResourceID]bool // has run to completion, even if it is gone
	history   []Incident
	broker    int           // stands for the hash of brokerHost
	clock     time.Duration // how far off the host's clock is

	process
}

// process is everything that a restart loses.
type process struct {
	running, connected bool

	started  time.Time
	skew     time.Duration // the host's clock at the start; a Go process does not follow later steps
	sequence int64
	works    map[string]*work // by name: the root of most ways to lose a workload
	names    map[string]string
	readers  map[ResourceID]map[string]bool // the works whose status depends on a resource
	agenda   agenda
	parked   []task // could not publish, and wait for the connection
}

// NewAgent returns a running agent on an empty cluster. It is not connected yet.
func NewAgent(config Config, now time.Time) *Agent {
	config.Timing = cmp.Or(config.Timing, StockTiming())
	a := &Agent{
		config:    config,
		now:       now,
		resources: map[ResourceID]*resource{},
		applied:   map[appliedKey]*appliedWork{},
		finished:  map[ResourceID]bool{},
	}
	a.Restart()
	return a
}

// Kill ends the process. The cluster stays as it is.
func (a *Agent) Kill() { a.process = process{} }

// Restart starts a new process, which holds no works and is not connected yet.
// What is applied stays, and the clock for its eviction starts or goes on.
func (a *Agent) Restart() {
	a.process = process{
		running: true,
		started: a.now,
		skew:    a.clock,
		works:   map[string]*work{},
		names:   map[string]string{},
		readers: map[ResourceID]map[string]bool{},
	}
	for _, key := range slices.SortedFunc(maps.Keys(a.applied), appliedKey.compare) {
		if a.applied[key].deleting {
			a.schedule(a.config.Timing.Remove, task{collect, key})
		} else {
			a.evict(key)
		}
	}
}

// ShiftClock moves the host's clock, backwards if by is negative. It shows in
// sequence ids and timestamps from the next Restart.
func (a *Agent) ShiftClock(by time.Duration) { a.clock += by }

// MoveBroker restarts the agent with another brokerHost. What it has applied then counts as another hub's.
func (a *Agent) MoveBroker() {
	a.broker++
	a.Restart()
}

// Connect sends the one spec resync request of a connection. It does nothing if
// the agent is connected already, or killed.
func (a *Agent) Connect() {
	if a.connected || !a.running {
		return
	}
	a.connected = true
	held := wire.SpecResync{Versions: make([]wire.ResourceVersion, 0, len(a.works))}
	for _, w := range a.sortedWorks() {
		held.Versions = append(held.Versions, wire.ResourceVersion{ResourceID: w.uid(), Version: w.meta.Generation})
	}
	a.send(&wire.Event{Action: wire.SpecResyncRequest, Payload: marshal(held)})
	for _, t := range a.parked {
		a.schedule(a.config.Timing.React, t)
	}
	a.parked = nil
}

// Disconnect tells the agent that its connection is lost. Until Connect it hears
// nothing, and holds back its statuses. To model a loss that it does not notice, drop events instead.
func (a *Agent) Disconnect() { a.connected = false }

// Connected reports whether the agent has a connection. It loses it by itself
// when it echoes a control character, for which a broker throws it out.
func (a *Agent) Connected() bool { return a.connected }

// Outbox returns the events sent since the last call, in order.
func (a *Agent) Outbox() []*wire.Event {
	sent := a.outbox
	a.outbox = nil
	return sent
}

func (a *Agent) send(e *wire.Event) {
	e.Kind, e.Source, e.Cluster = wire.Works, a.config.Cluster+"-work-agent", a.config.Cluster
	a.outbox = append(a.outbox, e)
}

// wallClock is the time as the agent's process sees it.
func (a *Agent) wallClock() time.Time { return a.now.Add(a.skew) }

// nextSequenceID returns a snowflake id of node 1: milliseconds, node, counter.
func (a *Agent) nextSequenceID() int64 {
	const epochMillis, node = 1288834974657, 1 << 12
	a.sequence = max(a.sequence+1, (a.wallClock().UnixMilli()-epochMillis)<<22|node)
	return a.sequence
}

// marshal uses the encoder that the stock agent uses, whose escaping matters.
func marshal(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // only API types come here
	}
	return encoded
}
