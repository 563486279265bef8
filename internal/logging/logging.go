// Package logging builds the process's logger.
package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	burst    = 10
	interval = 5 * time.Second
	maxValue = 600
)

// New returns a logger that an edge cannot flood or forge lines in. Each message
// text is logged at a bounded rate, and values are quoted and cut short.
func New(out io.Writer, level slog.Leveler) *slog.Logger {
	text := slog.NewTextHandler(out, &slog.HandlerOptions{Level: level, ReplaceAttr: shorten})
	return slog.New(bounded{text, &budgets{byMessage: map[string]*budget{}}})
}

func shorten(_ []string, attribute slog.Attr) slog.Attr {
	if kind := attribute.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
		if text := attribute.Value.String(); len(text) > maxValue {
			return slog.String(attribute.Key, fmt.Sprintf("%.*s...", maxValue, text))
		}
	}
	return attribute
}

type bounded struct {
	slog.Handler
	budgets *budgets
}

func (b bounded) WithAttrs(attributes []slog.Attr) slog.Handler {
	return bounded{b.Handler.WithAttrs(attributes), b.budgets}
}

func (b bounded) WithGroup(name string) slog.Handler {
	return bounded{b.Handler.WithGroup(name), b.budgets}
}

func (b bounded) Handle(ctx context.Context, record slog.Record) error {
	allowed, suppressed := b.budgets.spend(record.Message)
	if !allowed {
		return nil
	}
	if suppressed > 0 {
		record.AddAttrs(slog.Int("suppressed", suppressed))
	}
	return b.Handler.Handle(ctx, record)
}

type budgets struct {
	mu        sync.Mutex
	byMessage map[string]*budget
}

type budget struct {
	limiter    *rate.Limiter
	suppressed int
}

func (b *budgets) spend(message string) (allowed bool, suppressed int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	spent := b.byMessage[message]
	if spent == nil {
		if len(b.byMessage) >= 1000 { // our messages are constants, but a library's may not be
			clear(b.byMessage)
		}
		spent = &budget{limiter: rate.NewLimiter(rate.Every(interval), burst)}
		b.byMessage[message] = spent
	}
	if !spent.limiter.Allow() {
		spent.suppressed++
		return false, 0
	}
	suppressed, spent.suppressed = spent.suppressed, 0
	return true, suppressed
}
