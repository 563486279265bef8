package writes

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

// A scriptedHub says how long the write to a name takes, and how it ends.
type scriptedHub func(name string) (time.Duration, int)

func (h scriptedHub) RoundTrip(request *http.Request) (*http.Response, error) {
	latency, code := h(request.URL.Path)
	select {
	case <-time.After(latency):
	case <-request.Context().Done():
	}
	return &http.Response{StatusCode: code, Header: http.Header{"Retry-After": {"1"}}, Body: http.NoBody}, nil
}

// A rig is a queue whose workers each make one write through a lane, on a simulated clock.
type rig struct {
	*lane
	queue          *queue.Queue[queue.Key]
	inFlight, done atomic.Int32
}

func startRig(t *testing.T, hub scriptedHub) *rig {
	r := &rig{lane: newLane(), queue: queue.NewMeasured[queue.Key]("test", metrics.New(prometheus.NewRegistry()), slog.New(slog.DiscardHandler))}
	responsive := func() bool { latency, _ := hub("readyz"); return latency < quickWrite }
	go r.queue.Run(t.Context(), PerLane, func(ctx context.Context, key queue.Key) error {
		ctx, leave, err := r.enter(ctx, kube.Target{Namespace: key.Cluster, Name: key.Name})
		if err != nil {
			return err
		}
		defer leave()
		r.inFlight.Add(1)
		defer r.inFlight.Add(-1)
		request, _ := http.NewRequestWithContext(ctx, http.MethodPut, key.Name, nil)
		response, _ := timed{hub, responsive}.RoundTrip(request)
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("code %d", response.StatusCode)
		}
		r.done.Add(1)
		return nil
	})
	return r
}

func (r *rig) add(prefix string, count, clusters int) {
	for i := range count {
		r.queue.Add(queue.Key{Cluster: fmt.Sprint(i % clusters), Name: fmt.Sprint(prefix, i)})
	}
}

func TestObjectsThatHangTakeNeitherWorkersNorBudget(t *testing.T) {
	for _, outcome := range []int{http.StatusInternalServerError, http.StatusOK} { // a webhook fails closed or open
		synctest.Test(t, func(t *testing.T) {
			r := startRig(t, func(name string) (time.Duration, int) {
				if strings.HasPrefix(name, "bad") {
					return 10 * time.Second, outcome
				}
				return 10 * time.Millisecond, http.StatusOK
			})
			// The first round meets the bad objects as strangers, and the last as suspects.
			for round, allowed := range []time.Duration{2200 * time.Millisecond, 2200 * time.Millisecond, 150 * time.Millisecond} {
				r.add("bad", 32, 8)
				time.Sleep(time.Millisecond)
				before := r.done.Load()
				r.add("good", 160, 8)
				time.Sleep(allowed)
				if done := r.done.Load() - before; done < 160 || r.current() != PerLane || r.queue.Backlog() != 0 {
					t.Errorf("round %d: %d writes are done, %d wait, and the limit is %d", round, done, r.queue.Backlog(), r.current())
				}
				time.Sleep(15 * time.Second)
			}
			if got := r.inFlight.Load(); got > suspectWrites {
				t.Errorf("%d writes to suspects are in flight", got)
			}
		})
	}
}

func TestWritesBackOffFromAnOverloadedHubAndThenRecover(t *testing.T) {
	for name, overload := range map[string]struct {
		latency    time.Duration
		code       int
		writesOnly bool
	}{
		"429":                  {10 * time.Millisecond, http.StatusTooManyRequests, true},
		"slow writes":          {2 * time.Second, http.StatusOK, true},
		"everything times out": {2 * time.Second, http.StatusGatewayTimeout, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			recovery := time.Now().Add(20 * time.Second)
			r := startRig(t, func(name string) (time.Duration, int) {
				if time.Now().Before(recovery) && (!overload.writesOnly || name != "readyz") {
					return overload.latency, overload.code
				}
				return 10 * time.Millisecond, http.StatusOK
			})
			r.add("work", 1000, 50)
			time.Sleep(15 * time.Second)
			if r.current() != 1 || r.inFlight.Load() > 2+suspectWrites || !r.strained() {
				t.Errorf("%s: the limit is %d, and %d writes are in flight", name, r.current(), r.inFlight.Load())
			}
			time.Sleep(time.Minute)
			if r.current() != PerLane || r.done.Load() != 1000 || r.queue.Load() != 0 {
				t.Errorf("%s: afterwards the limit is %d, and %d writes are done", name, r.current(), r.done.Load())
			}
		})
	}
}

func TestWritesHalveForEachRoundOf429sAndWinOneBackForEachHealthyRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := newThrottle()
		round := func(observe func(time.Time)) (writes int) {
			started := time.Now()
			for throttle.slots.TryAcquire(1) {
				writes++
			}
			time.Sleep(time.Millisecond)
			for range writes {
				observe(started)
				throttle.release()
			}
			return writes
		}
		for _, want := range []int{16, 8, 4, 2, 1, 1} {
			if got := round(throttle.pushedBack); got != want {
				t.Fatalf("%d writes went to an overloaded hub, want %d", got, want)
			}
		}
		for i := range 2 * PerLane {
			if got, want := round(throttle.answered), min(i+1, PerLane); got != want {
				t.Fatalf("%d writes went to a recovering hub, want %d", got, want)
			}
		}
	})
}
