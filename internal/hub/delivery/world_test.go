package delivery_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	cluster       = "edge"
	site          = "site"
	auditInterval = 5 * time.Minute
	strayGrace    = 8 * time.Minute
	packetLimit   = 1 << 20
)

// A world is the real state machine and handler between a model hub, a model network and the simulated
// agent, on one virtual clock. It calls the same methods as the service does, and stands in only for I/O.
type world struct {
	rand *rand.Rand
	now  time.Time
	log  func(format string, args ...any)

	modelHub
	network
	agent *simedge.Agent

	edge       *delivery.Edge // nil while the bridge is down
	strayGrace time.Duration
	pending    map[string]*work.Report
	dirty      map[string]bool
	auditAt    time.Time
	wakeAt     time.Time

	sent      map[delivery.MessageType]int
	bytes     int // of every packet, both ways
	writes    int
	onSend    func(delivery.Message, *wire.Event)
	onReceive func(*work.Report)
}

func newWorld(seed uint64, log func(string, ...any)) *world {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), log: log, //nolint:gosec // seeded on purpose
		strayGrace: strayGrace, sent: map[delivery.MessageType]int{},
		onSend: func(delivery.Message, *wire.Event) {}, onReceive: func(*work.Report) {},
	}
	w.clusterUID, w.hub, w.newest, w.overtaken = "cluster-0", map[string]*work.Work{}, map[string]int{}, map[string]bool{}
	timing := simedge.StockTiming()
	timing.Evict = 876000 * time.Hour // as enroll sets it
	w.agent = simedge.NewAgent(simedge.Config{Cluster: cluster, Timing: timing}, w.now)
	w.agent.Connect()
	w.startBridge()
	return w
}

func (w *world) startBridge() {
	w.pending, w.dirty, w.auditAt = map[string]*work.Report{}, map[string]bool{}, w.now
	w.cache, w.watched, w.cachedTemplate, w.templateSeenAt = maps.Clone(w.hub), nil, w.template, time.Time{}
	w.edge = delivery.New(delivery.Config{
		Cluster: cluster, ClusterUID: w.clusterUID, AuditInterval: auditInterval, StrayGrace: w.strayGrace, Rand: w.rand,
		Cached:      func(name string) (*work.Work, *work.Work) { return w.cache[name], nil },
		Destination: func() work.Destination { return w.destination(w.cachedTemplate) },
		StatusWaits: func(name string) bool { return w.pending[name] != nil },
		QueueStatus: func(name string, report *work.Report) bool {
			w.pending[name], w.dirty[name] = report, true
			return true
		},
		OnVerdict: func(name string) { w.dirty[name] = true }, OnStrays: func() {}, OnDelivered: func(time.Duration) {},
		OnStep: func(name string, step delivery.Step, reason delivery.Reason) {
			w.log("step for %s: %s, %s", name, step, reason)
		},
	}, w.now)
	for _, name := range w.names() {
		w.changed(name)
	}
	w.edge.Recall(w.strays, w.now)
}

func (w *world) changed(name string) {
	w.edge.HubChanged(name, w.now)
	w.dirty[name] = true
}

// run lets time pass.
func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); ; {
		w.agent.Advance(w.now)
		for len(w.packets) > 0 && !w.packets[0].at.After(w.now) {
			arrived := w.packets[0]
			w.packets = w.packets[1:]
			w.deliver(arrived)
		}
		for _, event := range w.agent.Outbox() {
			w.transmit(event, false)
		}
		next := end
		consider := func(t time.Time) {
			if !t.IsZero() && t.Before(next) {
				next = t
			}
		}
		if w.edge != nil {
			w.runBridge()
			consider(w.wakeAt)
			consider(w.auditAt)
			consider(w.templateSeenAt)
			if len(w.watched) > 0 {
				consider(w.watched[0].at)
			}
		}
		if at, busy := w.agent.Next(); busy {
			consider(at)
		}
		if len(w.packets) > 0 {
			consider(w.packets[0].at)
		}
		if !w.now.Before(end) {
			if w.edge != nil && len(w.cache) < 100 { // no test with more has strays
				w.strays = w.edge.Strays()
			}
			return
		}
		if !next.After(w.now) {
			panic("a timer is due and nothing handles it: the real bridge would spin")
		}
		w.now = next
	}
}

func (w *world) runBridge() {
	if !w.templateSeenAt.IsZero() && !w.now.Before(w.templateSeenAt) {
		w.seeTemplate()
	}
	if !w.now.Before(w.auditAt) {
		w.edge.Audit(w.now)
		w.auditAt = w.now.Add(auditInterval)
	}
	io := delivery.IO{Lock: &sync.Mutex{}, Now: func() time.Time { return w.now }, MaxPacketSize: packetLimit, ReadHub: w.readHub, Publish: w.publish}
	for due := true; due || len(w.dirty) > 0; {
		for w.watch(); len(w.dirty) > 0; w.watch() {
			w.store(slices.Min(slices.Collect(maps.Keys(w.dirty))))
		}
		due, w.wakeAt, _ = w.edge.SendNext(io) // what fails is repeated
	}
}

func (w *world) publish(message delivery.Message, event *wire.Event) (unheard bool, _ error) {
	w.sent[message.Type]++
	event.Source = "hub"
	w.onSend(message, event)
	w.transmit(event, true)
	return w.hints && !w.agent.Connected(), nil
}

// readHub fails as often as the network does.
func (w *world) readHub(message delivery.Message) error {
	if w.rand.Float64() < w.loss {
		w.log("the hub cannot be read for %s %s", message.Type, message.Offer.UID)
		return errors.New("the hub is down")
	}
	if message.Offer.Template != nil {
		w.seeTemplate()
	}
	if message.Undoes || message.Offer.Name == site {
		return w.refresh(message.Offer.Name)
	}
	return nil
}

func (w *world) store(name string) {
	delete(w.dirty, name)
	cached := w.cache[name]
	if cached == nil {
		return
	}
	switch update := must(w.edge.NextWrite(cached, w.pending[name], work.HubRefusals{}, w.now)()); {
	case update == nil:
		delete(w.pending, name)
	case w.hub[name] != cached:
		_ = w.refresh(name) // a conflict; if the cache is behind, the watch brings us back
	default:
		w.writes++
		w.log("hub write to %s: %s", name, update.Part)
		w.put(update.Want)
		w.learn(update.Want)
	}
}

func (w *world) receive(event *wire.Event) {
	switch {
	case w.edge == nil:
	case event.Action == wire.SpecResyncRequest:
		var request wire.SpecResync
		must(0, wire.Unmarshal(event.Payload, &request))
		w.log("bridge gets inventory %v", request.Versions)
		w.edge.Inventory(request.Versions, w.now)
	default:
		report := must(work.ParseReport(event, "hub"))
		w.log("bridge gets %s %s v%d applied=%d deleting=%t deleted=%t seq=%d", event.Action, report.UID, report.Version,
			report.Applied, report.Deleting, report.Deleted, report.Sequence>>22%1e7)
		w.onReceive(report)
		must(0, w.edge.Report(report, w.now))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
