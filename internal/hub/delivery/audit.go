package delivery

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Audit checks that the edge still holds what it has shown, and that the hub has its statuses.
//
// A full audit is a survey: the edge sends the status of everything it holds,
// which finds strays too. Otherwise it gets the hub's hashes and answers only
// where they differ. A restarted agent would be just as silent, so one hash is
// left empty: that of the work proven longest ago, which any restart has lost.
// A delayed status misleads our clock, and a restart may set the edge's back, so each picks one.
func (e *Edge) Audit(full bool, now time.Time) {
	if e.silent() {
		e.probeAt = earlier(e.probeAt, now)
		return
	}
	delivered := slices.DeleteFunc(e.sorted(), func(s *slot) bool { return s.want == nil || !s.shows(s.want) || !s.flight.sentAt.IsZero() })
	if full || e.blind || e.restarted || len(delivered) == 0 {
		e.surveyWanted, e.restarted = true, false
		return
	}
	byTheirClock := func(a, b *slot) int { return cmp.Compare(a.sequence, b.sequence) }
	byOurs := func(a, b *slot) int { return cmp.Or(a.provenAt.Compare(b.provenAt), byTheirClock(a, b)) }
	canaries := []*slot{slices.MinFunc(delivered, byOurs), slices.MinFunc(delivered, byTheirClock)}
	for _, s := range delivered {
		if slices.Contains(canaries, s) {
			e.ask(s, now)
		} else {
			e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(s.want.UID), Hash: s.want.Status.Hash})
		}
	}
}

// survey asks for every work that the edge holds, and expects an answer for each that it should.
func (e *Edge) survey(now time.Time) {
	if e.blind || e.silent() {
		e.surveyQuiet = now.Add(quiet)
	}
	e.blind, e.surveyWanted, e.surveyedAt, e.questions = false, false, now, nil
	e.outbox = append(e.outbox, Message{Type: StatusRequest, cluster: e.config.Cluster})
	for _, s := range e.slots {
		if s.doubt || s.held.uid != "" || s.next() == ask {
			e.takeOff(s, flight{sentAt: now, patience: patience})
		}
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
	if s.want != nil && s.held.uid == s.want.UID {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(s.held.uid), Hash: s.held.hash})
	}
}

// sorted returns the slots in a fixed order, so that a run can be repeated from its seed.
func (e *Edge) sorted() []*slot {
	return slices.SortedFunc(maps.Values(e.slots), func(a, b *slot) int { return strings.Compare(a.name, b.name) })
}
