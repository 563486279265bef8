package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A goal is reached once enough keys meet it at the same time.
type goal struct {
	want    int
	reached chan struct{}

	mu  sync.Mutex
	met map[key]bool
	at  time.Time // when it was reached
}

func newGoal(want int) *goal {
	return &goal{want: want, reached: make(chan struct{}), met: map[key]bool{}}
}

// set records whether k meets the goal, and reports whether the goal has been reached.
func (g *goal) set(k key, met bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if met {
		g.met[k] = true
	} else {
		delete(g.met, k)
	}
	if g.at.IsZero() && len(g.met) >= g.want {
		g.at = time.Now()
		close(g.reached)
	}
	return !g.at.IsZero()
}

func (g *goal) progress() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.met)
}

// writers is as many as pay off: more only add latency.
const writers = 16

// parallel calls do for 0 to n-1, from a fixed number of writers.
func (r *rig) parallel(ctx context.Context, what string, n int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		if i%100 == 0 {
			r.out.progress("%s: %d of %d", what, i, n)
		}
		group.Go(func() error { return do(ctx, i) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// await blocks until a goal is reached. It fails if the bridge exits or progress stalls.
func (r *rig) await(ctx context.Context, what string, g *goal) error {
	var exited <-chan struct{}
	if r.process != nil {
		exited = r.process.Done()
	}
	tick := time.NewTicker(200 * time.Millisecond)
	defer tick.Stop()
	best, lastProgress := 0, time.Now()
	for {
		select {
		case <-g.reached:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-exited:
			return fmt.Errorf("%s: the bridge exited", what)
		case <-tick.C:
		}
		have := g.progress()
		r.out.progress("%s: %d of %d", what, have, g.want)
		if have > best {
			best, lastProgress = have, time.Now()
		} else if time.Since(lastProgress) > r.stall {
			return fmt.Errorf("%s: stuck at %d of %d for %s", what, have, g.want, r.stall)
		}
	}
}

func (r *rig) idle(ctx context.Context, what string, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end); {
		if what != "" {
			r.out.progress("%s: %s left", what, time.Until(end).Round(time.Second))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(time.Second, time.Until(end))):
		}
	}
	return nil
}

// awaiting is await as a step.
func (r *rig) awaiting(ctx context.Context, what string, g *goal) func() error {
	return func() error { return r.await(ctx, what, g) }
}

// watching is a step that gives the bridge time to do what it should not.
func (r *rig) watching(ctx context.Context) func() error {
	return func() error { return r.idle(ctx, "watching", r.watchTime()) }
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func timed(elapsed *time.Duration, steps ...func() error) func() error {
	return func() error {
		start := time.Now()
		err := inOrder(steps...)
		*elapsed = time.Since(start)
		return err
	}
}

// timeFloor makes one bare write for each key that the goal wants, and waits for it.
func (r *rig) timeFloor(ctx context.Context, g *goal, write func(context.Context, int) error) (time.Duration, error) {
	return r.timeTo(ctx, "floor", g, func() error { return r.parallel(ctx, "floor", g.want, write) })
}

// timeTo is the time from the start of act to the moment that a goal is reached.
func (r *rig) timeTo(ctx context.Context, what string, g *goal, act func() error) (time.Duration, error) {
	start := time.Now()
	if err := inOrder(act, r.awaiting(ctx, what, g)); err != nil {
		return 0, err
	}
	return g.at.Sub(start), nil
}

// polling is a step that waits until done has held for each of 0 to n-1. It is for what sends no events.
func (r *rig) polling(ctx context.Context, what string, n int, done func(int) bool) func() error {
	return func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		g := newGoal(n)
		go func() {
			for i := 0; i < n && ctx.Err() == nil; {
				if done(i) {
					g.set(key{name: strconv.Itoa(i)}, true)
					i++
				} else {
					time.Sleep(5 * time.Millisecond)
				}
			}
		}()
		return r.await(ctx, what, g)
	}
}
