package agent

import (
	"maps"
	"slices"
	"strconv"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

const (
	available = addonv1alpha1.ManagedClusterAddOnConditionAvailable
	// A watch that falls this many changes behind expires, and its informer lists again.
	historyLength = 256
)

// addOnStore holds the cluster's add-ons, under the agent's lock. Callers see the
// hub's objects with their own edits on top, and resourceVersions that are the store's:
// a status set while offline must reach informers before the hub gives it a version.
type addOnStore struct {
	used     bool // somebody has asked for the client
	byName   map[string]*addOnEntry
	version  int
	history  []addOnChange // the last is that of version
	changed  chan struct{} // closed and replaced at each change
	complete chan struct{} // closed after the first resync
}

// Stored objects are never modified.
type addOnEntry struct {
	hub, shown *objects.AddOn
	edits      *statusEdits      // until the hub's object has them
	unsent     bool              // the edits change the hub's object
	health     *metav1.Condition // the Available condition that this edge last set
}

// An addOnChange has no before for a new add-on. One that is gone has its last state as after.
type addOnChange struct {
	before, after *objects.AddOn
	gone          bool
}

func newAddOnStore() addOnStore {
	return addOnStore{byName: map[string]*addOnEntry{}, version: 1, changed: make(chan struct{}), complete: make(chan struct{})}
}

func (s *addOnStore) markComplete() {
	select {
	case <-s.complete:
	default:
		close(s.complete)
	}
}

// put takes an add-on from the hub.
func (s *addOnStore) put(addOn *objects.AddOn) {
	if old := s.byName[addOn.Name]; old != nil && old.hub.UID != addOn.UID {
		s.remove(func(uid string) bool { return uid == string(old.hub.UID) })
	}
	entry := s.byName[addOn.Name]
	if entry == nil {
		entry = &addOnEntry{}
		s.byName[addOn.Name] = entry
	} else if entry.hub.ResourceVersion == addOn.ResourceVersion {
		return
	}
	entry.hub = addOn
	if equality.Semantic.DeepEqual(entry.edits.apply(addOn.Status), addOn.Status) {
		entry.edits = nil
	}
	s.show(entry)
}

func (s *addOnStore) remove(gone func(uid string) bool) {
	for name, entry := range s.byName {
		if gone(string(entry.hub.UID)) {
			delete(s.byName, name)
			s.record(addOnChange{before: entry.shown, after: new(*entry.shown), gone: true})
		}
	}
}

// edit makes status the add-on's, now for local readers and in time for the hub.
func (s *addOnStore) edit(entry *addOnEntry, status addonv1alpha1.ManagedClusterAddOnStatus) error {
	edits, err := entry.edits.with(entry.shown.Status, status)
	if err != nil {
		return err
	}
	if health, edited := edits.conditions[available]; edited {
		entry.health = health
	}
	entry.edits = edits
	s.show(entry)
	return nil
}

// abandon drops edits that the hub will never take.
func (s *addOnStore) abandon(uid string) {
	for _, entry := range s.byName {
		if string(entry.hub.UID) == uid {
			entry.edits = nil
			s.show(entry)
		}
	}
}

func (s *addOnStore) show(entry *addOnEntry) {
	shown := *entry.hub
	shown.Status = entry.edits.apply(shown.Status)
	entry.unsent = entry.edits != nil && !equality.Semantic.DeepEqual(shown.Status, entry.hub.Status)
	if entry.shown != nil {
		if shown.ResourceVersion = entry.shown.ResourceVersion; equality.Semantic.DeepEqual(&shown, entry.shown) {
			return
		}
	}
	s.record(addOnChange{before: entry.shown, after: &shown})
	entry.shown = &shown
}

func (s *addOnStore) record(change addOnChange) {
	s.version++
	change.after.ResourceVersion = strconv.Itoa(s.version)
	s.history = append(s.history[max(len(s.history)-historyLength+1, 0):], change)
	close(s.changed)
	s.changed = make(chan struct{})
}

// unsent returns the add-ons whose status the hub lacks. If restoreHealth, that
// includes our last word on their health where the hub replaced it while we were away.
func (s *addOnStore) unsent(restoreHealth bool, now time.Time) (addOns []*objects.AddOn) {
	for _, entry := range s.byName {
		c := meta.FindStatusCondition(entry.shown.Status.Conditions, available)
		if restoreHealth && entry.health != nil && c != nil && c.Reason == objects.ReasonLeaseStopped {
			status := entry.shown.Status
			status.Conditions = objects.WithConditions(status.Conditions, now, *entry.health)
			_ = s.edit(entry, status) // a change of conditions alone cannot fail
		}
		if entry.unsent {
			addOn := *entry.hub
			addOn.Annotations, addOn.Status = nil, entry.shown.Status // annotations can be large
			addOns = append(addOns, &addOn)
		}
	}
	return addOns
}

// statusEdits are the changes that this edge has made to a status. They apply
// to any later version of it, so they undo nothing that the hub did meanwhile.
type statusEdits struct {
	conditions map[string]*metav1.Condition // by type; nil removes it
	rest       []byte                       // a merge patch of the other fields
}

// with returns e, which may be nil, followed by the change from before to after.
func (e *statusEdits) with(before, after addonv1alpha1.ManagedClusterAddOnStatus) (*statusEdits, error) {
	edits := &statusEdits{conditions: map[string]*metav1.Condition{}, rest: []byte("{}")}
	if e != nil {
		edits.conditions, edits.rest = maps.Clone(e.conditions), e.rest
	}
	for _, c := range slices.Concat(before.Conditions, after.Conditions) {
		if now := meta.FindStatusCondition(after.Conditions, c.Type); !equality.Semantic.DeepEqual(meta.FindStatusCondition(before.Conditions, c.Type), now) {
			edits.conditions[c.Type] = now
		}
	}
	before.Conditions, after.Conditions = nil, nil
	patch, err := objects.MergePatch(before, after)
	if err == nil {
		edits.rest, err = jsonpatch.MergeMergePatches(edits.rest, patch)
	}
	return edits, err
}

func (e *statusEdits) apply(status addonv1alpha1.ManagedClusterAddOnStatus) addonv1alpha1.ManagedClusterAddOnStatus {
	if e == nil {
		return status
	}
	status, _ = objects.ApplyMergePatch(status, e.rest) // a copy; the patch came from values of this type
	for _, name := range slices.Sorted(maps.Keys(e.conditions)) {
		switch edit, held := e.conditions[name], meta.FindStatusCondition(status.Conditions, name); {
		case edit == nil:
			meta.RemoveStatusCondition(&status.Conditions, name)
		case held == nil:
			status.Conditions = append(status.Conditions, *edit)
		default:
			*held = *edit
		}
	}
	return status
}
