// Package delivery decides what to send to one edge, so that it ends up holding
// what the hub wants whatever is dropped, repeated or reordered on the way.
//
// It is a pure state machine: the caller supplies the time and does the I/O.
// Start with decide, which picks each step, and with the states that it compares.
package delivery

import (
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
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

// Config describes one edge. Its functions are called from the Edge's methods, and must not call back.
type Config struct {
	Cluster       string
	ClusterUID    types.UID
	AuditInterval time.Duration
	StrayGrace    time.Duration // 0 keeps strays until they are pruned
	// Rand jitters backoff. If nil, the global source does.
	Rand *rand.Rand

	// Cached returns the ManifestWork and the ReferenceWork of a name. Either may be nil.
	Cached func(name string) (manifestWork, reference *work.Work)
	// Destination returns what else their offers depend on.
	Destination func() work.Destination

	// StatusWaits reports whether an earlier status of the name has yet to be stored.
	StatusWaits func(name string) bool
	// QueueStatus takes a status for NextWrite. It returns false if there is no room.
	QueueStatus func(name string, report *work.Report) bool

	// OnVerdict says that NextWrite may have something new for a name.
	OnVerdict func(name string)
	// OnStrays says that Strays has changed.
	OnStrays func()
	// OnStep is told of each step that is taken.
	OnStep func(name string, step Step, reason Reason)
	// OnDelivered gives the time that a change took to be confirmed.
	OnDelivered func(time.Duration)
}

// An Edge is what we know of one cluster's works. It is not safe for concurrent use.
type Edge struct {
	config  Config
	slots   map[string]*slot
	byUID   map[types.UID]*slot // the UIDs of every want and abandoned
	ready   []*slot             // slots to look at, oldest change first
	toPrune []v1alpha1.Stray

	outbox    []Message
	plannedAt time.Time // when the last message left the outbox
	inFlight  int       // slots that wait for the answer to a spec or a delete
	sweepAt   time.Time // the earliest timer of any slot; zero if there is none
	sweptAt   time.Time

	inventory   *inventory // the newest spec resync request that is not handled yet
	inventoryAt time.Time  // when the next one may be

	settling settling

	audit
	liveness
}

// New returns an edge of which nothing is known.
func New(config Config, now time.Time) *Edge {
	return &Edge{
		config: config, slots: map[string]*slot{}, byUID: map[types.UID]*slot{},
		audit: audit{unsurveyed: true, fullAuditAt: now},
	}
}

// Reconnected says that our own link to the broker is back. What was in flight is lost.
func (e *Edge) Reconnected(now time.Time) {
	for _, s := range e.sorted() {
		e.cancelRequest(s)
		s.attempts, s.retryAt = 0, time.Time{}
		e.review(s, now)
	}
}

func (e *Edge) newSlot(name string) *slot {
	s := &slot{name: name}
	e.slots[name] = s
	return s
}

// review is called after every change to a slot. It announces what is new, and queues the slot if it has a step to take.
func (e *Edge) review(s *slot, now time.Time) {
	if abandoned := s.abandoned; abandoned != nil && (s.gone(abandoned.UID) || e.givesWay(s, now)) {
		s.abandoned = nil
		e.index(s, abandoned)
		e.startOver(s, now)
	}
	e.followStray(s, now)
	if verdict := s.verdict(); verdict != s.announced {
		s.announced = verdict
		e.config.OnVerdict(s.name)
	}
	if s.target() == nil && !s.seen.holdsSomething() && !s.isStray() {
		if now.Before(s.settleAt) {
			e.sweepBy(s.settleAt)
		} else {
			e.endRequest(s)
			delete(e.slots, s.name)
		}
	} else if next := e.decide(s, now); next.step == Rest {
		e.sweepBy(next.again)
	} else if !s.queued {
		s.queued = true
		e.ready = append(e.ready, s)
	}
}
