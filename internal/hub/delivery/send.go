package delivery

import (
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func (e *Edge) next(now time.Time) (Message, bool) {
	if len(e.outbox) == 0 {
		e.plan(now)
	}
	if len(e.outbox) == 0 {
		return Message{}, false
	}
	message := e.outbox[0]
	e.plannedAt = now
	if e.outbox = e.outbox[1:]; len(e.outbox) == 0 {
		e.outbox = nil
	}
	return message, true
}

// wakeAt returns when there may be something new to send, or zero for never.
func (e *Edge) wakeAt() time.Time {
	wake := e.sweepAt
	if e.silent() {
		return earlier(wake, e.probeAt)
	}
	if e.inventory != nil {
		wake = earlier(wake, e.inventoryAt)
	}
	return earlier(earlier(wake, e.recheckAt), e.settling.lookAt)
}

func (e *Edge) plan(now time.Time) {
	if e.inventory != nil && !now.Before(e.inventoryAt) {
		e.takeInventory(now)
	}
	if reached(e.sweepAt, now) {
		e.sweep(now)
	}
	if e.silent() {
		if reached(e.probeAt, now) {
			e.probe(now)
		}
		return
	}
	if reached(e.recheckAt, now) {
		e.recheck()
	}
	if reached(e.settling.lookAt, now) {
		e.answerSettleRequest(now)
	}
	// One action at a time, so that each is decided on the newest state.
	for len(e.ready) > 0 && len(e.outbox) == 0 && e.inFlight < window && !e.surveyWanted && e.inventory == nil {
		s := e.ready[0]
		e.ready, s.queued = e.ready[1:], false
		if e.slots[s.name] == s {
			e.advance(s, now)
		}
	}
	if len(e.outbox) == 0 && e.linkCheckWanted {
		e.checkLink(now)
	}
	if len(e.outbox) == 0 {
		e.flushQuestions(now)
	}
}

// advance takes the step that decide picks, unless it is too early. A slot that waits sets a timer.
func (e *Edge) advance(s *slot, now time.Time) {
	next := e.decide(s, now)
	if next.step == Rest {
		e.sweepBy(next.again)
		return
	}
	subject := e.subject(s, now)
	if (next.step == SendDelete || next.step == RecordDelete) && s.removal.uid != subject.UID {
		s.removal, s.attempts, s.retryAt = removal{subject.UID, planned}, 0, time.Time{} // whatever came before it has succeeded
	}
	switch {
	case next.step == Release:
		e.act(s, next, now)
	case next.step == Ask:
		if !s.request.open() && !e.unsurveyed { // otherwise the answer is on its way, or the survey will ask
			e.act(s, next, now)
		}
	case s.request.open() && (s.attempts > 0 || next.step == Watch): // a new change need not wait for the last one's answer
	case now.Before(s.retryAt):
		e.sweepBy(s.retryAt)
	case next.step == Watch:
		e.act(s, next, now)
	case e.unsurveyed:
		e.surveyWanted = true
		e.review(s, now)
	case s.seen.uid != subject.UID && now.Before(e.surveyQuiet):
		e.sweepBy(e.surveyQuiet) // the edge may yet name something else that has this name
	case next.step == SendSpec && now.Before(s.settleAt):
		e.sweepBy(s.settleAt)
	default:
		e.act(s, next, now)
	}
}

func (e *Edge) act(s *slot, next decision, now time.Time) {
	e.config.OnStep(s.name, next.step, next.reason)
	switch next.step {
	case Rest:
	case Ask:
		e.ask(s, now)
	case Watch:
		e.ask(s, now)
		e.linkCheckWanted = e.linkCheckWanted || s.blocked() && s.silences > 0
		e.backOff(s, now, patience)
	case Release:
		s.removal = removal{s.target().UID, released}
		e.review(s, now)
	case RecordDelete:
		e.backOff(s, now, patience)
		e.queue(s, Message{Type: record, Offer: s.target()}, next, now)
	case SendSpec, SendDelete:
		e.send(s, next, now)
	}
}

func (e *Edge) send(s *slot, next decision, now time.Time) {
	subject := e.subject(s, now)
	message, wait := Message{Type: Delete, Offer: subject}, patience
	if next.step == SendSpec {
		message = Message{Type: Spec, Offer: subject, action: e.specAction(s), reset: s.resetFor(subject)}
		wait += time.Duration(subject.Bytes()) * time.Second / slowLink
	}
	e.queue(s, message, next, now)

	// What the agent has seen before, or differs only in metadata, gets no status by itself.
	if message.reset == resetAlone {
		s.resetUID = subject.UID
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(wire.StandIn(subject.UID))})
	} else if s.attempts > 0 || next.step == SendSpec && s.seen.uid == subject.UID && s.seen.version == subject.Version {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(subject.UID)})
	}
	s.resyncing, s.seen.askedAt, s.provenAt = false, time.Time{}, now
	e.touch(s, now)
	e.startRequest(s, request{sentAt: now, patience: wait, action: true})
	e.backOff(s, now, wait)
}

func (e *Edge) specAction(s *slot) wire.Action {
	switch target := s.target(); {
	case s.resyncing && s.changedAt.Before(e.inventoryAt.Add(-quiet)):
		return wire.SpecResyncResponse
	case s.seen.uid != target.UID && len(target.Status.Conditions) == 0:
		return wire.SpecCreate
	default:
		return wire.SpecUpdate
	}
}
