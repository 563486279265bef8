package delivery_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
)

// These tests run on the model's virtual clock, so their times are the state machine's and not the machine's.

func convergedWorld(t *testing.T, works int) *world {
	t.Helper()
	w := newWorld(1, func(string, ...any) {})
	for i := range works {
		w.create(fmt.Sprint("work-", i), "")
	}
	w.run(2 * auditInterval)
	requireHolds(t, w, works)
	w.bytes, w.writes = 0, 0
	clear(w.sent)
	return w
}

func requireHolds(t *testing.T, w *world, works int) {
	t.Helper()
	if held := len(w.agent.Works()); held != works {
		t.Fatalf("the edge holds %d works of %d", held, works)
	}
}

func (w *world) restartAgentUnheard() {
	w.restartAgent()
	w.agent.Outbox()
}

func TestAnAgentThatRestartedUnheardIsServedSoonAfterTheBridgeReturns(t *testing.T) {
	w := convergedWorld(t, 200)
	w.restartAgentUnheard()
	w.startBridge()
	w.run(15 * time.Second)
	requireHolds(t, w, 200)
}

func TestAnAgentThatRestartedUnheardIsFoundByTheNextAuditEvenIfItHasANewerWork(t *testing.T) {
	w := convergedWorld(t, 200)
	w.run(time.Second)
	w.restartAgentUnheard()
	w.create("newer", "")
	w.run(auditInterval + 20*time.Second)
	requireHolds(t, w, 201)
}

func TestAnOfflineEdgeCostsTheSameHoweverManyWorksItHas(t *testing.T) {
	for name, test := range map[string]struct {
		hints    bool
		maxSpecs int
	}{
		"the broker says that nobody subscribes": {true, 0},
		"an observer hides that":                 {false, 25},
	} {
		t.Run(name, func(t *testing.T) {
			w := convergedWorld(t, 300)
			w.hints = test.hints
			w.hangUp()
			w.run(time.Hour)
			if specs, requests := w.sent[delivery.Spec], w.sent[delivery.StatusRequest]; specs > test.maxSpecs || requests > 30 {
				t.Errorf("an hour offline cost %d specs and %d requests", specs, requests)
			}

			clear(w.sent)
			w.agent.Connect()
			w.run(time.Minute)
			if specs := w.sent[delivery.Spec]; specs > 0 || w.writes > 0 {
				t.Errorf("its return cost %d specs and %d hub writes", specs, w.writes)
			}
		})
	}
}

func TestAnIdleEdgeCostsWhatTheGuaranteesSay(t *testing.T) {
	for works, documented := range map[int]int{0: 100_000, 2: 800_000, 10: 1_400_000, 100: 8_500_000} {
		w := convergedWorld(t, works)
		w.run(24 * time.Hour)
		t.Logf("%d works: %d bytes a day", works, w.bytes)
		if w.bytes > documented || w.sent[delivery.Spec] > 0 || w.writes > 0 {
			t.Errorf("%d works cost %d bytes a day, %d specs and %d hub writes", works, w.bytes, w.sent[delivery.Spec], w.writes)
		}
	}
}

func TestASlowEdgeIsNotSentMoreThanABrokerQueues(t *testing.T) {
	w := convergedWorld(t, 0)
	w.delay = 2 * time.Second
	for i := range 2000 {
		w.create(fmt.Sprint("work-", i), "")
	}
	w.run(0)
	if first := w.sent[delivery.Spec]; first == 0 || first > 100 {
		t.Errorf("%d specs went out before any answer", first)
	}
	w.run(3 * time.Minute)
	requireHolds(t, w, 2000)
	if specs := w.sent[delivery.Spec]; specs != 2000 {
		t.Errorf("2000 works took %d specs", specs)
	}
}
