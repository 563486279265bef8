package hub

import (
	"testing"
	"testing/synctest"
	"time"
)

// round makes as many writes at once as the throttle lets through, and returns how many that was.
func (t *throttle) round(overloaded bool) (writes int) {
	time.Sleep(time.Millisecond)
	started := time.Now()
	for t.slots.TryAcquire(1) {
		writes++
	}
	time.Sleep(time.Millisecond)
	for range writes {
		t.observe(started, overloaded)
		t.release()
	}
	return writes
}

func TestWritesHalveWhileTheHubPushesBackAndThenRecover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := newThrottle()
		for _, want := range []int{16, 8, 4, 2, 1, 1} {
			if got := throttle.round(true); got != want {
				t.Fatalf("%d writes went to an overloaded hub, want %d", got, want)
			}
		}
		for i := range 2 * MaxWrites {
			if got, want := throttle.round(false), min(i+1, MaxWrites); got != want {
				t.Fatalf("%d writes went to a recovering hub, want %d", got, want)
			}
		}
	})
}
