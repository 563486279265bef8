package delivery

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	pkgwork "github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A slot is one name on one edge. The agent keys works by name, so everything
// that can go wrong between two works happens within a slot.
type slot struct {
	name string

	// What the hub says.
	want      *work.Offer // the object that has the name now, if any
	doomed    *work.Offer // one that the user deleted, which left the hub before it left the edge
	changedAt time.Time
	verified  *work.Offer // the last reference that the hub has vouched for, or the edge has shown

	// What the edge says.
	held     holding
	sequence int64     // of the last report taken
	provenAt time.Time // when we last sent it, or a question that it answered; any other status may be an old one
	gone     types.UID // the edge has confirmed this work's delete
	leftover types.UID // a work of ours that was there without an object on the hub
	named    types.UID // the stray that OnStrays last announced
	strayAt  time.Time // since when

	// What we have done about the difference.
	resetAlone  types.UID // its status on the hub may be from before a restore
	deleteTried types.UID // its delete has been planned, and may have been withdrawn
	deleteSent  types.UID // no spec may follow for this work
	settleAt    time.Time // no spec may follow for any work until then
	attempts    int       // since the hub last changed its mind
	due         time.Time // the earliest time for the next attempt
	flight      flight
	unanswered  int  // flights in a row that got no answer
	doubt       bool // held may be out of date: ask before acting
	rewound     bool // a report came from the past, so the edge's clock may have been set back
	surprised   bool // the edge showed something newer or other than the hub; our cache may be stale
	resyncing   bool // the next spec answers a spec resync request
	queued      bool // it is in Edge.ready

	verdict verdict // as last announced
}

// A holding is the edge's last word on a slot.
type holding struct {
	known      bool
	uid        types.UID // empty if the edge holds nothing
	version    int64
	revision   string
	clusterUID types.UID
	foreign    bool
	deleting   bool
	applied    int64
	hash       string    // of the status, if it was passed on to the hub
	heardAt    time.Time // when it came; zero if a spec resync request is all that we have
	since      time.Time // when the edge first showed this UID
	askedAt    time.Time // when we asked, if it is a reply
}

// A flight is a message that the edge has yet to answer.
type flight struct {
	sentAt   time.Time // zero if there is none
	patience time.Duration
	action   bool // a spec or a delete, not only a question
}

// A step is what a slot needs next.
type step int

const (
	rest       step = iota
	ask             // find out what the edge holds, now
	watch           // the same, again and again with backoff, until the edge has moved on
	sendSpec        // repeated until the edge shows it
	sendDelete      // repeated until Deleted arrives
	release         // the edge holds another work under the name, so ours is gone
)

// target is the work that the slot is busy with. A predecessor goes first.
func (s *slot) target() *work.Offer {
	if s.doomed != nil {
		return s.doomed
	}
	return s.want
}

// next is the state machine. It compares what the hub wants with what the edge last showed.
func (s *slot) next() step {
	switch target := s.target(); {
	case s.doubt:
		return ask
	case target == nil:
		return rest
	case target.Terminating():
		return s.nextToRemove(target)
	default:
		return s.nextToDeliver(target)
	}
}

func (s *slot) nextToDeliver(work *work.Offer) step {
	switch {
	case !work.Sendable() || s.shows(work):
		return rest
	case !s.held.known && work.Shown():
		return ask // the edge had it when the hub last heard, so it most likely still does
	case s.held.deleting || s.held.foreign && s.held.uid != work.UID:
		return watch // a spec would cancel that delete, or overwrite another source's work
	default:
		return sendSpec // if the edge holds an earlier work of ours, this takes its resources over
	}
}

// resetFor says what must go ahead of a spec. After a restore the edge may hold a later
// version, or call this one Applied for another spec, which must not pass for an orphan policy.
func (s *slot) resetFor(work *work.Offer) work.Reset {
	ours := s.held.uid == work.UID
	switch {
	case s.diverged(work) && work.Orphans():
		return pkgwork.ResetAlone
	case work.MustReapply() || !ours && work.Terminating() && work.Orphans():
		return pkgwork.ResetStatus
	case ours && s.held.version > work.Version:
		return pkgwork.ResetVersion
	default:
		return pkgwork.NoReset
	}
}

