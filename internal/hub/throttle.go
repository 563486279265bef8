package hub

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// MaxWrites is the most writes in flight. More only add latency at the hub.
	MaxWrites = 16
	// slowWrite is Kubernetes' own objective for a write's latency.
	slowWrite      = time.Second
	requestTimeout = 30 * time.Second
)

// throttle halves the number of concurrent writes when the hub pushes back,
// and wins one back for each round of healthy replies.
type throttle struct {
	slots *semaphore.Weighted // fair, so no queue starves another

	mu       sync.Mutex
	limit    int
	withheld int // slots not given back; it follows MaxWrites-limit
	healthy  int // replies since the limit last changed
	lastCut  time.Time
}

func newThrottle() *throttle {
	return &throttle{slots: semaphore.NewWeighted(MaxWrites), limit: MaxWrites}
}

func (t *throttle) current() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.limit
}

func (t *throttle) acquire(ctx context.Context) error { return t.slots.Acquire(ctx, 1) }

func (t *throttle) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	withheld := min(t.withheld+1, MaxWrites-t.limit)
	t.slots.Release(int64(t.withheld + 1 - withheld))
	t.withheld = withheld
}

func (t *throttle) observe(started time.Time, overloaded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case overloaded && started.After(t.lastCut): // requests that were already in flight tell nothing new
		t.limit, t.healthy, t.lastCut = max(t.limit/2, 1), 0, time.Now()
	case !overloaded && t.limit < MaxWrites:
		if t.healthy++; t.healthy >= t.limit {
			t.limit, t.healthy = t.limit+1, 0
		}
	}
}

// throttled sees each attempt, also the ones that client-go repeats after a 429.
type throttled struct {
	next     http.RoundTripper
	throttle *throttle
}

func (t throttled) RoundTrip(request *http.Request) (*http.Response, error) {
	started := time.Now()
	response, err := t.next.RoundTrip(request)
	if request.Method != http.MethodGet {
		refused := err == nil && response.StatusCode == http.StatusTooManyRequests
		t.throttle.observe(started, refused || time.Since(started) > slowWrite)
	}
	return response, err
}

// Strained reports whether the hub has pushed back lately. Work that can wait should.
func (c *Client) Strained() bool {
	c.throttle.mu.Lock()
	defer c.throttle.mu.Unlock()
	return time.Since(c.throttle.lastCut) < 2*slowWrite
}
