package simedge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	workv1 "open-cluster-management.io/api/work/v1"
)

// A ResourceID names an object in the simulated cluster.
type ResourceID = workv1.ResourceIdentifier

// ConfigMap returns the id of a ConfigMap.
func ConfigMap(namespace, name string) ResourceID {
	return ResourceID{Resource: "configmaps", Namespace: namespace, Name: name}
}

func compareIDs(x, y ResourceID) int {
	return cmp.Or(cmp.Compare(x.Group, y.Group), cmp.Compare(x.Resource, y.Resource), cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
}

// A Resource is an object in the simulated cluster: a workload.
type Resource struct {
	ID       ResourceID
	Manifest []byte
	WorkUID  string // the work that wrote it last
}

type resource struct {
	Resource
	owners int // owner references; the resource goes with its last owner
}

// A Cause says what led to an Incident.
type Cause string

// The first three remove a resource.
const (
	Deleted Cause = "deleted" // a delete arrived under its work's name
	Pruned  Cause = "pruned"  // a spec no longer lists it
	Evicted Cause = "evicted" // its work was not sent again in time
	Rerun   Cause = "rerun"   // it had completed and gone, and was created again
)

// An Incident is something that the agent did to a workload and cannot undo.
type Incident struct {
	At    time.Time
	Cause Cause
	Resource
	Work  string // the work's name
	ByUID string // the work whose delete or spec did it; empty for an eviction
}

func (i Incident) String() string {
	return fmt.Sprintf("%s %s/%s of work %s (%s) was %s by %q at %s",
		i.ID.Resource, i.ID.Namespace, i.ID.Name, i.Work, i.WorkUID, i.Cause, i.ByUID, i.At.Format(time.StampMilli))
}

// History returns every removal and re-run so far, in order.
func (a *Agent) History() []Incident { return slices.Clip(a.history) }

// Resource returns an object of the cluster.
func (a *Agent) Resource(id ResourceID) (Resource, bool) {
	if r := a.resources[id]; r != nil {
		return r.Resource, true
	}
	return Resource{}, false
}

// Resources returns every object of the cluster, by id.
func (a *Agent) Resources() []Resource {
	all := make([]Resource, 0, len(a.resources))
	for _, id := range slices.SortedFunc(maps.Keys(a.resources), compareIDs) {
		all = append(all, a.resources[id].Resource)
	}
	return all
}

// Finish lets a resource run to its end, as a Job does. Any rule for the
// Complete condition then holds. The CEL rule "true" holds from the start.
func (a *Agent) Finish(id ResourceID) {
	if a.resources[id] != nil {
		a.finished[id] = true
		a.wakeReaders(id)
	}
}

// Remove deletes a resource behind the agent's back, as a Job's time to live does. It is no Incident.
func (a *Agent) Remove(id ResourceID) {
	delete(a.resources, id)
	a.wakeReaders(id)
}

func (a *Agent) wakeReaders(id ResourceID) {
	for _, name := range slices.Sorted(maps.Keys(a.readers[id])) {
		if a.works[name] != nil {
			a.after(a.config.Timing.Poll, observe, name)
			a.after(a.config.Timing.Reapply, apply, name)
		}
	}
	delete(a.readers, id) // those that still read it come back
}

func (a *Agent) read(id ResourceID, w *work) *resource {
	if a.readers[id] == nil {
		a.readers[id] = map[string]bool{}
	}
	a.readers[id][w.meta.Name] = true
	return a.resources[id]
}

// appliedKey is the name of an AppliedManifestWork. It holds no UID.
type appliedKey struct {
	broker int
	name   string
}

func (k appliedKey) compare(other appliedKey) int {
	return cmp.Or(cmp.Compare(k.broker, other.broker), cmp.Compare(k.name, other.name))
}

func (a *Agent) keyOf(name string) appliedKey { return appliedKey{a.broker, name} }

// An appliedWork is an AppliedManifestWork: the owner of a work's resources.
type appliedWork struct {
	owned     map[ResourceID]*resource
	evictFrom time.Time // by the host's clock
	deleting  bool
	deletedBy string // empty for an eviction
}

// write creates or updates a resource and sets its owner, as far as the strategy allows.
func (a *Agent) write(w *work, m manifest, owner *appliedWork) {
	if m.strategy == workv1.UpdateStrategyTypeReadOnly {
		return // not even an Orphan policy takes effect
	}
	written := Resource{ID: m.id, Manifest: m.raw, WorkUID: w.uid()}
	r := a.resources[m.id]
	if r == nil {
		if a.finished[m.id] {
			a.history = append(a.history, Incident{a.now, Rerun, written, w.meta.Name, w.uid()})
			delete(a.finished, m.id)
		}
		r = &resource{Resource: written}
		a.resources[m.id] = r
		for _, name := range slices.Sorted(maps.Keys(a.readers[m.id])) {
			a.after(a.config.Timing.Poll, observe, name)
		}
	} else if m.strategy != workv1.UpdateStrategyTypeCreateOnly {
		r.Resource = written
	}
	switch owns := owner.owned[m.id] == r; {
	case m.orphan && owns:
		delete(owner.owned, m.id)
		r.owners--
	case !m.orphan && !owns:
		owner.owned[m.id] = r
		r.owners++
	}
}

// release gives up the owner's resources but those to keep, and removes each that has no other owner.
func (a *Agent) release(owner *appliedWork, keep map[ResourceID]bool, incident Incident) {
	for _, id := range slices.SortedFunc(maps.Keys(owner.owned), compareIDs) {
		if keep[id] {
			continue
		}
		r := owner.owned[id]
		delete(owner.owned, id)
		if r.owners--; r.owners > 0 {
			continue
		}
		if a.resources[id] == r {
			incident.At, incident.Resource = a.now, r.Resource
			a.history = append(a.history, incident)
			a.Remove(id)
		}
		if a.resources[id] == nil && incident.Cause != Evicted {
			delete(a.finished, id) // to create it again is now a new run
		}
	}
}
