package delivery

import (
	"slices"
	"time"
)

// Our agent deletes a resource only once we have said that it has every work that it should,
// since one that is still on its way may be about to take that resource over.

const (
	// oneApply is how far apart the changes of one kubectl apply may reach us.
	oneApply = 2 * time.Second
	// settleSpacing bounds the cost of looking whether the edge has caught up.
	settleSpacing = 100 * time.Millisecond
)

// A settling is the edge's last such question.
type settling struct {
	token   string
	askedAt time.Time
	lookAt  time.Time // zero once it is answered
	awaited []*slot   // what the edge lacked oneApply after it asked; nil until then
}

// SettleRequest takes the question. If the edge repeats one, its answer was lost.
func (e *Edge) SettleRequest(token string, now time.Time) {
	e.heard(now)
	if token != e.settling.token {
		e.settling = settling{token: token, askedAt: now, lookAt: now.Add(oneApply)}
	} else if e.settling.lookAt.IsZero() {
		e.settling.lookAt = now
	}
}

func (e *Edge) answerSettleRequest(now time.Time) {
	q := &e.settling
	if q.awaited == nil {
		q.awaited = append([]*slot{}, e.sorted()...)
	}
	if q.awaited = slices.DeleteFunc(q.awaited, func(s *slot) bool { return !s.onItsWay() }); len(q.awaited) > 0 {
		q.lookAt = now.Add(max(settleSpacing, now.Sub(q.askedAt)/20))
		return
	}
	q.lookAt = time.Time{}
	e.outbox = append(e.outbox, Message{Type: Settled, cluster: e.config.Cluster, token: q.token})
}

// onItsWay leaves out the works that wait for a user, or for the very delete that the edge is asking about.
func (s *slot) onItsWay() bool {
	want := s.want
	return want != nil && !want.Terminating() && want.Refusal == nil && want.Status.Refusal == nil &&
		s.abandoned == nil && !s.blocked() && !s.seen.shows(want)
}
