package delivery

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// stray reports whether the edge has a work of this source under the name, and the hub has none.
func (s *slot) stray() bool { return s.target() == nil && s.leftover != "" }

// followStray keeps the slot's leftover true to what the edge showed. Silence
// changes nothing: a restarted agent forgets its works, and their resources stay.
func (e *Edge) followStray(s *slot, now time.Time) {
	switch held, target := s.held, s.target(); {
	case held.uid == "":
	case held.foreign || target != nil && held.uid == target.UID:
		s.leftover = ""
	case target == nil:
		s.leftover = held.uid
	}
	var named types.UID
	if s.stray() {
		named = s.leftover
	}
	if named != s.named {
		s.named, s.strayAt = named, now
		e.config.OnStrays()
	}
}

// Strays lists the edge's strays by name.
func (e *Edge) Strays() (strays []v1alpha1.Stray) {
	for _, s := range e.sorted() {
		if s.stray() {
			strays = append(strays, v1alpha1.Stray{Name: s.name, UID: string(s.leftover)})
		}
	}
	return strays
}

// Recall takes the strays that an earlier process found.
func (e *Edge) Recall(strays []v1alpha1.Stray, now time.Time) {
	for _, stray := range strays {
		if e.slots[stray.Name] == nil {
			s := e.newSlot(stray.Name)
			s.leftover = types.UID(stray.UID)
			e.review(s, now)
		}
	}
}

// Prune sets the strays that the user wants deleted.
func (e *Edge) Prune(strays []v1alpha1.Stray, now time.Time) {
	e.pruned = strays
	for _, stray := range strays {
		if s := e.slots[stray.Name]; s != nil && s.stray() {
			e.hurry()
			e.review(s, now)
		}
	}
}

// decide adds the stray rule to the slot's state machine. Unless the user names it, a stray is deleted only
// if a grace period is set and the edge, asked after that, replies that it got the work from this very hub.
func (e *Edge) decide(s *slot, now time.Time) (step, *work.Offer) {
	if !s.stray() || s.doubt {
		return s.next(), s.target()
	}
	switch deadline := s.strayAt.Add(e.config.StrayGrace); {
	case e.isPruned(s), e.config.StrayGrace > 0 && s.deleteSent == s.leftover:
	case e.config.StrayGrace == 0 || s.held.clusterUID != e.config.ClusterUID:
		return rest, nil
	case now.Before(deadline):
		e.sweepBy(deadline)
		return rest, nil
	case s.held.askedAt.Before(deadline):
		return watch, nil
	}
	return sendDelete, &work.Offer{Version: s.held.version, Work: work.New(metav1.ObjectMeta{
		Namespace: e.config.Cluster, Name: s.name, UID: s.leftover, DeletionTimestamp: &metav1.Time{Time: now},
	})}
}

func (e *Edge) isPruned(s *slot) bool {
	return slices.Contains(e.pruned, v1alpha1.Stray{Name: s.name, UID: string(s.leftover)})
}
