package delivery_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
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

var siteTemplate = v1alpha1.WorkReference{Namespace: "templates", Name: site}

// A world is a model hub, the real state machine and handlers, a model network
// and the simulated agent, on one virtual clock.
type world struct {
	rand *rand.Rand
	now  time.Time
	log  func(format string, args ...any)

	clusterUID types.UID
	hub        map[string]*work.Work
	specs      work.Specs
	serial     int

	// The work called site is a reference. Its template's watch lags.
	template, cachedTemplate *work.Template
	templateLag              time.Duration
	templateSeenAt           time.Time // zero while the cache is current

	strayGrace time.Duration

	edge    *delivery.Edge // nil while the bridge is down
	pending map[string]*work.Report
	dirty   map[string]bool
	auditAt time.Time
	audits  int

	network
	agent *simedge.Agent

	sent   map[delivery.MessageType]int
	bytes  int // of every packet, both ways
	writes int
	onSend func(*wire.Event)
}

// A network carries events. Towards the edge it keeps order unless it is wild, as one MQTT connection does.
type network struct {
	loss, duplication float64
	delay             time.Duration
	wild              bool
	hints             bool // the broker says when nobody subscribes
	packets           []packet
	lastToEdge        time.Time
}

type packet struct {
	at     time.Time
	toEdge bool
	event  *wire.Event
}

func newWorld(seed uint64, log func(string, ...any)) *world {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), log: log, //nolint:gosec // seeded on purpose
		strayGrace: strayGrace, clusterUID: "cluster-0", hub: map[string]*work.Work{}, sent: map[delivery.MessageType]int{}, onSend: func(*wire.Event) {},
	}
	w.agent = simedge.NewAgent(simedge.Config{Cluster: cluster}, w.now)
	w.agent.Connect()
	w.startBridge()
	return w
}

func (w *world) startBridge() {
	w.pending, w.dirty, w.auditAt = map[string]*work.Report{}, map[string]bool{}, w.now
	w.cachedTemplate, w.templateSeenAt = w.template, time.Time{}
	w.edge = delivery.New(delivery.Config{
		Cluster: cluster, ClusterUID: w.clusterUID, StrayGrace: w.strayGrace, Rand: w.rand,
		OnVerdict: func(name string) { w.dirty[name] = true }, OnStrays: func() {}, OnDelivered: func(time.Duration) {},
	})
	for _, name := range w.names() {
		w.put(name, w.hub[name])
	}
}

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.hub)) }

// offer is a work as the bridge sees it.
func (w *world) offer(work *work.Work) *work.Offer {
	return w.offerWith(work, w.cachedTemplate)
}

// truth is a work as the hub has it.
func (w *world) truth(work *work.Work) *work.Offer { return w.offerWith(work, w.template) }

func (w *world) offerWith(work *work.Work, template *work.Template) *work.Offer {
	offer, _ := work.Destination{
		ClusterUID: w.clusterUID, MaxPacketSize: packetLimit, TemplateNamespaces: []string{siteTemplate.Namespace},
		Template: func(string, string) *work.Template { return template },
		Placed:   func(*work.Template) bool { return false },
	}.Offers(work, nil)
	return offer
}

func (w *world) editTemplate(spec *work.Spec) {
	edited := &work.Template{Spec: spec, ObjectMeta: metav1.ObjectMeta{UID: "template", Generation: 1}}
	if w.template != nil {
		edited.Generation = w.template.Generation + 1
	}
	w.template, w.templateSeenAt = edited, w.now.Add(w.templateLag)
}

func (w *world) seeTemplate() {
	w.cachedTemplate, w.templateSeenAt = w.template, time.Time{}
	if ref := w.hub[site]; ref != nil {
		w.put(site, ref)
	}
}

// put stores a work as the API server would, and tells the bridge.
func (w *world) put(name string, work *work.Work) {
	w.hub[name] = work
	if work.Terminating() && len(work.Finalizers) == 0 {
		delete(w.hub, name)
	}
	if w.edge != nil {
		if w.hub[name] == nil {
			w.edge.Deleted(w.offer(work), w.now)
		}
		w.edge.Want(name, w.offer(w.hub[name]), w.now)
		w.dirty[name] = true
	}
}

// edit changes a copy of a work, since cached ones are never modified.
func (w *world) edit(name string, change func(*work.Work)) {
	work := *w.hub[name]
	change(&work)
	edited := work.New(work.ObjectMeta)
	edited.Spec, edited.Template, edited.Binding, edited.Status = work.Spec, work.Template, work.Binding, work.Status
	w.put(name, edited)
}

func (w *world) newUID() types.UID {
	w.serial++
	return types.UID(fmt.Sprint("uid-", w.serial))
}

