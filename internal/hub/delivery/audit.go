package delivery

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// surveyEvery is the number of audit intervals between full audits.
const surveyEvery = 12

// audit is what we are about to ask the edge. A survey asks for the status of everything that it holds.
type audit struct {
	questions []wire.ResourceHash // batched into one status request
	touched   map[string]bool     // names to recheck
	recheckAt time.Time

	unsurveyed   bool // the edge may hold works that we cannot name
	surveyWanted bool
	surveyedAt   time.Time
	surveyQuiet  time.Time // until then, replies to a survey may still name them
	fullAuditAt  time.Time // the last audit that was a survey; zero makes the next one a survey
}

// Audit checks that the edge still holds what it has shown, and that the hub has its statuses.
//
// A full audit is a survey, which finds strays too. Otherwise the edge gets the hub's hashes and
// answers only where they differ. A restarted agent would be just as silent, so one hash is
// left empty: that of the work proven longest ago, which any restart has lost.
// A delayed status misleads our clock, and a restart may set the edge's back, so each picks one.
func (e *Edge) Audit(now time.Time) {
	if e.silent() {
		e.probeAt = earlier(e.probeAt, now)
		return
	}
	delivered := slices.DeleteFunc(e.sorted(), func(s *slot) bool { return s.want == nil || !s.seen.shows(s.want) || s.request.open() })
	if now.Sub(e.fullAuditAt) >= surveyEvery*e.config.AuditInterval || e.unsurveyed || len(delivered) == 0 {
		e.surveyWanted, e.fullAuditAt = true, now
		return
	}
	byTheirClock := func(a, b *slot) int { return cmp.Compare(a.sequence, b.sequence) }
	byOurs := func(a, b *slot) int { return cmp.Or(a.provenAt.Compare(b.provenAt), byTheirClock(a, b)) }
	oldest := []*slot{slices.MinFunc(delivered, byOurs), slices.MinFunc(delivered, byTheirClock)}
	for _, s := range delivered {
		if slices.Contains(oldest, s) {
			e.ask(s, now)
		} else {
			e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(s.want.UID), Hash: s.want.Status.Hash})
		}
	}
}

// survey asks for every work that the edge holds, and expects an answer for each that it should.
func (e *Edge) survey(now time.Time) {
	if e.unsurveyed || e.silent() {
		e.surveyQuiet = now.Add(quiet)
	}
	e.unsurveyed, e.surveyWanted, e.surveyedAt, e.questions = false, false, now, nil
	e.outbox = append(e.outbox, Message{Type: StatusRequest, cluster: e.config.Cluster})
	for _, s := range e.slots {
		if s.seen.holdsSomething() || e.decide(s, now).step == Ask {
			e.startRequest(s, request{sentAt: now, patience: patience})
		}
	}
}

// ask requests the status of whatever the edge may hold under the slot's name.
func (e *Edge) ask(s *slot, now time.Time) {
	if s.seen.uid != "" {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(s.seen.uid)})
	} else if s.seen.holdsSomething() {
		e.surveyWanted = true // we know of it only from the hub's condition
	}
	if target := s.target(); target != nil && target.UID != s.seen.uid {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(target.UID)})
	}
	e.startRequest(s, request{sentAt: now, patience: patience})
}

func (e *Edge) flushQuestions(now time.Time) {
	if e.surveyWanted {
		e.survey(now)
	} else if len(e.questions) > 0 {
		e.outbox = append(e.outbox, Message{Type: StatusRequest, cluster: e.config.Cluster, hashes: e.questions})
		e.questions = nil
	}
}

// touch plans a recheck. Statuses come in runs, and a broker under load drops the last as readily as the first.
func (e *Edge) touch(s *slot, now time.Time) {
	if e.touched == nil {
		e.touched, e.recheckAt = map[string]bool{}, now.Add(e.jitter(recheckAfter))
	}
	e.touched[s.name] = true
}

func (e *Edge) recheck() {
	for _, name := range slices.Sorted(maps.Keys(e.touched)) {
		if s := e.slots[name]; s != nil {
			e.compare(s)
		}
	}
	e.touched, e.recheckAt = nil, time.Time{}
}

// compare asks for a work's status only if it differs from the last that we passed on.
func (e *Edge) compare(s *slot) {
	if s.want != nil && s.seen.uid == s.want.UID {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(s.seen.uid), Hash: s.seen.hash})
	}
}

// sorted returns the slots in a fixed order, so that a run can be repeated from its seed.
func (e *Edge) sorted() []*slot {
	return slices.SortedFunc(maps.Values(e.slots), func(a, b *slot) int { return strings.Compare(a.name, b.name) })
}
