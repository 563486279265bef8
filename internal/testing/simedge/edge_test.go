package simedge

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestEdgeSpeaksMQTTAndSurvivesWhatItsKnobsDo(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, topics := t.Context(), wire.WorkTopics("hub")
	server, err := testbed.StartBroker(ctx, testbed.BrokerOptions{Real: testbed.Real()})
	must(err)
	t.Cleanup(server.Stop)
	link, err := testbed.StartProxy(server.Addr)
	must(err)
	t.Cleanup(link.Stop)

	heard := make(chan *paho.Publish, 100)
	source, err := broker.Connect(ctx, broker.Config{URL: server.URL}, broker.Options{
		Name: "source", Subscriptions: []string{string(topics.AgentEvents)}, OnMessage: func(m *paho.Publish) { heard <- m },
	})
	must(err)
	must(testbed.Poll(ctx, time.Minute, func(context.Context) error {
		if !source.Up() {
			return errors.New("the source is not connected")
		}
		return nil
	}))
	tell := func(e *wire.Event) {
		t.Helper()
		message, err := e.Encode(topics.SourceEvents.For("edge1"))
		must(err)
		_, err = source.Publish(ctx, message)
		must(err)
	}
	expect := func(action wire.Action, uid, payload string) {
		t.Helper()
		select {
		case message := <-heard:
			e, err := wire.Decode(message)
			must(err)
			if e.Action != action || e.ResourceID != uid || payload != "" && string(e.Payload) != payload {
				t.Fatalf("heard %s %s %s, want %s %s %s", e.Action, e.ResourceID, e.Payload, action, uid, payload)
			}
		case <-time.After(time.Minute):
			t.Fatalf("no %s came", action)
		}
	}

	var dropped atomic.Int32
	edge, err := Start(ctx, Options{
		Config: Config{Cluster: "edge1"},
		Broker: broker.Config{URL: server.URLVia(link.Addr)},
		Intercept: func(d Direction, e *wire.Event) bool {
			drop := d == ToEdge && e.ResourceID == "unlucky"
			if drop {
				dropped.Add(1)
			}
			return !drop
		},
	})
	must(err)
	const nothing = `{"resourceVersions":[]}`
	expect(wire.SpecResyncRequest, "", nothing)

	events := newScene(t, Config{})
	tell(events.spec("unlucky", "lost", 1))
	tell(events.spec("a", "web", 1))
	expect(wire.StatusUpdate, "a", "")
	expect(wire.StatusUpdate, "a", "")
	edge.Do(func(a *Agent) { a.SetFeedback("web", "replicas", "3") })
	expect(wire.StatusUpdate, "a", "")

	link.Cut()
	link.Restore()
	expect(wire.SpecResyncRequest, "", `{"resourceVersions":[{"resourceID":"a","resourceVersion":1}]}`)

	edge.Kill()
	must(edge.Restart())
	expect(wire.SpecResyncRequest, "", nothing)
	edge.Do(func(a *Agent) {
		if got := a.Resources(); len(got) != 1 || got[0].ID.Name != "web" || dropped.Load() != 1 {
			t.Errorf("after %d drops the cluster holds %v, want only web", dropped.Load(), got)
		}
	})
}
