package delivery

import (
	"strconv"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A Tally counts an edge's works by state.
type Tally struct {
	Live             map[work.Progress]int
	Deleting, Strays int
	// Abandoned has the deletion time of each work that left the hub and is still on the edge.
	Abandoned []time.Time
}

// Count adds the edge's works to tally.
func (e *Edge) Count(tally *Tally) {
	for _, s := range e.slots {
		if s.abandoned != nil {
			tally.Abandoned = append(tally.Abandoned, s.abandoned.DeletionTimestamp.Time)
		}
		switch want := s.want; {
		case s.isStray():
			tally.Strays++
		case want == nil:
		case want.Terminating():
			tally.Deleting++
		default:
			tally.Live[work.ProgressOf(want.Status.AllConditions(), want.Version)]++
		}
	}
}

// ListBytes returns the size of the list of all its works that the stock agent sends when it reconnects.
func (e *Edge) ListBytes() (works, bytes int) {
	for _, s := range e.slots {
		uid, version := s.seen.uid, s.seen.version
		if s.want != nil && s.want.Sendable() {
			uid, version = s.want.UID, s.want.Version
		}
		if uid != "" {
			works++
			bytes += len(`{"resourceID":"","resourceVersion":},`) + len(uid) + len(strconv.FormatInt(version, 10))
		}
	}
	return works, bytes
}

// Len returns the number of names that the edge tracks.
func (e *Edge) Len() int { return len(e.slots) }
