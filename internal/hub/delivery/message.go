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
)

// A Message is something to tell an edge.
type Message struct {
	Type  MessageType
	Offer *work.Offer // nil for a StatusRequest
	// Verify marks a message that would do harm if our cache were stale. The caller
	// reads the work and its template from the hub, and then calls Verified or Withdraw.
	Verify bool
	// Undoes says that it replaces something unexpected, so all else that may own the name must be read too.
	Undoes bool
	// Stray says that it deletes a work which the hub does not have.
	Stray bool

	action  wire.Action
	reset   work.Reset
	cluster string
	hashes  []wire.ResourceHash
}

// Events renders the message. They must be published in order.
func (m Message) Events(maxPacketSize int) ([]*wire.Event, error) {
	switch m.Type {
	case StatusRequest:
		return work.StatusRequests(m.cluster, m.hashes, maxPacketSize), nil
	case Delete:
		return []*wire.Event{m.Offer.DeleteEvent()}, nil
	default:
		return m.Offer.SpecEvents(m.action, m.reset)
	}
}

// Verified reports whether a spec or a delete is still what the hub asks for, and withdraws it if not.
// reread is the message's work as it would be offered now.
func (e *Edge) Verified(m Message, reread *work.Offer, now time.Time) bool {
	s := e.slots[m.Offer.Name]
	if s == nil {
		return false
	}
	var wanted bool
	switch {
	case s.stray():
		wanted = m.Type == Delete && s.leftover == m.Offer.UID && (e.isPruned(s) || e.config.StrayGrace > 0)
	case differs(s.target(), m.Offer):
	case !s.unverified() || !differs(m.Offer, reread):
		wanted = true
	case s.doomed == nil: // Want is about to bring the change
	case reread.Orphans() && reread.Sendable():
		e.doom(s, reread, now) // a reference that has left the hub hears of no template edit, and must not miss this one
		s.vouch(s.doomed)
	default:
		wanted = true
	}
	if !wanted {
		e.Withdraw(m, now)
		return false
	}
	s.vouch(m.Offer)
	s.commit(m, now)
	return true
}

// Withdraw takes back a message that could not be verified. It is planned again after its backoff.
func (e *Edge) Withdraw(m Message, now time.Time) {
	if s := e.slots[m.Offer.Name]; s != nil {
		e.abandonFlight(s)
		e.review(s, now)
	}
}
