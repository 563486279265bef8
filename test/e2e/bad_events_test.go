package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestBadEventsAreCountedByReasonAndLoggedSparingly(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge("--log-level=debug")
	edge := f.addEdge()
	web := edge.createWork("web", "v1").awaitApplied()
	topic := f.topics.AgentEvents.For(edge.name)
	status := func(change func(*wire.Event)) *paho.Publish {
		e := reportOf(web, 1, 1, "")
		e.SequenceID = 0
		change(e)
		packet, err := e.Encode(topic)
		must(t, err)
		return packet
	}
	payload := func(text string) *paho.Publish { return status(func(e *wire.Event) { e.Payload = []byte(text) }) }

	for _, test := range []struct {
		reason wire.Fault
		packet *paho.Publish
	}{
		{wire.ErrMalformed, &paho.Publish{Topic: topic, Payload: []byte("hello")}},
		{wire.ErrMalformed, payload(`{"conditions":`)},
		{wire.ErrMalformed, payload(`{"conditions":[{"lastTransitionTime":"\nlevel=ERROR forged"}]}`)},
		{wire.ErrMalformed, status(func(e *wire.Event) { e.ResourceVersion = "two" })},
		{wire.ErrMalformed, status(func(e *wire.Event) { e.Action, e.Payload = wire.SpecResyncRequest, []byte("[]") })},
		{wire.ErrUnknownType, status(func(e *wire.Event) { e.Kind = "com.example.v1.widgets" })},
		{wire.ErrUnknownType, status(func(e *wire.Event) { e.Action = wire.SpecUpdate })}, // an edge may not write a spec
		{wire.ErrOversize, payload(strings.Repeat(" ", wire.MaxEventBytes))},
		{wire.ErrTooDeep, payload(strings.Repeat("[", 10_000))},
	} {
		outcome := "outcome=" + string(test.reason)
		before := bridge.metric("events_total", "direction=in", outcome)
		f.publish(test.packet)
		bridge.awaitMetricAtLeast(before+1, "events_total", "direction=in", outcome)
	}

	const flood = 300
	packets := make([]*paho.Publish, flood)
	for i := range packets {
		packets[i] = &paho.Publish{Topic: topic, Payload: fmt.Append(nil, i)}
	}
	f.publish(packets...)
	bridge.awaitMetricAtLeast(flood, "events_total", "outcome=malformed")
	if log := bridge.Log(); strings.Count(log, "refused an event") > flood/5 || strings.Contains(log, "\nlevel=ERROR forged") {
		t.Errorf("the log has a line for each event, or a forged one:\n%s", log)
	}
	web.set("v2").awaitApplied()
}

func TestFloodingClusterIsBoundedAndStarvesNoOther(t *testing.T) {
	f := newFleet(t)
	f.useOwnBroker(testbed.BrokerOptions{})
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig)
	noisy, calm := f.scriptedEdge(), f.addEdge()
	var works []*work
	for i := range 60 {
		works = append(works, noisy.createWork(fmt.Sprint("w", i), "v1"))
	}
	for _, w := range works {
		w.awaitFinalizer()
	}

	// The hub takes none of the noisy cluster's statuses, so they could only pile up.
	gate.intercept(func(r *http.Request) int {
		if writesWorkStatus(r) && strings.Contains(r.URL.Path, "/"+noisy.name+"/") {
			return http.StatusInternalServerError
		}
		return 0
	})
	var events []*wire.Event
	for _, w := range works {
		events = append(events, reportOf(w, 1, 1, strings.Repeat("x", 900<<10)))
	}
	bridge.sayAndAwait(noisy, events...)
	bridge.awaitMetricAtLeast(1, "events_total", "outcome=rate_limited|backlog_full")

	calm.createWork("web", "v1").awaitApplied().delete().awaitGone()
}
