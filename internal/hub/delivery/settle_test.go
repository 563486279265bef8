package delivery_test

import (
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
)

func TestAnEdgeIsToldToGoAheadOnlyOnceItHasEveryWork(t *testing.T) {
	w := newWorld(1, func(string, ...any) {})
	w.create("a", "")
	w.run(time.Minute)
	requireAnswers := func(want int) {
		t.Helper()
		if got := w.sent[delivery.Settled]; got != want {
			t.Fatalf("the bridge has answered %d times, want %d", got, want)
		}
	}

	// The work that takes a resource over is made a moment after the question, and cannot get through.
	w.edge.SettleRequest("question", w.now)
	w.changed("a")
	w.run(time.Second)
	w.loss = 1
	w.create("b", "")
	w.run(5 * time.Second)
	requireAnswers(0)

	w.loss = 0
	w.run(time.Minute)
	requireAnswers(1)

	w.edge.SettleRequest("question", w.now) // the answer was lost
	w.changed("a")
	w.run(time.Second)
	requireAnswers(2)
}
