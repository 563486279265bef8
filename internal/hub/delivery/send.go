package delivery

import (
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Next returns the next message to publish. The caller publishes them one at a
// time, in order, and reports back with Published. One that fails counts as lost.
// If there is none, the caller comes back at WakeAt, or after any other call.
func (e *Edge) Next(now time.Time) (Message, bool) {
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

// WakeAt returns when Next may have something new to send, or zero for never.
func (e *Edge) WakeAt() time.Time {
	wake := e.sweepAt
	if e.silent() {
		return earlier(wake, e.probeAt)
	}
	if e.inventory != nil {
		wake = earlier(wake, e.inventoryAt)
	}
	return earlier(wake, e.recheckAt)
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
	// One action at a time, so that each is decided on the newest state.
	for len(e.ready) > 0 && len(e.outbox) == 0 && e.inFlight < window && !e.surveyWanted && e.inventory == nil {
		s := e.ready[0]
		e.ready, s.queued = e.ready[1:], false
		if e.slots[s.name] == s {
			e.advance(s, now)
		}
	}
	if len(e.outbox) > 0 {
		return
	}
	if e.surveyWanted {
		e.survey(now)
	} else if len(e.questions) > 0 {
		e.outbox = append(e.outbox, Message{Type: StatusRequest, cluster: e.config.Cluster, hashes: e.questions})
		e.questions = nil
	}
}

// advance takes a slot's next step, unless it has to wait. A slot that waits sets a timer.
func (e *Edge) advance(s *slot, now time.Time) {
	step, target := e.decide(s, now)
	if step == sendDelete && s.deleteTried != target.UID {
		s.attempts, s.due = 0, time.Time{} // whatever came before it has succeeded
	}
	flying := !s.flight.sentAt.IsZero()
	switch {
	case step == rest:
	case step == release:
		s.gone = target.UID
		e.review(s, now)
	case step == ask:
		if !flying && !e.blind { // otherwise the answer is on its way, or the survey will ask
			e.ask(s, now)
		}
	case flying && (s.attempts > 0 || step == watch): // a new change need not wait for the last one's answer
	case now.Before(s.due):
		e.sweepBy(s.due)
	case step == watch:
		e.ask(s, now)
		e.backOff(s, now, patience)
	case e.blind:
		e.surveyWanted = true
		e.review(s, now)
	case s.held.uid != target.UID && now.Before(e.surveyQuiet):
		e.sweepBy(e.surveyQuiet) // the edge may yet name something else that has this name
	case step != sendDelete && now.Before(s.settleAt):
		e.sweepBy(s.settleAt)
	default:
		e.act(s, step, target, now)
	}
}

func (e *Edge) act(s *slot, step step, target *work.Offer, now time.Time) {
	message := Message{Type: Spec, Offer: target, Verify: s.mustVerify(), Undoes: s.surprised || s.stray(), Stray: s.stray(), action: wire.SpecUpdate}
	wait := patience
	if step == sendDelete {
		message.Type = Delete
		s.deleteTried = target.UID
	} else {
		wait += time.Duration(target.Bytes()) * time.Second / slowLink
		if s.resyncing && s.changedAt.Before(e.inventoryAt.Add(-quiet)) {
			message.action = wire.SpecResyncResponse
		} else if s.held.uid != target.UID && len(target.Status.Conditions) == 0 {
			message.action = wire.SpecCreate
		}
		message.reset = s.resetFor(target)
	}
	e.outbox = append(e.outbox, message)
	if !message.Verify {
		s.commit(message, now)
	}

	// What the agent has seen before, or differs only in metadata, gets no status by itself.
	if message.reset == work.ResetAlone {
		s.resetAlone = target.UID
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(work.StandIn(target.UID))})
	} else if s.attempts > 0 || step == sendSpec && s.held.uid == target.UID && s.held.version == target.Version {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(target.UID)})
	}
	s.resyncing, s.held.askedAt, s.provenAt = false, time.Time{}, now
	e.touch(s, now)
	e.takeOff(s, flight{sentAt: now, patience: wait, action: true})
	e.backOff(s, now, wait)
}

// commit notes that a message is going out, and can no longer be withdrawn.
func (s *slot) commit(m Message, now time.Time) {
	if m.Type == Delete {
		s.deleteSent, s.settleAt = m.Offer.UID, now.Add(settle)
	}
}

// ask requests the status of whatever the edge may hold under the slot's name.
func (e *Edge) ask(s *slot, now time.Time) {
	if s.held.uid != "" {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(s.held.uid)})
	}
	if target := s.target(); target != nil && target.UID != s.held.uid {
		e.questions = append(e.questions, wire.ResourceHash{ResourceID: string(target.UID)})
	}
	e.takeOff(s, flight{sentAt: now, patience: patience})
}

func (e *Edge) backOff(s *slot, now time.Time, first time.Duration) {
	s.due = now.Add(e.jitter(min(first<<min(s.attempts, 10), maxBackoff)))
	s.attempts++
}
