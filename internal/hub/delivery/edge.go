// Package delivery decides what to send to one edge, so that it ends up holding
// what the hub wants whatever is dropped, repeated or reordered on the way.
//
// It is a pure state machine: the caller supplies the time and does the I/O.
// Nothing in it needs to survive a restart, since a survey finds it all out again.
package delivery

import (
	"math/rand/v2"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	// patience is how long an edge may take to answer, on top of the time that the message takes at slowLink.
	patience = 4 * time.Second
	slowLink = 16 << 10 // bytes a second
	// quiet ends a survey, whose replies have no end marker.
	quiet = time.Second
	// settle keeps a new work clear of the last delete under its name, which the agent handles in the background.
	settle = 2 * time.Second
	// settleAfterDeleted does the same when the delete was slow on its way, and its Deleted quick.
	settleAfterDeleted = 500 * time.Millisecond
	// recheckAfter is how soon after a change we make sure that its last status arrived.
	recheckAfter = 10 * time.Second
	maxBackoff   = 2 * time.Minute
	// window is the most specs and deletes in flight, well below what a broker queues for a client.
	window = 64
	// maxUnwanted is the most strays and works of other sources that an edge can make us remember.
	maxUnwanted = 1000
)

// Config describes one edge.
type Config struct {
	Cluster    string
	ClusterUID types.UID
	StrayGrace time.Duration // 0 keeps strays until they are pruned
	// Rand jitters backoff. If nil, the global source does.
	Rand *rand.Rand
	// OnVerdict says that Facts has changed for a name.
	OnVerdict func(name string)
	// OnStrays says that Strays has changed.
	OnStrays func()
	// OnDelivered gives the time that a change took to be confirmed.
	OnDelivered func(time.Duration)
}

// An Edge is what we know of one cluster's works. It is not safe for concurrent use.
type Edge struct {
	config   Config
	slots    map[string]*slot
	byUID    map[types.UID]*slot // the UIDs of every want and doomed
	ready    []*slot             // slots to look at, oldest change first
	inFlight int                 // slots whose flight is an action
	sweepAt  time.Time           // the earliest timer of any slot; zero if there is none
	sweptAt  time.Time
	pruned   []v1alpha1.Stray

	outbox    []Message
	plannedAt time.Time           // when the last message left the outbox
	questions []wire.ResourceHash // batched into one status request
	touched   map[string]bool     // names to recheck
	recheckAt time.Time

	inventory   *inventory // the newest spec resync request that is not handled yet
	inventoryAt time.Time  // when the next one may be

	blind        bool // the edge may hold works that we cannot name
	restarted    bool // statuses from before the agent restarted may have misled us since, so the next audit is full
	surveyWanted bool // ask for everything that it holds
	surveyedAt   time.Time
	surveyQuiet  time.Time // until then, replies to a survey may still name them

	liveness
}

// New returns an edge of which nothing is known.
func New(config Config) *Edge {
	return &Edge{config: config, slots: map[string]*slot{}, byUID: map[types.UID]*slot{}, blind: true}
}

// Want sets what the hub holds under name. A nil offer alone never leads to a
// delete: what the edge holds under that name becomes a stray.
func (e *Edge) Want(name string, offer *work.Offer, now time.Time) {
	s := e.slots[name]
	if s == nil {
		if offer == nil {
			return
		}
		s = e.newSlot(name)
	}
	old := s.want
	if old != nil && old.Terminating() && old.Finalized() && (offer == nil || offer.UID != old.UID || offer.Terminating() && !offer.Finalized()) {
		last := old
		if offer != nil && offer.UID == old.UID {
			last = offer
		}
		e.doom(s, last, now) // someone stripped our finalizer, unless we did
	}
	if offer != nil && !offer.Terminating() {
		// The same work is alive again after a restore.
		if s.doomed != nil && s.doomed.UID == offer.UID {
			s.doomed = nil
		}
		if s.deleteSent == offer.UID || s.gone == offer.UID {
			s.deleteSent, s.gone, s.doubt = "", "", true
		}
	}
	s.want = offer
	e.index(s, old)
	if differs(old, offer) {
		e.restart(s, now)
		// A live change does not wait for the cluster's turn in the first audit.
		e.surveyWanted = e.surveyWanted || e.blind && old != nil && old.Sendable()
	}
	e.review(s, now)
}

// Deleted says that the hub reported the removal of a work, whose last state is given.
// Call it before Want says what has the name now.
func (e *Edge) Deleted(last *work.Offer, now time.Time) {
	s := e.slots[last.Name]
	if s == nil || s.want == nil || s.want.UID != last.UID {
		return
	}
	// A work that never had the finalizer was never sent.
	if s.want.Finalized() || s.attempts > 0 || s.held.uid == last.UID || len(last.Status.Conditions) > 0 {
		e.doom(s, last, now)
	}
}

