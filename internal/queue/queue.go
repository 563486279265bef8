// Package queue is where ordering, coalescing, fairness, retry and backoff are
// written once.
package queue

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

const (
	minRetry = 20 * time.Millisecond
	maxRetry = 5 * time.Second // jitter adds up to as much again
)

// A Key names an object in a cluster's namespace. The keys of one cluster share its turns.
type Key struct{ Cluster, Name string }

// ClusterName makes a Queue fair to the key's cluster. Other key types can have this method too.
func (k Key) ClusterName() string { return k.Cluster }

func (k Key) String() string { return k.Cluster + "/" + k.Name }

// A Queue holds each key at most once and gives it to one worker at a time.
// Clusters take turns, so a busy one does not delay the others.
type Queue[K comparable] struct {
	name    string
	fair    *fair[K]
	delayed workqueue.TypedDelayingInterface[K] // adds to fair when the time has come
	backoff workqueue.TypedRateLimiter[K]
	failing failures[K]
	active  atomic.Int32
	aside   atomic.Int32 // of active, those that have stepped aside
	onRetry func()
	log     *slog.Logger
}

// New returns a queue that logs under name.
func New[K comparable](name string, log *slog.Logger) *Queue[K] {
	q := &Queue[K]{
		name: name, fair: newFair[K](), log: log, onRetry: func() {},
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[K](minRetry, maxRetry),
		failing: failures[K]{since: map[K]time.Time{}},
	}
	q.delayed = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Queue: q.fair})
	return q
}

// NewMeasured is New for a queue whose depth, age and retries are exported under name.
func NewMeasured[K comparable](name string, m *metrics.Metrics, log *slog.Logger) *Queue[K] {
	q, labels := New[K](name, log), prometheus.Labels{"queue": name}
	q.onRetry = m.Retries.With(labels).Inc
	m.Observe("queue_depth", "Keys that wait for a worker.", labels, func() float64 { return float64(q.fair.Len()) })
	m.Observe("queue_oldest_seconds", "Age of the oldest key that waits or keeps failing.", labels,
		func() float64 { return max(q.fair.oldest(), q.failing.oldest()).Seconds() })
	return q
}

// Add queues key. If a worker has it now, it is handled again afterwards.
func (q *Queue[K]) Add(key K) { q.fair.Add(key) }

// AddAfter queues key after delay, or earlier if it is already due earlier.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) { q.delayed.AddAfter(key, delay) }

// Load returns the number of keys that wait or are being handled.
func (q *Queue[K]) Load() int { return q.fair.Len() + int(q.active.Load()) }

// Backlog is Load without the keys that have stepped aside, which delay no other.
func (q *Queue[K]) Backlog() int { return q.Load() - int(q.aside.Load()) }

// Run handles keys until ctx ends. A key whose handler fails is retried with
// backoff, unless the error is Permanent.
func (q *Queue[K]) Run(ctx context.Context, workers int, handle func(context.Context, K) error) {
	var group sync.WaitGroup
	var work func()
	work = func() {
		for {
			key, shutDown := q.fair.Get()
			if shutDown || ctx.Err() != nil || !q.serve(ctx, key, handle, func() { group.Go(work) }) {
				return
			}
		}
	}
	for range workers {
		group.Go(work)
	}
	<-ctx.Done()
	q.delayed.ShutDown()
	group.Wait()
}

// serve handles one key. It returns false if the handler stepped aside, and replace has started another worker.
func (q *Queue[K]) serve(ctx context.Context, key K, handle func(context.Context, K) error, replace func()) (stayed bool) {
	var place sync.Once // given up by whichever comes first, stepping aside or finishing
	stepAside := func() {
		place.Do(func() {
			q.aside.Add(1)
			q.fair.leave(key)
			replace()
		})
	}
	q.active.Add(1)
	defer q.active.Add(-1)
	if err := handle(context.WithValue(ctx, stepAsideKey{}, stepAside), key); ctx.Err() == nil {
		q.settle(key, err)
	}
	q.fair.Done(key)
	place.Do(func() {
		q.fair.leave(key)
		stayed = true
	})
	if !stayed {
		q.aside.Add(-1)
	}
	return stayed
}

type stepAsideKey struct{}

// StepAside says that the handler which was given ctx has a long wait ahead. It keeps its key,
// but no longer counts against the workers or its cluster's share. Outside a handler it does nothing.
func StepAside(ctx context.Context) {
	if stepAside, inHandler := ctx.Value(stepAsideKey{}).(func()); inHandler {
		stepAside()
	}
}

func (q *Queue[K]) settle(key K, err error) {
	if err == nil || IsPermanent(err) {
		q.backoff.Forget(key)
		q.failing.remove(key)
	} else {
		q.onRetry()
		q.failing.add(key)
		q.delayed.AddAfter(key, wait.Jitter(q.backoff.When(key), 1))
	}
	// The first few failures are mostly races that the next attempt settles.
	if IsPermanent(err) || err != nil && q.backoff.NumRequeues(key) > 3 {
		q.log.Warn("queued work failed", "queue", q.name, "key", key, "retrying", !IsPermanent(err), "error", err)
	}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error that trying again cannot fix.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool { return errors.As(err, new(permanentError)) }

// failures remembers since when keys have been failing. They wait outside the
// queue, so without this a hub that refuses every write would look idle.
type failures[K comparable] struct {
	mu    sync.Mutex
	since map[K]time.Time
}

func (f *failures[K]) add(key K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, known := f.since[key]; !known {
		f.since[key] = time.Now()
	}
}

func (f *failures[K]) remove(key K) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.since, key)
}

func (f *failures[K]) oldest() (age time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, since := range f.since {
		age = max(age, time.Since(since))
	}
	return age
}
