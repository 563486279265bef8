package works

import (
	"sync"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
)

// While other writes wait, a status that is likely to be replaced is held back
// until it has stood for hold, but no work's status waits longer than maxHold.
// That is one which is partial, has itself replaced one, or comes in a burst from its cluster.
// A lull in all statuses ends every hold.
const (
	hold    = 300 * time.Millisecond
	maxHold = 3 * time.Second
	lull    = 50 * time.Millisecond
)

// held is the keys whose statuses are held back.
type held struct {
	mu       sync.Mutex
	keys     map[queue.Key]bool
	flowing  bool // a status has come since the last lull
	nextLull *time.Timer
}

func newHeld(release func(queue.Key)) *held {
	h := &held{}
	h.nextLull = time.AfterFunc(lull, func() {
		h.mu.Lock()
		keys := h.keys
		h.keys, h.flowing = nil, false
		h.mu.Unlock()
		for key := range keys {
			release(key)
		}
	})
	return h
}

// heard notes that a status has come.
func (h *held) heard() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flowing = true
	h.nextLull.Reset(lull)
}

// add keeps key for the next lull. During one it returns false.
func (h *held) add(key queue.Key) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.flowing {
		if h.keys == nil {
			h.keys = map[queue.Key]bool{}
		}
		h.keys[key] = true
	}
	return h.flowing
}

// remove forgets a key whose hold has ended otherwise.
func (h *held) remove(key queue.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.keys, key)
}

// holdBack reports whether a status must wait, and if so queues its key for later.
func (s *Service) holdBack(key queue.Key, status *pendingStatus) bool {
	if delay := s.holdFor(key, status); delay > 0 && s.held.add(key) {
		s.writes.AddAfter(key, delay)
		return true
	}
	s.held.remove(key)
	return false
}

func (s *Service) holdFor(key queue.Key, status *pendingStatus) time.Duration {
	if status == nil || s.pending.Len() <= 1 && s.writes.Backlog() <= 1 || s.draining.Load() {
		return 0
	}
	if replaced := status.waitsSince.Before(status.receivedAt); !status.Partial && !replaced && !s.pending.Crowded(key) {
		return 0
	}
	return min(time.Until(status.receivedAt.Add(hold)), time.Until(status.waitsSince.Add(maxHold)))
}
