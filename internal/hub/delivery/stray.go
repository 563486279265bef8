package delivery

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A stray is a work of ours that the edge has had while the hub had none of its name.
type stray struct {
	uid       types.UID
	announced types.UID // to OnStrays; empty while the hub has a work of the name
	since     time.Time
}

func (s *slot) isStray() bool { return s.target() == nil && s.stray.uid != "" }

// followStray keeps the slot's stray true to what the edge showed. Silence
// changes nothing: a restarted agent forgets its works, and their resources stay.
func (e *Edge) followStray(s *slot, now time.Time) {
	switch target := s.target(); {
	case !s.seen.holdsSomething():
	case s.seen.kind == foreign || target != nil && s.seen.uid == target.UID:
		s.stray.uid = ""
	case target == nil:
		s.stray.uid = s.seen.uid
	}
	var current types.UID
	if s.isStray() {
		current = s.stray.uid
	}
	if current != s.stray.announced {
		s.stray.announced, s.stray.since = current, now
		e.config.OnStrays()
	}
}

// Strays lists the edge's strays by name.
func (e *Edge) Strays() (strays []v1alpha1.Stray) {
	for _, s := range e.sorted() {
		if s.isStray() {
			strays = append(strays, v1alpha1.Stray{Name: s.name, UID: string(s.stray.uid)})
		}
	}
	return strays
}

// Recall takes the strays that an earlier process found.
func (e *Edge) Recall(strays []v1alpha1.Stray, now time.Time) {
	for _, known := range strays {
		if e.slots[known.Name] == nil {
			s := e.newSlot(known.Name)
			s.stray.uid = types.UID(known.UID)
			e.review(s, now)
		}
	}
}

// Prune sets the strays that the user wants deleted.
func (e *Edge) Prune(strays []v1alpha1.Stray, now time.Time) {
	e.toPrune = strays
	for _, asked := range strays {
		if s := e.slots[asked.Name]; s != nil && s.isStray() {
			e.probeSoon()
			e.review(s, now)
		}
	}
}

func (e *Edge) pruned(s *slot) bool {
	return slices.Contains(e.toPrune, v1alpha1.Stray{Name: s.name, UID: string(s.stray.uid)})
}

// subject returns the work that a step is about: the slot's target, or else its stray as a deleted work.
func (e *Edge) subject(s *slot, now time.Time) *work.Offer {
	if target := s.target(); target != nil {
		return target
	}
	return e.deletion(s.name, s.stray.uid, s.seen.version, now)
}

// deletion stands for a work that the hub does not have.
func (e *Edge) deletion(name string, uid types.UID, version int64, now time.Time) *work.Offer {
	return &work.Offer{Version: version, Work: work.New(metav1.ObjectMeta{
		Namespace: e.config.Cluster, Name: name, UID: uid, DeletionTimestamp: &metav1.Time{Time: now},
	})}
}
