package delivery

import (
	"math/rand/v2"
	"time"
)

// sweepSpacing bounds the cost of timers, since a sweep looks at every slot.
const sweepSpacing = 200 * time.Millisecond

// A request is a message that the edge has yet to answer.
type request struct {
	sentAt   time.Time // zero if there is none
	patience time.Duration
	action   bool // a spec or a delete, not only a question
}

func (r request) open() bool { return !r.sentAt.IsZero() }

// startRequest starts waiting for an answer. An older request keeps its clock, or a
// work that changes all the time would hide that the edge is gone.
func (e *Edge) startRequest(s *slot, r request) {
	if older := s.request; older.open() {
		r = request{older.sentAt, max(older.patience, r.patience), older.action || r.action}
	}
	e.endRequest(s)
	if s.request = r; r.action {
		e.inFlight++
	}
	e.sweepBy(r.sentAt.Add(r.patience))
}

func (e *Edge) endRequest(s *slot) {
	if s.request.action {
		e.inFlight--
	}
	s.request = request{}
}

func (e *Edge) answerRequest(s *slot, reply bool, now time.Time) {
	if reply && s.request.sentAt.After(s.provenAt) {
		s.provenAt = s.request.sentAt
	}
	if s.request.open() && !s.request.sentAt.Before(e.answeredUpTo) {
		e.answeredUpTo, e.answeredAt = s.request.sentAt, now
	}
	e.endRequest(s)
	s.silences = 0
}

// cancelRequest ends a request that we know never arrived, which says nothing about the edge.
func (e *Edge) cancelRequest(s *slot) {
	if s.request.open() && (!s.request.action || s.attempts > 1) {
		s.distrust(Interrupted)
	}
	e.endRequest(s)
}

// deadline is when a request counts as lost. The agent works in order and at a
// limited rate, so the wait starts over while it is still answering earlier messages.
func (e *Edge) deadline(r request) time.Time {
	if !e.answeredUpTo.After(r.sentAt) && e.answeredAt.After(r.sentAt) {
		return e.answeredAt.Add(r.patience)
	}
	return r.sentAt.Add(r.patience)
}

// sweep runs the slots' timers.
func (e *Edge) sweep(now time.Time) {
	e.sweepAt, e.sweptAt = time.Time{}, now
	for _, s := range e.sorted() {
		if deadline := e.deadline(s.request); s.request.open() && now.Before(deadline) {
			e.sweepBy(deadline)
		} else if s.request.open() {
			e.expireRequest(s, now)
		}
		e.review(s, now)
	}
}

// expireRequest handles silence, which is all that an agent says of a work it does not
// hold. It may also be a lost answer, so we ask once more before we believe it.
func (e *Edge) expireRequest(s *slot, now time.Time) {
	e.missed(s.request.sentAt, now)
	if s.want != nil && s.seen.shows(s.want) && s.silences == 0 && !s.request.sentAt.Equal(e.surveyedAt) {
		e.surveyWanted = true // if it has lost this work it has restarted, and lost them all
	}
	e.endRequest(s)
	s.silences++
	switch {
	case s.blocked():
		s.see(s.seen) // a wrong guess would overwrite it, so only checkLink ends this
	case s.doubt != "" && s.silences > 1:
		s.see(sighting{kind: absent})
	default:
		s.distrust(Unanswered)
	}
}

// sweepBy makes sure of a sweep at t, unless that is zero.
func (e *Edge) sweepBy(t time.Time) {
	if !t.IsZero() {
		e.sweepAt = earlier(e.sweepAt, later(t, e.sweptAt.Add(sweepSpacing)))
	}
}

func (e *Edge) backOff(s *slot, now time.Time, first time.Duration) {
	s.retryAt = now.Add(e.jitter(min(first<<min(s.attempts, 10), maxBackoff)))
	s.attempts++
}

// jitter returns a time between d and one and a half times d.
func (e *Edge) jitter(d time.Duration) time.Duration {
	if e.config.Rand == nil {
		return d + rand.N(d/2) //nolint:gosec // jitter
	}
	return d + time.Duration(e.config.Rand.Int64N(int64(d/2)))
}

// earlier and reached treat the zero time as never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func reached(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
