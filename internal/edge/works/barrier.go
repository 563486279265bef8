package works

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// askAgainAfter covers a question or an answer that was lost.
const askAgainAfter = 5 * time.Second

// A barrier keeps a resource from being deleted on its way from one work to another. The spec that
// drops it can arrive long before the one that gains it, so no length of time is safe. Instead we ask
// the hub, which answers once this edge has every work that the hub had by then.
type barrier struct {
	nudge chan struct{}

	mu       sync.Mutex
	question string // empty if none is open
	askedAt  time.Time
	passedAt time.Time // when the last question that has its answer was first asked
	waiting  map[string]bool
}

// passed reports whether the hub has answered a question that was asked after since.
func (b *barrier) passed(since time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.passedAt.After(since)
}

// await has work woken by the next answer.
func (b *barrier) await(work string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.question == "" {
		b.question, b.askedAt, b.waiting = rand.Text(), time.Now(), map[string]bool{}
		b.askAgain()
	}
	b.waiting[work] = true
}

func (b *barrier) askAgain() {
	select {
	case b.nudge <- struct{}{}:
	default:
	}
}

// answered returns the works to wake.
func (b *barrier) answered(question string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if question == "" || question != b.question {
		return nil
	}
	b.question, b.passedAt = "", b.askedAt
	return slices.Collect(maps.Keys(b.waiting))
}

// keepAsking repeats the open question, ever more slowly, until it has its answer.
func (a *Agent) keepAsking(ctx context.Context) {
	var again <-chan time.Time
	for pause := askAgainAfter; ; pause = min(2*pause, time.Minute) {
		select {
		case <-ctx.Done():
			return
		case <-a.barrier.nudge:
			pause = askAgainAfter
		case <-again:
		}
		a.barrier.mu.Lock()
		question := a.barrier.question
		a.barrier.mu.Unlock()
		if again = nil; question != "" {
			_ = a.send(ctx, &wire.Event{Action: wire.SpecSettleRequest, ResourceID: question})
			again = time.After(pause)
		}
	}
}
