// Package queue is where ordering, coalescing, fairness, retry and backoff are
// written once, on client-go's workqueue.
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

// A Key names one unit of work. Name is empty for work on the cluster as a whole.
type Key struct{ Cluster, Name string }

// A Queue holds each key at most once and gives it to one worker at a time.
// Clusters take turns, so a busy one does not delay the others.
type Queue struct {
	name    string
	keys    workqueue.TypedDelayingInterface[Key]
	backoff workqueue.TypedRateLimiter[Key]
	turns   *roundRobin
	failing failures
	active  atomic.Int32
	aside   atomic.Int32 // of active, those that have stepped aside
	retries prometheus.Counter
	log     *slog.Logger
}

// New returns a queue whose depth and age are exported under name.
func New(name string, m *metrics.Metrics, log *slog.Logger) *Queue {
	turns := newRoundRobin()
	labels := prometheus.Labels{"queue": name}
	q := &Queue{
		name:  name,
		turns: turns,
		keys: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[Key]{
			Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[Key]{Queue: turns}),
		}),
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[Key](minRetry, maxRetry),
		failing: failures{since: map[Key]time.Time{}},
		retries: m.Retries.With(labels),
		log:     log,
	}
	m.Observe("queue_depth", "Keys that wait for a worker.", labels, func() float64 { return float64(turns.waiting()) })
	m.Observe("queue_oldest_seconds", "Age of the oldest key that waits or keeps failing.", labels,
		func() float64 { return max(turns.oldest(), q.failing.oldest()).Seconds() })
	return q
}

// Add queues key. If a worker has it now, it is handled again afterwards.
func (q *Queue) Add(key Key) { q.keys.Add(key) }

// AddAfter queues key after delay, or earlier if it is already due earlier.
func (q *Queue) AddAfter(key Key, delay time.Duration) { q.keys.AddAfter(key, delay) }

// Load returns the number of keys that wait or are being handled.
func (q *Queue) Load() int { return q.turns.waiting() + int(q.active.Load()) }

// Backlog is Load without the keys that have stepped aside, which delay no other.
func (q *Queue) Backlog() int { return q.Load() - int(q.aside.Load()) }

// Run handles keys until ctx ends. A key whose handler fails is retried with
// backoff, unless the error is Permanent.
func (q *Queue) Run(ctx context.Context, workers int, handle func(context.Context, Key) error) {
	var group sync.WaitGroup
	var work func()
	work = func() {
		for {
			key, shutDown := q.keys.Get()
			if shutDown || ctx.Err() != nil || !q.serve(ctx, key, handle, func() { group.Go(work) }) {
				return
			}
		}
	}
	for range workers {
		group.Go(work)
	}
	<-ctx.Done()
	q.keys.ShutDown()
	group.Wait()
}

// serve handles one key. It returns false if the handler stepped aside, and replace has started another worker.
func (q *Queue) serve(ctx context.Context, key Key, handle func(context.Context, Key) error, replace func()) (stayed bool) {
	var place sync.Once // given up by whichever comes first, stepping aside or finishing
	stepAside := func() {
		place.Do(func() {
			q.aside.Add(1)
			q.turns.done(key)
			replace()
		})
	}
	q.active.Add(1)
	defer q.active.Add(-1)
	if err := handle(context.WithValue(ctx, stepAsideKey{}, stepAside), key); ctx.Err() == nil {
		q.settle(key, err)
	}
	q.keys.Done(key)
	place.Do(func() {
		q.turns.done(key)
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

func (q *Queue) settle(key Key, err error) {
	if err == nil || IsPermanent(err) {
		q.backoff.Forget(key)
		q.failing.remove(key)
	} else {
		q.retries.Inc()
		q.failing.add(key)
		q.keys.AddAfter(key, wait.Jitter(q.backoff.When(key), 1))
	}
	// The first few failures are mostly races that the next attempt settles.
	if IsPermanent(err) || err != nil && q.backoff.NumRequeues(key) > 3 {
		q.log.Warn("queued work failed", "queue", q.name, "cluster", key.Cluster, "name", key.Name,
			"retrying", !IsPermanent(err), "error", err)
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
type failures struct {
	mu    sync.Mutex
	since map[Key]time.Time
}

func (f *failures) add(key Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, known := f.since[key]; !known {
		f.since[key] = time.Now()
	}
}

func (f *failures) remove(key Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.since, key)
}

func (f *failures) oldest() (age time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, since := range f.since {
		age = max(age, time.Since(since))
	}
	return age
}
