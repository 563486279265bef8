package delivery_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestAnOrphanPolicyThatCannotBeAppliedHoldsTheDeleteButNotASuccessor(t *testing.T) {
	w := newWorld(1, func(string, ...any) {})
	var refusal error
	w.agent = simedge.NewAgent(simedge.Config{Cluster: cluster, Admit: func(simedge.ResourceID) error { return refusal }}, w.now)
	w.agent.Connect()
	w.create("a", "")
	w.run(time.Minute)

	refusal = errors.New("denied by a webhook")
	w.update("a", orphan)
	w.delete("a")
	w.run(24 * time.Hour)
	if w.hub["a"] == nil {
		t.Fatal("time released the finalizer")
	}

	w.edit("a", func(object *work.Work) { object.Finalizers = nil })
	w.create("a", "")
	w.run(time.Minute)
	requireTakenOver(t, w)
}

func TestAnOrphanPolicyThatCannotBeSentDoesNotHoldASuccessor(t *testing.T) {
	w := newWorld(1, func(string, ...any) {})
	w.create("a", "")
	w.run(time.Minute)

	w.edit("a", func(object *work.Work) {
		object.Spec, object.Generation = w.specs.Of([]byte(`{"workload":{}`+orphan+`}`)), 2
	})
	w.delete("a")
	w.edit("a", func(object *work.Work) { object.Finalizers = nil })
	w.create("a", "")
	w.run(time.Minute)
	requireTakenOver(t, w)
}

func TestNoTimerDeletesAStrayByDefault(t *testing.T) {
	w := newWorld(1, func(string, ...any) {})
	w.create("a", "")
	w.run(time.Minute)
	delete(w.hub, "a")
	w.strayGrace = 0
	w.startBridge()
	w.run(7 * 24 * time.Hour)
	w.restartAgent()
	w.run(time.Minute)
	strays := w.edge.Strays()
	if len(strays) != 1 || w.sent[delivery.Delete] > 0 {
		t.Fatalf("the strays are %v after %d deletes", strays, w.sent[delivery.Delete])
	}

	w.edge.Prune(strays, w.now)
	w.run(time.Minute)
	if len(w.edge.Strays())+len(w.agent.Resources()) > 0 {
		t.Errorf("pruning left %v and %v", w.edge.Strays(), w.agent.Resources())
	}
}

func TestAnotherSourcesWorkOutlastsAStalledLinkAndARestart(t *testing.T) {
	w := newWorld(1, func(string, ...any) {})
	other := &neighbour{world: w}
	other.create()
	w.run(time.Minute)
	w.create(contested, "")
	for _, stall := range []time.Duration{22 * time.Second, time.Hour} {
		w.run(5 * time.Second)
		w.stalledUntil = w.now.Add(stall)
		w.run(stall + time.Minute)
		w.stalledUntil = w.now.Add(stall)
		w.startBridge()
		w.run(stall + time.Minute)
	}
	if w.sent[delivery.Spec] > 0 || !other.holds() {
		t.Fatalf("%d specs were sent over their work", w.sent[delivery.Spec])
	}

	w.loss = 1 // so the bridge never hears Deleted
	other.delete()
	w.run(5 * time.Second)
	w.loss = 0
	w.run(10 * time.Minute)
	if held, _ := w.agent.Work(contested); held.UID != w.hub[contested].UID {
		t.Errorf("the edge holds %q after their work has gone", held.UID)
	}
}

func TestAnOrphanPolicyAfterTheDeleteIsNotSentByARestartedBridge(t *testing.T) {
	w := newWorld(1, func(string, ...any) {})
	w.create(site, "")
	w.run(time.Minute)
	w.delete(site)
	w.run(0)
	w.edge = nil
	w.update(site, orphan)
	w.run(time.Minute)

	clear(w.sent)
	w.startBridge()
	w.run(time.Minute)
	if w.sent[delivery.Spec] > 0 || w.hub[site] != nil || len(w.agent.Resources()) > 0 {
		t.Errorf("%d specs followed the delete, and the edge has %v", w.sent[delivery.Spec], w.agent.Resources())
	}
}

func requireTakenOver(t *testing.T, w *world) {
	t.Helper()
	if held, _ := w.agent.Work("a"); held.UID != w.hub["a"].UID {
		t.Errorf("the edge holds %s, not the successor", held.UID)
	}
	if w.sent[delivery.Delete] > 0 || len(w.agent.History()) > 0 {
		t.Errorf("%d deletes were sent, and the edge lost %v", w.sent[delivery.Delete], w.agent.History())
	}
}

func TestAStatusFromBeforeARestoreDoesNotPassForAnOrphanPolicy(t *testing.T) {
	w := newWorld(1, func(string, ...any) {})
	w.create("a", "")
	w.update("a", "")
	w.run(time.Minute)

	w.edge = nil
	w.edit("a", func(object *work.Work) { object.Generation, object.Status = 1, work.Summary{} })
	w.update("a", orphan) // generation 2 again
	w.delete("a")
	resets := 0
	w.onSend = func(_ delivery.Message, event *wire.Event) {
		if w.loss = 0; event.ResourceVersion == "0" {
			if resets++; resets == 1 {
				w.loss = 1
			}
		}
	}
	w.startBridge()
	w.run(time.Minute)
	if w.hub["a"] != nil || resets < 2 || len(w.agent.History()) > 0 {
		t.Errorf("after %d resets the hub has %v, and the edge lost %v", resets, w.hub["a"], w.agent.History())
	}
}
