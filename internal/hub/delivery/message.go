package delivery

import (
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A MessageType is a kind of message. Its text is a metric label.
type MessageType string

// The types.
const (
	Spec          MessageType = "spec"
	Delete        MessageType = "delete"
	StatusRequest MessageType = "status_request"
	LinkCheck     MessageType = "link_check"
	Settled       MessageType = "settled"
	// record is for the hub, and is never published.
	record MessageType = "record"
)

// A Message is something to tell an edge.
type Message struct {
	Type   MessageType
	Offer  *work.Offer // nil for a StatusRequest and for Settled
	Reason Reason
	// Undoes says that it replaces something unexpected, so all that may own its name must be read from the hub.
	Undoes bool

	readHub bool
	action  wire.Action
	reset   reset
	cluster string
	token   string
	hashes  []wire.ResourceHash
}

func (e *Edge) queue(s *slot, m Message, next decision, now time.Time) {
	m.Reason, m.readHub = next.reason, next.readHub
	m.Undoes = s.contradicted || s.isStray() || s.seen.state(m.Offer).contradictsCache()
	if m.readHub || e.commit(s, m, now) {
		e.outbox = append(e.outbox, m)
	}
}

// confirm reports whether a message is to be published, now that we have
// tried to read the hub. If not, it is planned again after its backoff.
func (e *Edge) confirm(m Message, readErr error, now time.Time) bool {
	s := e.slots[m.Offer.Name]
	if s == nil {
		return false
	}
	if readErr != nil || !e.stillWanted(s, m, now) {
		e.cancelRequest(s)
		e.review(s, now)
		return false
	}
	s.markVerified(m.Offer)
	return e.commit(s, m, now)
}

func (e *Edge) stillWanted(s *slot, m Message, now time.Time) bool {
	if s.isStray() {
		return m.Type == Delete && s.stray.uid == m.Offer.UID && (e.pruned(s) || e.config.StrayGrace > 0)
	}
	if differs(s.target(), m.Offer) || m.Type == Spec && s.blocked() {
		return false
	}
	switch reread := e.offerOf(m.Offer.Work); {
	case !s.unverified() || !differs(m.Offer, reread):
		return true
	case s.abandoned == nil:
		return false // HubChanged is about to bring the change
	case reread.Orphans() && reread.Sendable():
		e.abandon(s, reread, now) // a reference that has left the hub hears of no template edit, and must not miss this one
		s.markVerified(s.abandoned)
		return false
	default:
		return true
	}
}

// commit notes that a message can no longer be withdrawn, and reports whether it is one for the edge.
func (e *Edge) commit(s *slot, m Message, now time.Time) bool {
	switch m.Type {
	case Delete:
		s.removal, s.settleAt = removal{m.Offer.UID, sent}, now.Add(settle)
	case record:
		s.removal, s.attempts, s.retryAt = removal{m.Offer.UID, recording}, 0, time.Time{}
		e.review(s, now)
	}
	return m.Type != record
}
