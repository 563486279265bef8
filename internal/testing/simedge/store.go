package simedge

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// What the agent adds to a work's metadata.
const (
	sourceLabel        = "cloudevents.open-cluster-management.io/originalsource"
	dataTypeAnnotation = "cloudevents.open-cluster-management.io/datatype"
)

type work struct {
	meta   metav1.ObjectMeta
	spec   *spec // nil for a work known only from its delete
	status status
	writes int // to this name in the agent's memory
}

func (w *work) uid() string    { return string(w.meta.UID) }
func (w *work) deleting() bool { return w.meta.DeletionTimestamp != nil }
func (w *work) adopted() bool {
	return slices.Contains(w.meta.Finalizers, workv1.ManifestWorkFinalizer)
}

// A Work is what the agent holds in memory for one name. Do not change its maps and slices.
type Work struct {
	metav1.ObjectMeta
	Status workv1.ManifestWorkStatus
}

func (w *work) view() Work { return Work{w.meta, w.status.WorkStatus()} }

// Work returns the work that the agent holds under name.
func (a *Agent) Work(name string) (Work, bool) {
	if w := a.works[name]; w != nil {
		return w.view(), true
	}
	return Work{}, false
}

// Works returns the works that the agent holds, by name.
func (a *Agent) Works() []Work {
	views := make([]Work, 0, len(a.works))
	for _, w := range a.sortedWorks() {
		views = append(views, w.view())
	}
	return views
}

func (a *Agent) sortedWorks() []*work {
	return slices.SortedFunc(maps.Values(a.works), func(x, y *work) int { return cmp.Compare(x.meta.Name, y.meta.Name) })
}

// Receive handles an event from a source. What the agent cannot use, it drops without a word.
func (a *Agent) Receive(e *wire.Event) {
	if !a.connected || e.Kind != wire.Works {
		return
	}
	switch e.Action { //nolint:exhaustive // the agent ignores the rest
	case wire.StatusResyncRequest:
		a.answerResync(e.Payload)
	case wire.SpecCreate, wire.SpecUpdate, wire.SpecDelete, wire.SpecResyncResponse:
		if w, ok := a.decode(e); ok {
			a.store(w)
		}
	}
}

func (a *Agent) decode(e *wire.Event) (*work, bool) {
	w := &work{}
	generation, err := strconv.ParseInt(e.ResourceVersion, 10, 32)
	if err != nil || e.ResourceID == "" || e.Cluster != a.config.Cluster {
		return nil, false
	}
	if e.Metadata != "" && json.Unmarshal([]byte(e.Metadata), &w.meta) != nil {
		return nil, false
	}
	w.meta.Name = cmp.Or(w.meta.Name, e.ResourceID)
	w.meta.Namespace, w.meta.UID, w.meta.ResourceVersion, w.meta.Generation = e.Cluster, types.UID(e.ResourceID), "", generation
	metav1.SetMetaDataLabel(&w.meta, sourceLabel, e.Source)
	metav1.SetMetaDataAnnotation(&w.meta, dataTypeAnnotation, string(e.Kind))
	if !e.DeletedAt.IsZero() {
		w.meta.DeletionTimestamp = &metav1.Time{Time: e.DeletedAt}
		w.meta.Finalizers = []string{workv1.ManifestWorkFinalizer}
		return w, true
	}
	if held := a.works[w.meta.Name]; held != nil && held.spec != nil && bytes.Equal(held.spec.payload, e.Payload) {
		w.spec = held.spec
	} else {
		w.spec = parseSpec(e.Payload)
	}
	return w, w.spec != nil
}

// store finds the work by UID but files it by name, so one work can replace another.
func (a *Agent) store(w *work) {
	name := w.meta.Name
	if other, known := a.names[w.uid()]; known && other != name {
		a.forget(a.works[other])
	}
	held := a.works[name]
	switch {
	case held == nil:
	case held.uid() != w.uid():
		delete(a.names, held.uid())
	case w.deleting():
		deleted := *held
		deleted.meta.DeletionTimestamp, deleted.meta.Generation = w.meta.DeletionTimestamp, w.meta.Generation
		w = &deleted
	case w.meta.Generation != 0 && w.meta.Generation < held.meta.Generation:
		return
	default: // this also clears a deletion timestamp
		w.meta.Finalizers, w.status = held.meta.Finalizers, held.status
	}
	if held != nil {
		w.writes = held.writes
	}
	w.writes++
	a.works[name], a.names[w.uid()] = w, name
	a.evict(a.keyOf(name))

	timing := a.config.Timing
	switch {
	case w.deleting():
		a.after(timing.React, finalize, name)
		a.scheduleSweep(w)
	case !w.adopted():
		a.after(timing.React, adopt, name)
	case held == nil || !held.adopted() || held.spec != w.spec || !maps.Equal(held.meta.Labels, w.meta.Labels):
		a.after(timing.Apply, apply, name)
	default:
		a.after(timing.Reapply, apply, name)
	}
	a.after(timing.React, observe, name)
}

func (a *Agent) forget(w *work) {
	delete(a.works, w.meta.Name)
	delete(a.names, w.uid())
	a.evict(a.keyOf(w.meta.Name))
}

func (a *Agent) answerResync(payload []byte) {
	var request wire.StatusResync
	if json.Unmarshal(payload, &request) != nil {
		return
	}
	if len(request.Hashes) == 0 {
		for _, w := range a.sortedWorks() {
			a.publish(wire.StatusResyncResponse, w, w.status.encoded())
		}
	}
	asked := make(map[string]bool, len(request.Hashes))
	for _, entry := range request.Hashes {
		name, held := a.names[entry.ResourceID]
		if w := a.works[name]; held && !asked[entry.ResourceID] && w.status.encoded().hash != entry.Hash {
			a.publish(wire.StatusResyncResponse, w, w.status.encoded())
		}
		asked[entry.ResourceID] = true
	}
}
