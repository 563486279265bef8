package writes

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// PerLane is the most writes in flight in one lane, not counting stalled ones. More only add latency at the hub.
	PerLane = 16
	// slowWrite is Kubernetes' own objective for a write's latency. Past it, a write has stalled.
	slowWrite = time.Second
	// quickWrite is a latency that an overloaded hub does not reach.
	quickWrite = slowWrite / 4
)

// throttle halves the number of concurrent writes when the hub pushes back,
// and wins one back for each round of healthy replies.
//
// Slow writes may mean a slow hub, or a webhook that hangs on some objects.
// So a quick write that overtakes a stalled one undoes the cuts that slowness made.
type throttle struct {
	slots   *semaphore.Weighted // fair, so no queue starves another
	stalled atomic.Int32        // writes in flight for longer than slowWrite

	mu        sync.Mutex
	limit     int
	uncut     int // what limit would be without the cuts for slowness
	withheld  int // slots not given back; it follows PerLane-limit
	healthy   int // replies since the limit last changed
	lastCut   time.Time
	lastQuick time.Time
}

func newThrottle() *throttle {
	return &throttle{slots: semaphore.NewWeighted(PerLane), limit: PerLane, uncut: PerLane}
}

func (t *throttle) current() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.limit
}

func (t *throttle) strained() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.lastCut) < 2*slowWrite
}

func (t *throttle) acquire(ctx context.Context) error { return t.slots.Acquire(ctx, 1) }

func (t *throttle) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	withheld := min(t.withheld+1, PerLane-t.limit)
	t.slots.Release(int64(t.withheld + 1 - withheld))
	t.withheld = withheld
}

// pushedBack takes a 429.
func (t *throttle) pushedBack(started time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cut(started)
	t.uncut = t.limit
}

// slowed takes a sign that the hub is slow. A quick write in the meantime outweighs it.
func (t *throttle) slowed(started time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastQuick.Before(started.Add(quickWrite)) {
		t.cut(started)
	}
}

func (t *throttle) cut(started time.Time) {
	if !started.Before(t.lastCut) { // requests that were already in flight tell nothing new
		t.limit, t.healthy, t.lastCut = max(t.limit/2, 1), 0, time.Now()
	}
}

// answered takes a reply that came in time.
func (t *throttle) answered(started time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(started) < quickWrite {
		if t.lastQuick = time.Now(); t.stalled.Load() > 0 {
			t.limit = t.uncut
		}
	}
	if t.limit < PerLane {
		if t.healthy++; t.healthy >= t.limit {
			t.limit, t.uncut, t.healthy = t.limit+1, max(t.uncut, t.limit+1), 0
		}
	}
}
