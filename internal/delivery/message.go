package delivery

import (
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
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
	Offer *handlers.Offer // nil for a StatusRequest
	// Verify marks a message that would undo what the edge holds. It would do harm if
	// our cache were stale, so the caller reads the hub first, and then asks StillWanted.
	Verify bool

	action  wire.Action
	reset   handlers.Reset
	cluster string
	hashes  []wire.ResourceHash
}

// Events renders the message. They must be published in order.
func (m Message) Events(maxPacketSize int) ([]*wire.Event, error) {
	switch m.Type {
	case StatusRequest:
		return handlers.StatusRequests(m.cluster, m.hashes, maxPacketSize), nil
	case Delete:
		return []*wire.Event{m.Offer.DeleteEvent()}, nil
	default:
		return m.Offer.SpecEvents(m.action, m.reset)
	}
}

// StillWanted reports whether a spec or a delete is still what the hub asks for.
func (e *Edge) StillWanted(m Message) bool {
	s := e.slots[m.Offer.Name]
	switch {
	case s == nil:
		return false
	case s.stray():
		return m.Type == Delete && s.held.uid == m.Offer.UID
	default:
		return !differs(s.target(), m.Offer)
	}
}
