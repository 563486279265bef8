package works

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/apply"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// neededInterval is how often a leftover that another work needs is looked at. That costs no request.
const neededInterval = 2 * time.Second

// A leftover is a resource that the work may still own, and has no manifest for.
type leftover struct {
	store.Resource
	apply.Leftover
	released bool
	err      error
	failures int
	againAt  time.Time
}

func (l *leftover) String() string {
	if l.err != nil {
		return fmt.Sprintf("%s %s cannot be removed: %v", l.Kind, l.Name, l.err)
	}
	return fmt.Sprintf("%s %s", l.Ref, l.Why)
}

func (l *leftover) wave() int { return apply.Wave(l.Group, l.Ref.Kind.Kind) }

// releaseLeftovers works through the waves backwards, and stops at one that has yet to go: an
// operator must outlive the resources whose finalizers it removes.
func (a *Agent) releaseLeftovers(ctx context.Context, w *work, owner apply.Owner) {
	if len(w.leftovers) != len(w.record.Leftovers) {
		w.leftovers = make([]*leftover, len(w.record.Leftovers))
		for i, resource := range w.record.Leftovers {
			w.leftovers[i] = &leftover{Resource: resource, Leftover: apply.Leftover{Removal: apply.Deleting, Why: "waits for its turn"}}
		}
	}
	for _, l := range w.leftovers {
		if !a.cluster.Follows(w.name, l.Ref) && !time.Now().Before(l.againAt) {
			var found bool
			l.Ref, found, l.err = a.applier.LocateLeftover(ctx, w.name, l.Resource)
			l.settle(!found)
		}
	}
	confirmed := a.barrier.passed(w.takenUpAt)
	mayDelete := confirmed
	waves := apply.InWaves(w.leftovers, (*leftover).wave)
	for _, wave := range slices.Backward(waves) {
		apply.Together(wave, func(l *leftover) { a.release(ctx, w, l, owner, mayDelete) })
		if !confirmed && slices.ContainsFunc(wave, func(l *leftover) bool { return !l.released && l.Removal == apply.Unconfirmed }) {
			a.barrier.await(w.name)
		}
		// What is still to go may only be released meanwhile, not deleted.
		mayDelete = mayDelete && !slices.ContainsFunc(wave, func(l *leftover) bool { return !l.released && l.Removal != apply.Needed })
	}

	if w.leftovers = slices.DeleteFunc(w.leftovers, func(l *leftover) bool { return l.released }); len(w.leftovers) < len(w.record.Leftovers) {
		w.record.Leftovers, w.unsaved = nil, true
		for _, l := range w.leftovers {
			w.record.Leftovers = append(w.record.Leftovers, l.Resource)
		}
	}
}

func (a *Agent) release(ctx context.Context, w *work, l *leftover, owner apply.Owner, confirmed bool) {
	if l.released || l.err != nil && time.Now().Before(l.againAt) || !a.cluster.Follows(w.name, l.Ref) {
		return
	}
	l.Leftover, l.err = a.applier.Release(ctx, w.spec, l.Ref, owner, confirmed)
	l.settle(l.Removal == apply.Released)
	if l.err == nil && (l.Removal == apply.Needed || !a.cluster.Watched(l.Ref)) {
		l.againAt = time.Now().Add(neededInterval)
	}
}

func (l *leftover) settle(done bool) {
	if l.released, l.againAt = done && l.err == nil, (time.Time{}); l.err != nil {
		l.againAt = time.Now().Add(backoff(l.failures))
		l.failures++
	}
}

// remove deletes a work's resources, then their owner, and last its record, so that a crash at any point carries on.
func (a *Agent) remove(ctx context.Context, w *work) error {
	delivery, owner := w.record.Delivery, a.owners.Of(w.name)
	if len(owner) > 0 {
		if err := a.save(ctx, w); err != nil {
			return err
		}
		a.acknowledge(w)
		a.releaseLeftovers(ctx, w, owner)
		w.unsaved = false // to try a leftover again after a crash costs less than to save each step
		if len(w.leftovers) > 0 {
			a.setStatus(w, delivery, w.deletingStatus(), owedChange)
			a.planNext(w)
			return a.owners.List(ctx, owner, w.resources())
		}
		return a.owners.Remove(ctx, owner) // the watch brings us back
	}
	if w.stored {
		if err := a.store.Delete(ctx, w.name); err != nil {
			return err
		}
		a.config.Log.Info("deleted a work", "work", w.name)
	}
	a.cluster.Unfollow(w.name, nil)
	a.health.Forget(w.name)
	w.progress = progress{}

	a.mu.Lock()
	goneAt := time.Now()
	w.goneAt = goneAt
	a.mu.Unlock()
	a.setStatus(w, delivery, wire.BundleStatus{Conditions: []metav1.Condition{{
		Type: wire.WorkDeleted, Status: metav1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "ManifestsDeleted", Message: "The work's resources are deleted or released",
	}}}, owedResult)
	time.AfterFunc(tombstone, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if w.goneAt.Equal(goneAt) {
			delete(a.works, w.name)
		}
	})
	return nil
}