func (s *slot) nextToRemove(work *work.Offer) step {
	switch {
	case s.gone == work.UID || !s.owes(work):
		return rest
	case s.held.uid != "" && s.held.uid != work.UID:
		// A delete would destroy whatever has the name now. But one reply could be a
		// delayed one, so the edge must say it again a while later.
		if asked := s.held.askedAt; asked.Before(s.changedAt) || asked.Before(s.held.since.Add(patience)) {
			return watch
		}
		return release
	case s.deleteSent == work.UID || s.held.deleting || !work.Orphans() || s.policyApplied(work):
		return sendDelete
	case s.shows(work):
		return watch
	default:
		return s.nextToDeliver(work) // a delete carries no spec, so the orphan policy must go first
	}
}

// owes reports whether the edge may hold a terminating work, with or without our finalizer.
func (s *slot) owes(work *work.Offer) bool {
	return work.Finalized() || work == s.doomed || s.held.uid == work.UID
}

// policyApplied waits for the hub's copy of the proof where there is a hub
// object. A restarted bridge then knows not to send the spec after the delete.
func (s *slot) policyApplied(work *work.Offer) bool {
	onEdge := s.shows(work) && s.held.applied == work.Version
	if s.diverged(work) || s.resetAlone == work.UID && !onEdge {
		return false
	}
	return work.Applied() || !work.Finalized() && onEdge
}

// diverged reports whether the edge has had a spec of this work that the hub has lost in a restore.
func (s *slot) diverged(work *work.Offer) bool {
	held := s.held
	return held.uid == work.UID && (held.version > work.Version || held.version == work.Version && work.OtherSpec(held.revision))
}

// yields reports whether a predecessor gives way without a delete. Its orphan
// policy cannot be sent, or the edge keeps failing to apply all of it, and with
// the hub's object gone nobody can fix that. Its successor takes over what is left.
func (s *slot) yields() bool {
	const looks = 3
	if s.want == nil || s.want.Terminating() {
		return false
	}
	step := s.next()
	return step == rest && !s.doomed.Sendable() || step == watch && s.attempts >= looks && s.shows(s.doomed)
}

// mustVerify reports whether a stale cache could make the next message harmful. That is so if it undoes what the edge
// holds, and for a reference: it and its template come by two watches, which can show a pair that the hub never had.
func (s *slot) mustVerify() bool {
	return s.surprised || s.stray() || s.unverified()
}

func (s *slot) unverified() bool {
	return s.target() != nil && s.target().Template != nil && differs(s.verified, s.target())
}

// vouch keeps no ManifestWork, since that would hold on to its spec.
func (s *slot) vouch(work *work.Offer) {
	if work.Template != nil {
		s.verified = work
	}
}

// shows reports whether the edge holds exactly this offer.
func (s *slot) shows(work *work.Offer) bool {
	held := s.held
	return held.uid == work.UID && held.version == work.Version && work.Satisfied(held.revision) && !held.deleting && !held.foreign
}

// A verdict is what the hub's object should say because of the edge.
type verdict struct {
	gone, held types.UID
	obstacle   *metav1.Condition
}

var (
	waitingForPredecessor = v1alpha1.NotDelivered(v1alpha1.ReasonWaitingForPredecessor,
		"An earlier work of this name is still being deleted on the edge. This one follows it.")
	heldByAnotherSource = v1alpha1.NotDelivered(v1alpha1.ReasonNameConflict,
		"The edge holds a work of this name from another source. Rename or delete one of the two.")
)

func (s *slot) judge() verdict {
	v := verdict{gone: s.gone, held: s.held.uid}
	switch {
	case s.want == nil || s.want.Terminating():
	case s.held.foreign && s.held.uid != s.want.UID:
		v.obstacle = heldByAnotherSource
	case s.doomed != nil || s.held.deleting:
		v.obstacle = waitingForPredecessor
	}
	return v
}
