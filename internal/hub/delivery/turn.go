package delivery

import (
	"sync"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// IO is what an edge needs from outside to send a message.
type IO struct {
	// Lock guards the Edge. It is never held across the functions below.
	Lock          sync.Locker
	Now           func() time.Time
	MaxPacketSize int
	// ReadHub brings the cache up to date for a message: its reference and template, and
	// if it Undoes something, its cluster and the ManifestWork of its name too.
	ReadHub func(Message) error
	// Publish returns true if the broker says that nobody subscribes.
	Publish func(Message, *wire.Event) (unheard bool, err error)
}

// SendNext sends the next message, if one is due. Only one call may run at a time, so that
// messages stay in order. One that fails counts as lost, and is repeated like any other.
// If none is due, the caller comes back at wakeAt unless that is zero, and after any other call.
func (e *Edge) SendNext(io IO) (due bool, wakeAt time.Time, err error) {
	locked := func(do func()) {
		io.Lock.Lock()
		defer io.Lock.Unlock()
		do()
	}
	var message Message
	if locked(func() { message, due = e.next(io.Now()); wakeAt = e.wakeAt() }); !due {
		return false, wakeAt, nil
	}
	if message.readHub {
		var confirmed bool
		err := io.ReadHub(message)
		if locked(func() { confirmed = e.confirm(message, err, io.Now()) }); !confirmed {
			return true, wakeAt, err
		}
	}
	events, err := message.events(io.MaxPacketSize)
	unheard := false
	for i := 0; i < len(events) && !unheard && err == nil; i++ {
		unheard, err = io.Publish(message, events[i])
	}
	if err == nil {
		locked(func() { e.published(unheard, io.Now()) })
	}
	return true, wakeAt, err
}
