package delivery

import (
	"math/rand/v2"
	"time"
)

// sweepSpacing bounds the cost of timers, since a sweep looks at every slot.
const sweepSpacing = 200 * time.Millisecond

// takeOff starts waiting for an answer. An older flight keeps its clock, or a
// work that changes all the time would hide that the edge is gone.
func (e *Edge) takeOff(s *slot, f flight) {
	if older := s.flight; !older.sentAt.IsZero() {
		f = flight{older.sentAt, max(older.patience, f.patience), older.action || f.action}
	}
	e.land(s)
	if s.flight = f; f.action {
		e.inFlight++
	}
	e.sweepBy(f.sentAt.Add(f.patience))
}

func (e *Edge) land(s *slot) {
	if s.flight.action {
		e.inFlight--
	}
	s.flight = flight{}
}

func (e *Edge) answered(s *slot, reply bool, now time.Time) {
	if reply && s.flight.sentAt.After(s.provenAt) {
		s.provenAt = s.flight.sentAt
	}
	if sentAt := s.flight.sentAt; !sentAt.IsZero() && !sentAt.Before(e.answeredUpTo) {
		e.answeredUpTo, e.answeredAt = sentAt, now
	}
	e.land(s)
	s.unanswered = 0
}

// abandonFlight ends a flight that we know never arrived, which says nothing about the edge.
func (e *Edge) abandonFlight(s *slot) {
	s.doubt = s.doubt || !s.flight.sentAt.IsZero() && (!s.flight.action || s.attempts > 1)
	e.land(s)
}

// deadline is when a flight counts as lost. The agent works in order and at a
// limited rate, so the wait starts over while it is still answering earlier messages.
func (e *Edge) deadline(f flight) time.Time {
	if !e.answeredUpTo.After(f.sentAt) && e.answeredAt.After(f.sentAt) {
		return e.answeredAt.Add(f.patience)
	}
	return f.sentAt.Add(f.patience)
}

// sweep runs the slots' timers.
func (e *Edge) sweep(now time.Time) {
	e.sweepAt, e.sweptAt = time.Time{}, now
	for _, s := range e.sorted() {
		if !s.flight.sentAt.IsZero() {
			if deadline := e.deadline(s.flight); now.Before(deadline) {
				e.sweepBy(deadline)
			} else {
				e.expire(s, now)
			}
		}
		e.review(s, now)
	}
}

// expire handles silence, which is all that an agent says of a work it does not
// hold. It may also be a lost answer, so we ask once more before we believe it.
func (e *Edge) expire(s *slot, now time.Time) {
	e.missed(s.flight.sentAt, now)
	if s.want != nil && s.shows(s.want) && s.unanswered == 0 && !s.flight.sentAt.Equal(e.surveyedAt) {
		e.surveyWanted = true // if it has lost this work it has restarted, and lost them all
	}
	e.land(s)
	s.unanswered++
	if s.doubt = s.unanswered%2 == 1; !s.doubt {
		s.held, s.rewound = holding{known: true}, false
	}
}

func (e *Edge) sweepBy(t time.Time) {
	if soonest := e.sweptAt.Add(sweepSpacing); t.Before(soonest) {
		t = soonest
	}
	e.sweepAt = earlier(e.sweepAt, t)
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