// spec returns a spec with new content. extra holds more of its JSON fields.
func (w *world) spec(name, extra string) *work.Spec {
	w.serial++
	return w.specs.Of(fmt.Appendf(nil,
		`{"workload":{"manifests":[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"namespace":"app"},"data":{"v":"%d"}}]}%s}`,
		name, w.serial, extra))
}

func (w *world) create(name, extra string) {
	work := work.New(metav1.ObjectMeta{Namespace: cluster, Name: name, UID: w.newUID(), Generation: 1, CreationTimestamp: metav1.NewTime(w.now)})
	if name == site {
		work.Template = &siteTemplate
		w.editTemplate(w.spec(name, extra))
	} else {
		work.Spec = w.spec(name, extra)
	}
	w.put(name, work)
}

func (w *world) update(name, extra string) {
	if name == site {
		w.editTemplate(w.spec(name, extra))
	} else {
		w.edit(name, func(work *work.Work) { work.Spec, work.Generation = w.spec(name, extra), work.Generation+1 })
	}
}

func (w *world) delete(name string) {
	w.edit(name, func(work *work.Work) {
		work.DeletionTimestamp = &metav1.Time{Time: w.now}
		work.Generation++
	})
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
			consider(w.edge.WakeAt())
			consider(w.auditAt)
			consider(w.templateSeenAt)
		}
		if at, busy := w.agent.Next(); busy {
			consider(at)
		}
		if len(w.packets) > 0 {
			consider(w.packets[0].at)
		}
		if !w.now.Before(end) {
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
		w.audits++
		w.edge.Audit(w.audits%12 == 0, w.now)
		w.auditAt = w.now.Add(auditInterval)
	}
	for {
		for len(w.dirty) > 0 {
			w.store(slices.Min(slices.Collect(maps.Keys(w.dirty))))
		}
		message, due := w.edge.Next(w.now)
		if !due && len(w.dirty) == 0 {
			return
		} else if !due || message.Verify && !w.verify(message) {
			continue
		}
		w.sent[message.Type]++
		for _, event := range must(message.Events(packetLimit)) {
			event.Source = "hub"
			w.onSend(event)
			w.transmit(event, true)
		}
		w.edge.Published(w.hints && !w.agent.Connected(), w.now)
	}
}

// verify reads the hub, which fails as often as the network does.
func (w *world) verify(message delivery.Message) bool {
	if w.rand.Float64() < w.loss {
		w.log("the hub cannot be read for %s %s", message.Type, message.Offer.UID)
		w.edge.Withdraw(message, w.now)
		return false
	}
	if message.Offer.Template != nil {
		w.seeTemplate()
	}
	return w.edge.Verified(message, w.offer(message.Offer.Work), w.now)
}

func (w *world) store(name string) {
	delete(w.dirty, name)
	work := w.hub[name]
	if work == nil {
		return
	}
	facts := w.edge.Facts(name, work.UID)
	facts.Report = w.pending[name]
	update := must(w.offer(work).NextUpdate(facts, metav1.NewTime(w.now)))
	if update == nil {
		delete(w.pending, name)
		return
	}
	w.writes++
	w.log("hub write to %s: part %d", name, update.Part)
	w.put(name, update.Want)
}

func (w *world) transmit(event *wire.Event, toEdge bool) {
	w.bytes += wire.PacketSize(must(event.Encode("sources/hub/clusters/edge/sourceevents")))
	if w.rand.Float64() < w.loss || toEdge && !w.agent.Connected() {
		w.log("lost %s %s v%s", event.Action, event.ResourceID, event.ResourceVersion)
		return
	}
	for first := true; first || w.rand.Float64() < w.duplication; first = false {
		at := w.now.Add(time.Millisecond + time.Duration(w.rand.Float64()*w.rand.Float64()*float64(w.delay)))
		if toEdge && !w.wild {
			if at.Before(w.lastToEdge) {
				at = w.lastToEdge
			}
			w.lastToEdge = at
		}
		after, _ := slices.BinarySearchFunc(w.packets, at.Add(1), func(p packet, t time.Time) int { return p.at.Compare(t) })
		w.packets = slices.Insert(w.packets, after, packet{at, toEdge, event})
	}
}

// hangUp ends the agent's connection. It starts clean, so what was on its way to it is lost.
func (w *world) hangUp() {
	w.agent.Disconnect()
	w.packets = slices.DeleteFunc(w.packets, func(p packet) bool { return p.toEdge && !w.wild })
}

func (w *world) restartAgent() {
	w.hangUp()
	w.agent.Restart()
	w.agent.Connect()
}

func (w *world) deliver(p packet) {
	switch event := p.event; {
	case p.toEdge:
		w.log("edge gets %s %s v%s %.90s", event.Action, event.ResourceID, event.ResourceVersion, event.Payload)
		w.agent.Receive(event)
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
		w.edge.Report(report, w.now, func(offer *work.Offer) bool {
			w.pending[offer.Name], w.dirty[offer.Name] = report, true
			return true
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
