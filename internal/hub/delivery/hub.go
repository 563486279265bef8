package delivery

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// HubChanged says that something has changed which the offer for name depends on.
// That alone never leads to a delete: if the hub has no work of the name, what the edge holds becomes a stray.
func (e *Edge) HubChanged(name string, now time.Time) {
	offer, _ := e.config.Destination().Offers(e.config.Cached(name))
	s := e.slots[name]
	if s == nil && offer == nil {
		return
	} else if s == nil {
		s = e.newSlot(name)
	}
	old := s.want
	if old != nil && old.Terminating() && old.Finalized() { // someone may have stripped our finalizer, unless we did
		if offer == nil || offer.UID != old.UID {
			e.abandon(s, old, now)
		} else if offer.Terminating() && !offer.Finalized() {
			e.abandon(s, offer, now)
		}
	}
	if offer != nil && !offer.Terminating() {
		s.revive(offer)
	}
	if offer != nil && s.seen.kind == unknown &&
		offer.Status.Refusal != nil && offer.Status.Refusal.Message == heldByAnotherSource.Message {
		s.seen.kind = foreign // an earlier process saw it there
	}
	s.want = offer
	e.index(s, old)
	if differs(old, offer) {
		e.startOver(s, now)
		// A live change does not wait for the cluster's turn in the first audit.
		e.surveyWanted = e.surveyWanted || e.unsurveyed && old != nil && old.Sendable()
	}
	e.review(s, now)
}

// HubDeleted says that the hub reported the removal of a work, whose last state is given.
func (e *Edge) HubDeleted(object *work.Work, now time.Time) {
	defer e.HubChanged(object.Name, now)
	s := e.slots[object.Name]
	if s == nil || s.want == nil || s.want.UID != object.UID {
		return
	}
	// A work that never had the finalizer was never sent.
	if s.want.Finalized() || s.attempts > 0 || s.seen.uid == object.UID || len(object.Status.Conditions) > 0 {
		e.abandon(s, e.offerOf(object), now)
	}
}

// NextWrite returns a function that gives the handler's next write to a cached object, or nil. The
// function decodes the report, which can be large, so call it after releasing the Edge's lock.
func (e *Edge) NextWrite(object *work.Work, report *work.Report, refused work.HubRefusals, now time.Time) func() (*work.Update, error) {
	offer, loser := e.config.Destination().Offers(e.config.Cached(object.Name))
	if loser != nil && loser.UID == object.UID {
		offer = loser
	}
	if offer == nil || offer.UID != object.UID || offer.Loading() {
		return func() (*work.Update, error) { return nil, nil } // it has just changed, and is queued again
	}
	facts := work.EdgeFacts{Report: report, Refused: refused}
	switch s := e.slots[object.Name]; {
	case s == nil || s.want == nil:
	case s.want.UID != object.UID: // it lost the name to a work of the other kind, and is gone if the edge holds that
		facts.Gone = s.seen.uid == s.want.UID
	default:
		facts.Gone, facts.Obstacle = s.gone(object.UID), s.verdict().obstacle
		facts.DeleteDue = s.removal.is(object.UID, recording) && !differs(s.want, offer)
	}
	return func() (*work.Update, error) { return work.HandleStatus(offer, facts, metav1.NewTime(now)) }
}

// ReferenceOffer returns the offer for the reference of a name, which may have lost that name to a ManifestWork. It is nil if there is none.
func (e *Edge) ReferenceOffer(name string) *work.Offer {
	s := e.slots[name]
	if s == nil || s.want == nil {
		return nil
	} else if s.want.Template != nil {
		return s.want
	}
	_, loser := e.config.Destination().Offers(e.config.Cached(name))
	return loser
}

func (e *Edge) offerOf(object *work.Work) *work.Offer {
	offer, _ := e.config.Destination().Offers(object, nil)
	return offer
}

// abandon keeps deleting a work that the hub no longer holds for us.
func (e *Edge) abandon(s *slot, last *work.Offer, now time.Time) {
	if s.gone(last.UID) || s.abandoned != nil && s.abandoned.UID != last.UID {
		return // a successor is not sent while its predecessor is being deleted, so it needs no delete
	}
	abandoned, object := *last, *last.Work
	object.Finalizers = nil
	if !object.Terminating() {
		object.DeletionTimestamp = &metav1.Time{Time: now}
	}
	abandoned.Work = &object
	s.abandoned = &abandoned
	e.startOver(s, now)
}

// revive calls off the delete of a work that is alive again after a restore.
func (s *slot) revive(offer *work.Offer) {
	if s.abandoned != nil && s.abandoned.UID == offer.UID {
		s.abandoned = nil
	}
	if s.removal.uid == offer.UID {
		s.removal = removal{}
		s.distrust(AliveAgain)
	}
}

// givesWay reports whether an abandoned work is dropped without a delete. Its orphan
// policy cannot be sent, or the edge keeps failing to apply all of it, and with
// the hub's object gone nobody can fix that. Its successor takes over what is left.
func (e *Edge) givesWay(s *slot, now time.Time) bool {
	const looks = 3
	if s.want == nil || s.want.Terminating() {
		return false
	}
	reason := e.decide(s, now).reason
	return reason == NotSendable || reason == OrphanFirst && s.attempts >= looks
}

// differs reports whether the edge has something new to be told.
func differs(old, offer *work.Offer) bool {
	if old == nil || offer == nil {
		return old != offer
	}
	return old.UID != offer.UID || old.Revision != offer.Revision || old.Terminating() != offer.Terminating() ||
		old.Sendable() != offer.Sendable()
}

// startOver forgets a slot's backoff, because the user is waiting for this change.
func (e *Edge) startOver(s *slot, now time.Time) {
	s.changedAt, s.attempts, s.retryAt = now, 0, time.Time{}
	if s.removal.stage == recording {
		s.removal = removal{} // it was decided on what has just changed
	}
	if s.target() != nil {
		e.probeSoon()
	}
}

// index brings byUID up to date after previous has stopped being the slot's want or abandoned.
func (e *Edge) index(s *slot, previous *work.Offer) {
	if previous != nil && e.byUID[previous.UID] == s {
		delete(e.byUID, previous.UID)
	}
	for _, offer := range [...]*work.Offer{s.want, s.abandoned} {
		if offer != nil {
			e.byUID[offer.UID] = s
		}
	}
}
