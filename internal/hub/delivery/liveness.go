package delivery

import (
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
)

const (
	// silentRounds is how many rounds of messages go unanswered before we stop sending.
	silentRounds = 2
	// maxProbeBackoff is long because every audit probes too.
	maxProbeBackoff = time.Hour
)

// liveness is whether the edge answers. An edge that does not gets one probe
// now and then, however many works it has.
type liveness struct {
	heardAt      time.Time
	answeredUpTo time.Time // when the newest answered request was sent
	answeredAt   time.Time

	missedRounds int
	missedAt     time.Time
	unsubscribed bool // the broker said that nobody listens

	probingSince time.Time // zero once the edge is heard
	probedAt     time.Time
	probeAt      time.Time

	linkCheck       linkCheck
	linkCheckWanted bool
}

func (l *liveness) silent() bool { return l.unsubscribed || l.missedRounds >= silentRounds }

// Link says whether the edge is online, as far as its answers show.
func (e *Edge) Link() rollout.Link {
	switch {
	case e.silent():
		return rollout.Offline
	case e.heardAt.IsZero():
		return rollout.Unheard
	}
	return rollout.Online
}

// probeSoon brings the next probe forward.
func (l *liveness) probeSoon() {
	if l.silent() {
		l.probeAt = earlier(l.probeAt, l.probedAt.Add(quiet))
	}
}

func (e *Edge) heard(now time.Time) {
	if e.silent() {
		// It may hold anything by now. If it is answering a probe's survey, wait for the rest of that.
		if now.Before(e.surveyedAt.Add(patience)) {
			e.surveyQuiet = now.Add(quiet)
		} else {
			e.unsurveyed, e.surveyWanted = true, true
		}
	}
	e.heardAt, e.missedRounds, e.unsubscribed, e.probingSince = now, 0, false, time.Time{}
}

func (e *Edge) missed(sentAt, now time.Time) {
	if e.silent() || e.heardAt.After(sentAt) || sentAt.Before(e.missedAt) {
		return
	}
	e.missedRounds++
	e.missedAt, e.probeAt = now, now
}

// published takes the broker's word on the last message: whether nobody was
// subscribed. That proves an edge offline. The opposite proves nothing.
func (e *Edge) published(unheard bool, now time.Time) {
	switch {
	case unheard && e.heardAt.Before(e.plannedAt): // it may have connected since
		if !e.unsubscribed {
			e.probedAt, e.probeAt = now, now.Add(e.jitter(patience))
		}
		e.unsubscribed, e.outbox, e.questions = true, nil, nil
		e.unsurveyed, e.surveyedAt = true, time.Time{}
		for _, s := range e.sorted() {
			e.cancelRequest(s)
			s.retryAt = time.Time{}
			e.review(s, now)
		}
	case !unheard && e.unsubscribed:
		e.unsubscribed, e.missedRounds = false, 0
	}
}

// probe looks for a silent edge. A restarted agent answers no question, since it
// holds nothing. Only a spec or a delete gets a word from it, so one goes along.
func (e *Edge) probe(now time.Time) {
	// The wait grows with the length of the silence, not with the number of probes, which a user's changes drive up.
	e.probingSince = earlier(e.probingSince, now)
	e.probedAt, e.probeAt = now, now.Add(e.jitter(min(max(now.Sub(e.probingSince), patience), maxProbeBackoff)))
	if !e.unsubscribed {
		if s := e.cheapestAction(now); s != nil {
			e.act(s, e.decide(s, now), now)
		}
		e.checkLink(now)
	}
	e.survey(now)
}

// cheapestAction prefers the slots tried least, so that one which can never be delivered does not hide the edge.
func (e *Edge) cheapestAction(now time.Time) (best *slot) {
	var bytes int
	for _, s := range e.sorted() {
		if step := e.decide(s, now).step; step != SendDelete && step != RecordDelete && (step != SendSpec || now.Before(s.settleAt)) {
			continue
		}
		if size := e.subject(s, now).Bytes(); best == nil || s.attempts < best.attempts || s.attempts == best.attempts && size < bytes {
			best, bytes = s, size
		}
	}
	return best
}
