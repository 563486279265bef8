// Package lease decides what heartbeats, wills and silence say about an edge, and when its Lease is renewed.
package lease

import (
	"hash/maphash"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Presence is what this process has seen of an edge.
type Presence struct {
	Listening time.Time // since when we could have heard it without a break; zero while we cannot
	Heard     time.Time // its last heartbeat
	Left      bool      // the connection that sent that heartbeat has ended
	Asks      int       // questions that the broker has taken since Heard and Listening
	Asked     time.Time // the last of them

	connection uint64 // the one that sent the last heartbeat
}

// HandleHeartbeat returns the presence of an edge that has just spoken.
// If it did not count as connected until now, it has returned, and is to be judged again.
func HandleHeartbeat(r handlers.Request, p Presence) (_ Presence, returned bool, _ error) {
	if err := r.Admit(); err != nil {
		return p, false, err
	}
	returned = p.Left || p.Asks > 0 || !p.Heard.After(p.Listening)
	return Presence{Listening: p.Listening, Heard: r.Now, connection: connectionOf(r.Event)}, returned, nil
}

// HandleWill returns the presence of an edge one of whose connections has ended. The broker may
// notice that long after the edge has made its next one, so only the connection last heard counts.
func HandleWill(r handlers.Request, p Presence) (Presence, error) {
	if err := r.Admit(); err != nil {
		return p, err
	}
	p.Left = p.Left || p.Heard.IsZero() || p.connection == connectionOf(r.Event)
	return p, nil
}

// AfterOutage returns what is still known once the bridge has stopped listening, or has begun again.
func (p Presence) AfterOutage() Presence { return Presence{Heard: p.Heard, connection: p.connection} }

var connectionSeed = maphash.MakeSeed()

// connectionOf hashes the event's source, which names one MQTT connection and is as long as the edge likes.
func connectionOf(event *wire.Event) uint64 { return maphash.String(connectionSeed, event.Source) }