// doom keeps deleting a work that the hub no longer holds for us.
func (e *Edge) doom(s *slot, last *work.Offer, now time.Time) {
	if s.gone == last.UID || s.doomed != nil && s.doomed.UID != last.UID {
		return // a successor is not sent while its predecessor is doomed, so it needs no delete
	}
	doomed, work := *last, *last.Work
	work.Finalizers = nil
	if !work.Terminating() {
		work.DeletionTimestamp = &metav1.Time{Time: now}
	}
	doomed.Work = &work
	s.doomed = &doomed
	e.restart(s, now)
}

// differs reports whether the edge has something new to be told.
func differs(old, offer *work.Offer) bool {
	if old == nil || offer == nil {
		return old != offer
	}
	return old.UID != offer.UID || old.Revision != offer.Revision || old.Terminating() != offer.Terminating() ||
		old.Sendable() != offer.Sendable()
}

// restart forgets a slot's backoff, because the user is waiting for this change.
func (e *Edge) restart(s *slot, now time.Time) {
	s.changedAt, s.attempts, s.due = now, 0, time.Time{}
	if s.target() != nil {
		e.hurry()
	}
}

// Reconnected says that our own link to the broker is back. What was in flight is lost.
func (e *Edge) Reconnected(now time.Time) {
	for _, s := range e.sorted() {
		e.abandonFlight(s)
		s.attempts, s.due = 0, time.Time{}
		e.review(s, now)
	}
}

// Facts returns what the hub's object with this name and UID should know from the edge.
func (e *Edge) Facts(name string, uid types.UID) work.EdgeFacts {
	s := e.slots[name]
	switch {
	case s == nil || s.want == nil:
		return work.EdgeFacts{}
	case s.want.UID != uid: // it lost the name to a work of the other kind, and is gone if the edge holds that
		return work.EdgeFacts{Gone: s.held.uid == s.want.UID}
	}
	return work.EdgeFacts{Gone: s.gone == uid, Obstacle: s.judge().obstacle}
}

func (e *Edge) newSlot(name string) *slot {
	s := &slot{name: name}
	e.slots[name] = s
	return s
}

// index brings byUID up to date after previous has stopped being the slot's want or doomed.
func (e *Edge) index(s *slot, previous *work.Offer) {
	if previous != nil && e.byUID[previous.UID] == s {
		delete(e.byUID, previous.UID)
	}
	for _, offer := range [...]*work.Offer{s.want, s.doomed} {
		if offer != nil {
			e.byUID[offer.UID] = s
		}
	}
}

// review is called after every change to a slot.
func (e *Edge) review(s *slot, now time.Time) {
	if doomed := s.doomed; doomed != nil && (s.gone == doomed.UID || s.yields()) {
		s.doomed = nil
		e.index(s, doomed)
		e.restart(s, now)
	}
	e.followStray(s, now)
	if verdict := s.judge(); verdict != s.verdict {
		s.verdict = verdict
		e.config.OnVerdict(s.name)
	}
	if s.target() == nil && s.held.uid == "" && s.leftover == "" {
		if now.Before(s.settleAt) {
			e.sweepBy(s.settleAt)
		} else {
			e.land(s)
			delete(e.slots, s.name)
		}
	} else if !s.queued && (s.stray() || s.next() != rest) {
		s.queued = true
		e.ready = append(e.ready, s)
	}
}

// A Tally counts an edge's works by state.
type Tally struct {
	Delivered, Behind, Refused, Deleting int
	Strays                               int
	// Abandoned has the deletion time of each work that left the hub and is still on the edge.
	Abandoned []time.Time
}

// Count adds the edge's works to tally.
func (e *Edge) Count(tally *Tally) {
	for _, s := range e.slots {
		if s.doomed != nil {
			tally.Abandoned = append(tally.Abandoned, s.doomed.DeletionTimestamp.Time)
		}
		switch work := s.want; {
		case s.stray():
			tally.Strays++
		case work == nil:
		case work.Terminating():
			tally.Deleting++
		case work.Refusal != nil || s.verdict.obstacle != nil:
			tally.Refused++
		case s.shows(work) || !s.held.known && work.Shown():
			tally.Delivered++
		default:
			tally.Behind++
		}
	}
}

// ListBytes returns the size of the list of all its works that the stock agent sends when it reconnects.
func (e *Edge) ListBytes() (works, bytes int) {
	for _, s := range e.slots {
		uid, version := s.held.uid, s.held.version
		if s.want != nil && s.want.Sendable() {
			uid, version = s.want.UID, s.want.Version
		}
		if uid != "" {
			works++
			bytes += len(`{"resourceID":"","resourceVersion":},`) + len(uid) + len(strconv.FormatInt(version, 10))
		}
	}
	return works, bytes
}

// Len returns the number of names that the edge tracks.
func (e *Edge) Len() int { return len(e.slots) }
