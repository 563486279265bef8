package works

import (
	"context"
	"maps"
	"slices"
	"time"

	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/apply"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// slowPass is when a work stops counting against the workers, so that one whose webhook hangs holds up no other.
const slowPass = time.Second

// progress is how far a work has come.
type progress struct {
	record  *store.Record // nil before the first delivery and after the delete
	stored  bool          // the store has a record of the work
	unsaved bool          // and that differs from this one

	spec       *apply.Spec
	takenUpAt  time.Time
	manifests  []*manifest
	leftovers  []*leftover // those that are not released yet
	lastStatus wire.BundleStatus
}

// reconcile brings the cluster one step closer to a work. It is called after every change on either side, and makes no request if there is none to make.
func (a *Agent) reconcile(ctx context.Context, name string) error {
	a.mu.Lock()
	w := a.works[name]
	if w == nil || !w.goneAt.IsZero() {
		a.mu.Unlock()
		return nil
	}
	latest := w.latest
	a.mu.Unlock()
	defer time.AfterFunc(slowPass, func() { queue.StepAside(ctx) }).Stop()

	if w.record == nil || w.record.Delivery != latest {
		if err := a.takeDelivery(w, latest); err != nil {
			return queue.Permanent(err)
		}
	}
	if !latest.DeletedAt.IsZero() {
		return a.remove(ctx, w)
	}
	// The record comes first: a resource that is created unrecorded would leak in a crash.
	if err := a.save(ctx, w); err != nil {
		return a.fail(w, err)
	}
	a.acknowledge(w)
	labels := maps.Clone(latest.Labels)
	delete(labels, v1alpha1.RevisionLabel) // it would cost a write for each edit
	owner, err := a.owners.Ensure(ctx, name, labels)
	if err != nil {
		return a.fail(w, err)
	}

	wasComplete := w.complete()
	a.applyManifests(ctx, w, owner)
	a.releaseLeftovers(ctx, w, owner)
	// The hub must not hear that something has completed before we are sure to remember it.
	if err := a.save(ctx, w); err != nil {
		return err
	}
	if w.complete() && !wasComplete {
		a.config.Log.Info("a work has completed, and is not applied again", "work", name)
	}
	if !w.settling() {
		a.setStatus(w, latest, w.status(), owedChange)
	}
	a.planNext(w)
	resources := w.resources()
	a.mu.Lock()
	w.existing = resources
	a.mu.Unlock()
	a.toList.Add(name)
	return nil
}

// list writes a work's resources on its owner. Only a takeover by OCM's agent needs that, so one worker does it and no rollout waits.
func (a *Agent) list(ctx context.Context, name string) error {
	a.mu.Lock()
	var resources []workv1.AppliedManifestResourceMeta
	w := a.works[name]
	alive := w != nil && w.latest.DeletedAt.IsZero()
	if alive {
		resources = slices.Clone(w.existing)
	}
	a.mu.Unlock()
	if owner := a.owners.Of(name); alive && len(owner) > 0 {
		return a.owners.List(ctx, owner, resources)
	}
	return nil
}

// takeDelivery makes a new record, in which what the last spec had and this one lacks is a leftover.
func (a *Agent) takeDelivery(w *work, delivery *store.Delivery) error {
	spec, err := apply.Parse(w.name, delivery)
	if err != nil {
		return err
	}
	record := &store.Record{Name: w.name, Delivery: delivery, Runs: map[string]store.Run{}}
	if w.record == nil {
		record.Leftovers = a.owners.Of(w.name).Resources() // OCM's agent may have had the work before us
	} else {
		record.Leftovers = slices.Clone(w.record.Leftovers)
		for _, m := range w.spec.Manifests {
			record.Leftovers = append(record.Leftovers, m.Resource)
		}
	}
	seen := map[string]bool{}
	for _, m := range spec.Manifests {
		if seen[m.Key()] = delivery.DeletedAt.IsZero(); !seen[m.Key()] {
			record.Leftovers = append(record.Leftovers, m.Resource)
		}
		// A restored hub may give the work another UID, so runs go by the resource.
		if w.record != nil && spec.Completes {
			if run, started := w.record.Runs[m.Key()]; started {
				record.Runs[m.Key()] = run
			}
		}
	}
	record.Leftovers = slices.DeleteFunc(record.Leftovers, func(r store.Resource) bool {
		repeated := seen[r.Key()]
		seen[r.Key()] = true
		return repeated
	})
	w.record, w.unsaved = record, true
	a.takeUp(w, spec)
	return nil
}

// takeUp starts work on the spec of w's record.
func (a *Agent) takeUp(w *work, spec *apply.Spec) {
	w.spec, w.takenUpAt, w.manifests, w.leftovers = spec, time.Now(), nil, nil
	if w.record.Runs == nil {
		w.record.Runs = map[string]store.Run{}
	}
	if !w.record.Delivery.DeletedAt.IsZero() {
		a.applier.Claim(w.name, nil)
		return
	}
	for _, m := range spec.Manifests {
		w.manifests = append(w.manifests, &manifest{Manifest: m, work: w.name, ref: m.GuessRef()})
	}
	a.applier.Claim(w.name, spec)
}

func (a *Agent) save(ctx context.Context, w *work) error {
	if !w.unsaved {
		return nil
	}
	err := a.store.Save(ctx, w.record, w.stored)
	if err == nil {
		w.stored, w.unsaved = true, false
	}
	return err
}

// fail reports an error that keeps the whole work from being applied, and returns it for another attempt.
func (a *Agent) fail(w *work, err error) error {
	a.setStatus(w, w.record.Delivery, w.failedStatus(err), owedChange)
	return err
}

// planNext stops following what the work no longer has, and sets its timer if anything needs one.
func (a *Agent) planNext(w *work) {
	followed := make(map[live.Ref]bool, len(w.manifests))
	var soonest time.Time
	consider := func(t time.Time) {
		if !t.IsZero() && (soonest.IsZero() || t.Before(soonest)) {
			soonest = t
		}
	}
	for _, m := range w.manifests {
		followed[m.ref] = true
		consider(m.againAt)
	}
	for _, left := range w.leftovers {
		followed[left.Ref] = true
		consider(left.againAt)
	}
	a.cluster.Unfollow(w.name, followed)
	if !soonest.IsZero() {
		a.toReconcile.AddAfter(w.name, time.Until(soonest))
	}
}
