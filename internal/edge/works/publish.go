package works

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A status that keeps changing is sent statusBurst times at once, and then every statusInterval.
const (
	statusBurst    = 10
	statusInterval = 10 * time.Second
)

// A report is a status, ready to send. One without conditions only proves that the delivery is stored.
type report struct {
	delivery *store.Delivery
	payload  []byte
	hash     string
}

// owed is what the hub has yet to be told of a work.
type owed uint8

const (
	owedChange owed = 1 << iota // the status has changed, which can wait for the rate limit
	owedResult                  // it is the first on a delivery, or the last
	owedReply                   // the hub has asked
)

// owe needs a.mu.
func (a *Agent) owe(w *work, what owed) {
	w.owed |= what
	a.toPublish.Add(w.name)
}

// acknowledge lets the hub's questions be answered for a delivery that is stored, however long applying it takes.
func (a *Agent) acknowledge(w *work) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if w.report == nil || w.report.delivery != w.record.Delivery {
		w.report = &report{delivery: w.record.Delivery}
		if w.owed &= owedReply; w.owed != 0 {
			a.toPublish.Add(w.name)
		}
	}
}

// setStatus queues a status for the hub, if it is new.
func (a *Agent) setStatus(w *work, delivery *store.Delivery, status wire.BundleStatus, why owed) {
	payload, status := fit(status, min(a.conn.Load().MaxPacketSize(), wire.MaxEventBytes))
	hash, _ := wire.StatusHash(status.WorkStatus()) // it has just been encoded
	a.mu.Lock()
	defer a.mu.Unlock()
	if last := w.report; last == nil || last.delivery != delivery || last.hash != hash {
		if last == nil || last.delivery != delivery || last.hash == "" {
			why = owedResult
		}
		w.report = &report{delivery, payload, hash}
		a.owe(w, why)
	}
}

// publishStatus sends what is owed. What the link loses, the hub asks for again.
func (a *Agent) publishStatus(ctx context.Context, name string) error {
	a.mu.Lock()
	w := a.works[name]
	if w == nil || w.owed == 0 || w.report == nil {
		a.mu.Unlock()
		return nil
	}
	if w.owed == owedChange && !w.statusLimit.Allow() {
		a.toPublish.AddAfter(name, time.Duration((1-w.statusLimit.Tokens())*float64(statusInterval)))
		a.mu.Unlock()
		return nil
	}
	action, report := wire.StatusUpdate, w.report
	if w.owed&owedReply != 0 {
		action = wire.StatusResyncResponse
	}
	w.owed = 0
	a.mu.Unlock()

	_ = a.send(ctx, report.event(name, action, a.nextSequence()))
	return nil
}

// event echoes only the metadata that the hub reads, so no user's label can make a status unsendable.
func (r *report) event(name string, action wire.Action, sequence int64) *wire.Event {
	d := r.delivery
	echo := metav1.ObjectMeta{Name: name}
	if revision := d.Labels[v1alpha1.RevisionLabel]; revision != "" {
		echo.Labels = map[string]string{v1alpha1.RevisionLabel: revision}
		echo.Annotations = map[string]string{v1alpha1.ClusterUIDAnnotation: d.ClusterUID}
	}
	if !d.DeletedAt.IsZero() {
		echo.DeletionTimestamp = &metav1.Time{Time: d.DeletedAt}
	}
	metadata, _ := json.Marshal(echo) // strings always encode
	event := &wire.Event{
		Action: action, OriginalSource: d.Source, ResourceID: string(d.UID), ResourceVersion: strconv.FormatInt(d.Version, 10),
		Metadata: string(metadata), StatusHash: r.hash, SequenceID: sequence, Payload: r.payload,
	}
	if event.Payload == nil {
		event.Payload = []byte(`{"conditions":null}`)
	}
	return event
}

// nextSequence starts from the clock, so that it also rises across restarts.
func (a *Agent) nextSequence() int64 {
	a.sequence.CompareAndSwap(0, time.Now().UnixNano())
	return a.sequence.Add(1)
}

// sendInventory lists the stored works, so that the hub sends what is missing and asks for what it has missed.
func (a *Agent) sendInventory(ctx context.Context) error {
	const entryBytes = 128
	room := (min(a.conn.Load().MaxPacketSize(), wire.MaxEventBytes) - envelopeBytes) / entryBytes
	held := wire.SpecResync{Versions: []wire.ResourceVersion{}}
	a.mu.Lock()
	for _, w := range a.sortedWorks() {
		if w.report != nil && w.goneAt.IsZero() && len(held.Versions) < room { // the hub sends the others again, and asks about them
			held.Versions = append(held.Versions, wire.ResourceVersion{ResourceID: string(w.report.delivery.UID), Version: w.report.delivery.Version})
		}
	}
	a.mu.Unlock()
	payload, _ := json.Marshal(held) // strings always encode
	defer a.barrier.askAgain()
	return a.send(ctx, &wire.Event{Action: wire.SpecResyncRequest, Payload: payload})
}

// send logs its error, so a caller may drop it.
func (a *Agent) send(ctx context.Context, event *wire.Event) error {
	event.Kind, event.Source, event.Cluster = wire.Works, a.config.Cluster+"-bridge-agent", a.config.Cluster
	message, err := event.Encode(a.config.Topics.AgentEvents.For(a.config.Cluster))
	if conn := a.conn.Load(); err == nil && conn.Up() {
		_, err = conn.Publish(ctx, message)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, broker.ErrDown) {
		a.config.Log.Warn("could not send to the hub, which will ask again", "action", event.Action, "error", err)
	}
	return err
}
