package writes

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
)

const (
	// A write that stalls, or is slow to fail, is a strike. With this many in a row, its target is a suspect.
	suspectStrikes = 2
	// suspectWrites is the most writes to suspects in flight in one lane.
	suspectWrites = 4
	// Strikes are forgotten in the end, since a deleted object has no good write to clear them.
	maxStruck    = 100_000
	strikeMemory = time.Hour
)

// lanes keep leases and joins moving whatever happens to other writes.
type lanes struct{ leases, joins, bulk *lane }

func (l lanes) of(r kube.Resource) *lane {
	switch r {
	case kube.Leases:
		return l.leases
	case kube.Clusters, kube.Namespaces:
		return l.joins
	default:
		return l.bulk
	}
}

// A lane is a budget of concurrent writes. Objects whose writes hang cannot use it up:
// a write that stalls gives up its slot and its queue's worker, and suspects wait apart.
type lane struct {
	*throttle
	suspects *semaphore.Weighted
	strikes  *cache.LRUExpireCache // by target, verb included: a webhook may hang on a status and pass the finalizers
}

func newLane() *lane {
	return &lane{newThrottle(), semaphore.NewWeighted(suspectWrites), cache.NewLRUExpireCache(maxStruck)}
}

// A turn is a write's place in a lane.
type turn struct {
	lane      *lane
	target    kube.Target
	suspect   bool
	leave     func() // ends the turn
	stepAside func() // lets others go ahead while the write goes on
}

type turnKey struct{}

// enter waits for a turn. The write must use the returned context, and call leave when it is done.
func (l *lane) enter(ctx context.Context, to kube.Target) (_ context.Context, leave func(), err error) {
	t := &turn{lane: l, target: to, suspect: l.strikesOf(to) >= suspectStrikes}
	if t.suspect {
		queue.StepAside(ctx)
		t.leave, t.stepAside = func() { l.suspects.Release(1) }, func() {}
		err = l.suspects.Acquire(ctx, 1)
	} else {
		t.leave = sync.OnceFunc(l.release)
		t.stepAside = func() { t.leave(); queue.StepAside(ctx) }
		err = l.acquire(ctx)
	}
	return context.WithValue(ctx, turnKey{}, t), t.leave, err
}

func (l *lane) strikesOf(to kube.Target) int {
	value, _ := l.strikes.Get(to)
	strikes, _ := value.(int)
	return strikes
}

// timed tells a lane of each attempt at a write, also the ones that client-go repeats after a 429.
type timed struct {
	next       http.RoundTripper
	responsive func() bool // whether the hub is quick to answer something that no webhook sees
}

func (t timed) RoundTrip(request *http.Request) (*http.Response, error) {
	turn, isWrite := request.Context().Value(turnKey{}).(*turn)
	if !isWrite {
		return t.next.RoundTrip(request)
	}
	lane, started, noted := turn.lane, time.Now(), make(chan struct{})
	timer := time.AfterFunc(slowWrite, func() {
		lane.stalled.Add(1)
		if !turn.suspect && !t.responsive() {
			lane.slowed(started)
		}
		turn.stepAside()
		close(noted)
	})
	response, err := t.next.RoundTrip(request)
	stalled := !timer.Stop()
	if stalled {
		<-noted
		lane.stalled.Add(-1)
	}

	failed := err != nil || response.StatusCode >= http.StatusBadRequest && response.StatusCode != http.StatusConflict
	switch {
	// A webhook can deny with any code, but the API server's own 429 says when to come back.
	case err == nil && response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != "":
		lane.pushedBack(started)
	case stalled || failed && time.Since(started) > quickWrite:
		lane.strikes.Add(turn.target, lane.strikesOf(turn.target)+1, strikeMemory)
		if !failed && !turn.suspect {
			lane.slowed(started)
		}
	case !failed:
		lane.strikes.Remove(turn.target)
		lane.answered(started)
	}
	return response, err
}
