package delivery

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A reset is a copy of the spec at version 0 that goes ahead of it.
type reset int

const (
	noReset reset = iota
	// resetVersion makes the agent take a lower version: it ignores those, except for 0, after which it takes any.
	resetVersion
	// resetStatus also makes it forget the work's status, and keep the resources, as it does when another UID takes the name.
	resetStatus
	// resetAlone is resetStatus without the spec, for when the edge must first show that it has forgotten.
	resetAlone
)

// resetFor says what must go ahead of a spec. After a restore the edge may hold a later
// version, or call this one Applied for another spec, which must not pass for an orphan policy.
func (s *slot) resetFor(offer *work.Offer) reset {
	held := s.seen.uid == offer.UID
	switch {
	case s.seen.state(offer) == diverged && offer.Orphans():
		return resetAlone
	case offer.MustReapply() || !held && offer.Terminating() && offer.Orphans():
		return resetStatus
	case held && s.seen.version > offer.Version:
		return resetVersion
	default:
		return noReset
	}
}

// events renders the message. They must be published in order.
func (m Message) events(maxPacketSize int) ([]*wire.Event, error) {
	switch m.Type {
	case StatusRequest:
		return statusRequests(m.cluster, m.hashes, maxPacketSize), nil
	case Settled:
		return []*wire.Event{{Kind: wire.Works, Action: wire.SpecSettled, Cluster: m.cluster, ResourceID: m.token}}, nil
	case Delete, LinkCheck:
		return []*wire.Event{m.Offer.DeleteEvent()}, nil
	}
	var events []*wire.Event
	if m.reset != noReset {
		first, err := m.Offer.SpecEvent(wire.SpecUpdate, 0, "reset")
		if m.reset != resetVersion {
			first.ResourceID = string(wire.StandIn(m.Offer.UID))
		}
		if events = append(events, first); m.reset == resetAlone {
			return events, err
		}
	}
	spec, err := m.Offer.SpecEvent(m.action, m.Offer.Version, m.Offer.WireRevision())
	return append(events, spec), err
}

// statusRequests renders a status resync as events that each fit a packet. No
// hashes at all asks for every work that the edge holds.
func statusRequests(cluster string, hashes []wire.ResourceHash, maxPacketSize int) []*wire.Event {
	const (
		envelopeBytes = 1200
		entryBytes    = len(`{"resourceID":"","statusHash":""},`) + 2*64
		maxEntries    = 500 // the agent searches the list once for each of its works
	)
	lists := slices.Collect(slices.Chunk(hashes, max(min((maxPacketSize-envelopeBytes)/entryBytes, maxEntries), 1)))
	if len(lists) == 0 {
		lists = append(lists, nil)
	}
	events := make([]*wire.Event, len(lists))
	for i, list := range lists {
		payload, _ := json.Marshal(wire.StatusResync{Hashes: list}) // ids and hashes are checked to be plain text
		events[i] = &wire.Event{Kind: wire.Works, Action: wire.StatusResyncRequest, Cluster: cluster, Payload: payload}
	}
	return events
}
