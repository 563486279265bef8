package queue_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"pgregory.net/rapid"

	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

func at(cluster, name string) queue.Key { return queue.Key{Cluster: cluster, Name: name} }

func newQueue() (*queue.Queue[queue.Key], *prometheus.Registry) {
	registry := prometheus.NewRegistry()
	return queue.NewMeasured[queue.Key]("test", metrics.New(registry), slog.New(slog.DiscardHandler)), registry
}

func TestClustersTakeTurnsAndAKeyIsQueuedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := newQueue()
		for _, key := range []queue.Key{at("busy", "1"), at("busy", "2"), at("busy", "1"), at("busy", "3"), at("quiet", "1")} {
			q.Add(key)
		}
		var order []string
		go q.Run(t.Context(), 1, func(ctx context.Context, key queue.Key) error {
			order = append(order, key.Cluster+key.Name)
			return ctx.Err()
		})
		synctest.Wait()
		if want := []string{"busy1", "quiet1", "busy2", "busy3"}; !slices.Equal(order, want) || q.Load() != 0 {
			t.Errorf("the order is %v, want %v", order, want)
		}
	})
}

func TestOneClusterCannotTakeEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := newQueue()
		started, hub := make(chan string, 101), make(chan struct{})
		go q.Run(t.Context(), 16, func(ctx context.Context, key queue.Key) error {
			started <- key.Cluster
			<-hub
			return ctx.Err()
		})
		for i := range 100 {
			q.Add(at("flood", fmt.Sprint(i)))
		}
		synctest.Wait()
		q.Add(at("quiet", ""))
		synctest.Wait()
		if len(started) != 5 || q.Load() != 101 {
			t.Errorf("%d keys have started, and the load is %d", len(started), q.Load())
		}
		close(hub)
		synctest.Wait()
		if len(started) != 101 || q.Load() != 0 {
			t.Errorf("%d keys were handled, and the load is %d", len(started), q.Load())
		}
	})
}

func TestAKeyThatIsAddedWhileItIsHandledComesOnceMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New[string]("test", slog.New(slog.DiscardHandler))
		started, finish := make(chan string, 10), make(chan struct{})
		go q.Run(t.Context(), 4, func(ctx context.Context, key string) error {
			started <- key
			<-finish
			return ctx.Err()
		})
		for range 3 {
			q.Add("a")
			synctest.Wait()
		}
		if len(started) != 1 {
			t.Errorf("%d workers have the key", len(started))
		}
		close(finish)
		synctest.Wait()
		if len(started) != 2 || q.Load() != 0 {
			t.Errorf("it was handled %d times, and the load is %d", len(started), q.Load())
		}
	})
}

func TestFailuresAreRetriedWithCappedBackoffAndShowAsAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, registry := newQueue()
		attempts := make(chan string, 1000)
		q.Add(queue.Key{Name: "passing"})
		q.Add(queue.Key{Name: "permanent"})
		go q.Run(t.Context(), 2, func(_ context.Context, key queue.Key) error {
			attempts <- key.Name
			if key.Name == "permanent" {
				return fmt.Errorf("wrapped: %w", queue.Permanent(errors.New("never")))
			}
			return errors.New("not yet")
		})
		time.Sleep(10 * time.Minute)
		count := map[string]int{}
		for range len(attempts) {
			count[<-attempts]++
		}
		if count["permanent"] != 1 || count["passing"] < 60 || count["passing"] > 130 {
			t.Errorf("ten minutes saw the attempts %v", count)
		}
		families, _ := registry.Gather()
		age := -1.0
		for _, family := range families {
			if family.GetName() == "ocm_bridge_queue_oldest_seconds" {
				age = family.GetMetric()[0].GetGauge().GetValue()
			}
		}
		if age != 600 {
			t.Errorf("the oldest key is %v seconds old", age)
		}
	})
}

func TestLatestKeepsTheNewestValueWithinEachClustersBound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const unit = queue.MaxPendingBytes / 4 // with its overhead, a value of 4 units never fits
		latest, next := queue.NewLatest[int](), 0
		type entry struct{ value, units int }
		model := map[queue.Key]entry{}
		keys := rapid.SampledFrom([]queue.Key{at("a", "1"), at("a", "2"), at("a", "3"), at("b", "1")})
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				key, units := keys.Draw(t, "key"), rapid.IntRange(0, 4).Draw(t, "units")
				total := units
				for other, held := range model {
					if other != key && other.Cluster == key.Cluster {
						total += held.units
					}
				}
				next++
				if taken := latest.Put(key, next, units*unit); taken != (total < 4) {
					t.Fatalf("taken: %t, with %d units in the cluster", taken, total)
				} else if taken {
					model[key] = entry{next, units}
				}
			},
			"done": func(t *rapid.T) {
				key, value := keys.Draw(t, "key"), rapid.IntRange(max(next-2, 0), next).Draw(t, "value")
				if latest.Done(key, value); model[key].value == value {
					delete(model, key)
				}
			},
			"": func(t *rapid.T) {
				if key := keys.Draw(t, "key"); latest.Get(key) != model[key].value || latest.Len() != len(model) {
					t.Fatalf("%v holds %d, want %d", key, latest.Get(key), model[key].value)
				}
			},
		})
	})
}
