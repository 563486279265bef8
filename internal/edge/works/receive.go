package works

import (
	"bytes"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/eclipse/paho.golang/paho"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/apply"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// tombstone is how long a deleted work's UID is refused, so that a late spec cannot
// bring it back. A restored hub that really wants it keeps sending it.
const tombstone = 30 * time.Second

// receive runs on the connection's goroutine, so it only decides and queues.
func (a *Agent) receive(message *paho.Publish) {
	event, err := wire.Decode(message)
	switch {
	case err != nil:
	case event.Kind != wire.Works || event.Cluster != a.config.Cluster:
		err = fmt.Errorf("%w: it is a %s event for the cluster %.80q", wire.ErrUnknownType, event.Kind.Label(), event.Cluster)
	case event.Action == wire.StatusResyncRequest:
		err = a.receiveQuestions(event.Payload)
	case event.Action == wire.SpecSettled:
		a.wakeAll(a.barrier.answered(event.ResourceID))
	case !event.DeletedAt.IsZero(), event.Action == wire.SpecCreate, event.Action == wire.SpecUpdate, event.Action == wire.SpecResyncResponse:
		err = a.receiveWork(event)
	}
	if err != nil {
		a.config.Log.Warn("ignoring an event from the hub", "error", err)
	}
}

func (a *Agent) wakeAll(works []string) {
	for _, name := range works {
		a.toReconcile.Add(name)
	}
}

func (a *Agent) receiveWork(event *wire.Event) error {
	var metadata metav1.ObjectMeta
	if event.Metadata != "" {
		if err := wire.Unmarshal([]byte(event.Metadata), &metadata); err != nil {
			return err
		}
	}
	version, err := strconv.ParseInt(event.ResourceVersion, 10, 64)
	if err != nil || event.ResourceID == "" {
		return fmt.Errorf("%w: a work needs a resourceid and a resourceversion", wire.ErrMalformed)
	}
	delivery := &store.Delivery{
		UID: types.UID(event.ResourceID), Version: version, Source: event.Source, DeletedAt: event.DeletedAt,
		Labels: metadata.Labels, ClusterUID: metadata.Annotations[v1alpha1.ClusterUIDAnnotation],
	}
	// A spec that is wrong must not replace one that is right, or its resources would be pruned.
	delivery.Spec = bytes.TrimSpace(event.Payload)
	if _, err = apply.Parse(metadata.Name, delivery); err == nil && len(delivery.Spec) == 0 {
		err = fmt.Errorf("%w: it has no spec", wire.ErrMalformed)
	}
	if err != nil && delivery.DeletedAt.IsZero() {
		return fmt.Errorf("work %.200q: %w", metadata.Name, err)
	} else if err != nil {
		delivery.Spec = nil // a delete needs none
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	w, err := a.workFor(metadata.Name, delivery.UID)
	if err != nil {
		return err
	}
	if next := a.accept(w, delivery); next != nil {
		w.latest, w.goneAt = next, time.Time{}
		a.toReconcile.Add(w.name)
	} else if !delivery.DeletedAt.IsZero() {
		a.owe(w, owedReply) // the hub learns how far the delete is, or that another work has the name
	}
	return nil
}

// workFor needs a.mu.
func (a *Agent) workFor(name string, uid types.UID) (*work, error) {
	if w := a.works[name]; w != nil {
		return w, nil
	} else if name != "" {
		return a.newWork(name), nil
	}
	for _, w := range a.works {
		if w.latest.UID == uid {
			return w, nil
		}
	}
	return nil, fmt.Errorf("%w: work %.80q has no metadata.name", wire.ErrMalformed, uid)
}

// accept returns what a work becomes by a delivery, or nil if it stays as it is. It needs a.mu.
func (a *Agent) accept(w *work, sent *store.Delivery) *store.Delivery {
	held, deletes := w.latest, !sent.DeletedAt.IsZero()
	same := held != nil && wire.RealUID(held.UID) == wire.RealUID(sent.UID)
	if !w.goneAt.IsZero() && (!same || time.Since(w.goneAt) > tombstone) {
		held = nil
	}
	switch {
	case held == nil:
	case !held.DeletedAt.IsZero():
		return nil // a successor is sent again once this delete has ended
	case deletes && !same:
		return nil // it is late, and must not hit the successor
	case deletes:
		deleted := *held
		deleted.UID, deleted.Version, deleted.DeletedAt = sent.UID, sent.Version, sent.DeletedAt
		if sent.Spec != nil {
			deleted.Spec = sent.Spec
		}
		return &deleted
	case held.UID == sent.UID && sent.Version < held.Version && sent.Version != 0: // with 0, a restored hub starts again
		return nil
	case bytes.Equal(held.Spec, sent.Spec):
		if sent.Serial = held.Serial; reflect.DeepEqual(held, sent) {
			return nil
		}
		return sent
	}
	a.serial++
	sent.Serial = a.serial
	return sent
}

// receiveQuestions answers for each listed work whose status differs, or for all if none is listed.
func (a *Agent) receiveQuestions(payload []byte) error {
	var request wire.StatusResync
	if err := wire.Unmarshal(payload, &request); err != nil {
		return err
	}
	hashes := make(map[types.UID]string, len(request.Hashes))
	for _, entry := range request.Hashes {
		if known, repeated := hashes[types.UID(entry.ResourceID)]; !repeated || known != "" {
			hashes[types.UID(entry.ResourceID)] = entry.Hash
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.works {
		hash, asked := hashes[w.latest.UID]
		if w.goneAt.IsZero() && (len(hashes) == 0 || asked && (hash == "" || w.report == nil || hash != w.report.hash)) {
			a.owe(w, owedReply)
		}
	}
	return nil
}
