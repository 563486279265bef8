package simedge

import (
	"slices"
	"time"

	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// finalize deletes whatever is applied under the work's name, whichever UID applied it.
func (a *Agent) finalize(w *work) bool {
	if !w.deleting() {
		return true
	}
	key := a.keyOf(w.meta.Name)
	switch owner := a.applied[key]; {
	case owner == nil:
		w.meta.Finalizers = slices.DeleteFunc(slices.Clone(w.meta.Finalizers), func(f string) bool { return f == workv1.ManifestWorkFinalizer })
		a.scheduleSweep(w)
	case !owner.deleting:
		next := w.status.clone()
		a.setCondition(&next.Conditions, condition(workv1.WorkDeleting, true, w.meta.Generation, "WorkDeleting", "ManifestWork is being deleted"))
		if !a.setStatus(w, next) {
			return false
		}
		owner.deleting, owner.deletedBy = true, w.uid()
		a.schedule(a.config.Timing.Remove, task{collect, key})
	}
	return true
}

// collect cannot be called off: it removes what the owner owns by then.
func (a *Agent) collect(key appliedKey) {
	owner := a.applied[key]
	cause := Deleted
	if owner.deletedBy == "" {
		cause = Evicted
	}
	a.release(owner, nil, Incident{Cause: cause, Work: key.name, ByUID: owner.deletedBy})
	delete(a.applied, key)
	a.after(0, finalize, key.name)
}

func (a *Agent) scheduleSweep(w *work) {
	var wait time.Duration
	if period := a.config.Timing.Sweep; period > 0 {
		wait = period - a.now.Sub(a.started)%period
	}
	a.after(wait, sweep, w.meta.Name)
}

// sweep waits for every finalizer, also for one that the source sent and nobody will remove.
func (a *Agent) sweep(w *work) bool {
	if !w.deleting() || len(w.meta.Finalizers) > 0 {
		return true
	}
	last := status{BundleStatus: w.status.clone()}
	a.setCondition(&last.Conditions, condition(wire.WorkDeleted, true, 0, "ManifestsDeleted", "The manifests are deleted from the cluster "+a.config.Cluster))
	if !a.publish(wire.StatusUpdate, w, last.encoded()) {
		return false
	}
	a.forget(w)
	return true
}

// evict starts, stops or ends the countdown of an applied work. It says nothing on the wire.
func (a *Agent) evict(key appliedKey) {
	owner := a.applied[key]
	switch {
	case owner == nil || owner.deleting:
		return
	case key.broker == a.broker && a.works[key.name] != nil:
		owner.evictFrom = time.Time{}
		delete(a.agenda.due, task{evict, key})
		return
	case owner.evictFrom.IsZero():
		owner.evictFrom = a.wallClock()
	}
	if left := owner.evictFrom.Add(a.config.Timing.Evict).Sub(a.wallClock()); left > 0 {
		a.schedule(left, task{evict, key})
		return
	}
	owner.deleting = true
	a.schedule(a.config.Timing.Remove, task{collect, key})
}
