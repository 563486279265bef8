package e2e

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// reportOf is a status whose Applied condition carries note. Its sequence id is above any that an agent gives.
func reportOf(w *work, generation int, sequence int64, note string) *wire.Event {
	return &wire.Event{
		Kind: wire.Works, Action: wire.StatusUpdate, Source: "agent", Cluster: w.edge.name, OriginalSource: w.edge.f.source,
		ResourceID: string(w.uid), ResourceVersion: strconv.Itoa(generation), SequenceID: math.MaxInt64/2 + sequence,
		Payload: fmt.Appendf(nil, `{"conditions":[{"type":"Applied","status":"True","observedGeneration":%d,`+
			`"lastTransitionTime":"2027-01-01T00:00:00Z","reason":"Scripted","message":%q}]}`, generation, note),
	}
}

func hasNote(note string) func(*workv1.ManifestWork) error {
	return func(w *workv1.ManifestWork) error {
		applied := meta.FindStatusCondition(w.Status.Conditions, workv1.WorkApplied)
		return expect(applied != nil && applied.Message == note, "Applied is %v, want the message %q", applied, note)
	}
}

// scriptedEdge is a served cluster without an agent. The test speaks for it.
func (f *fleet) scriptedEdge() *edge {
	f.t.Helper()
	e := f.newEdge(f.clusterName())
	f.createCluster(e.name)
	return e
}

// awaitFinalizer waits until the bridge has taken the work on.
func (w *work) awaitFinalizer() *work {
	w.edge.f.t.Helper()
	return w.await("has a finalizer", func(object *workv1.ManifestWork) error { return expect(len(object.Finalizers) > 0, "it has none") })
}

// sayAndAwait publishes events from an edge, and waits until the bridge has counted them.
func (d *daemon) sayAndAwait(e *edge, events ...*wire.Event) {
	d.f.t.Helper()
	before := d.metric("events_total", "direction=in")
	d.f.publishEvents(d.f.topics.AgentEvents.For(e.name), events...)
	d.awaitMetricAtLeast(before+float64(len(events)), "events_total", "direction=in")
}

func TestStatusesThatMustNotBeStored(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig)
	edge, neighbour := f.scriptedEdge(), f.scriptedEdge()
	web := edge.createWork("web", "v1").set("v2").awaitFinalizer()
	theirs := neighbour.createWork("web", "v1").awaitFinalizer()
	edge.say(reportOf(web, 2, 100, "current"))
	web.await("has its status", hasNote("current"))
	writes := len(gate.writes("/manifestworks/"))

	changed := func(e *wire.Event, change func(*wire.Event)) *wire.Event { change(e); return e }
	for _, test := range []struct {
		name  string
		event *wire.Event
	}{
		{"a lower sequence id", reportOf(web, 2, 99, "delayed")},
		{"an unchanged status", reportOf(web, 2, 101, "current")},
		{"an older generation", reportOf(web, 1, 102, "old")},
		{"null conditions", changed(reportOf(web, 2, 103, ""), func(e *wire.Event) { e.Payload = []byte(`{"conditions":null}`) })},
		{"empty conditions", changed(reportOf(web, 2, 104, ""), func(e *wire.Event) { e.Payload = []byte(`{"conditions":[]}`) })},
		{"another UID under the same name", changed(reportOf(web, 2, 105, "stranger"), func(e *wire.Event) {
			e.ResourceID, e.Metadata = "0b1d6c5e-0000-4000-8000-000000000000", `{"name":"web"}`
		})},
		{"another cluster in clustername", reportOf(theirs, 1, 106, "forged")},
		{"another cluster's UID", changed(reportOf(theirs, 1, 107, "forged"), func(e *wire.Event) { e.Cluster = edge.name })},
		{"another cluster in the metadata", changed(reportOf(web, 2, 108, "forged"), func(e *wire.Event) {
			e.Metadata = fmt.Sprintf(`{"name":"web","namespace":%q}`, neighbour.name)
		})},
	} {
		bridge.sayAndAwait(edge, test.event)
		consistently(t, 400*time.Millisecond, test.name+" writes nothing", func() error {
			got := gate.writes("/manifestworks/")
			return expect(len(got) == writes, "the bridge wrote %v", got[writes:])
		})
	}
	bridge.awaitMetricAtLeast(2, "events_total", "outcome=wrong_cluster")

	reply := reportOf(web, 2, 200, "a reply counts")
	reply.Action = wire.StatusResyncResponse
	edge.say(reply)
	web.await("has the reply's status", hasNote("a reply counts"))
}

func TestDeletedReleasesOnlyATerminatingWorkOfThatCluster(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge, neighbour := f.scriptedEdge(), f.scriptedEdge()
	alive, terminating := edge.createWork("alive", "v1").awaitFinalizer(), edge.createWork("terminating", "v1").awaitFinalizer().delete()
	bridge.awaitMetric(1, "works", "state=deleting")
	deleted := func(w *work, from string) *wire.Event {
		e := reportOf(w, int(w.get().Generation), 1, "")
		e.Cluster, e.Payload = from, []byte(strings.Replace(string(e.Payload), workv1.WorkApplied, wire.WorkDeleted, 1))
		return e
	}

	bridge.sayAndAwait(edge, deleted(alive, edge.name))
	bridge.sayAndAwait(neighbour, deleted(terminating, neighbour.name), deleted(terminating, edge.name))
	consistently(t, time.Second, "both keep the finalizer", func() error {
		return expect(len(alive.get().Finalizers) == 1 && len(terminating.get().Finalizers) == 1, "one has lost it")
	})
	edge.say(deleted(terminating, edge.name))
	terminating.awaitGone()
}

func TestLatestStatusSurvivesConflictsAndHubErrors(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig)
	edge := f.scriptedEdge()
	web := edge.createWork("web", "v1").awaitFinalizer()

	var failures atomic.Int32
	codes := []int{http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusForbidden}
	gate.intercept(func(r *http.Request) int {
		if !writesWorkStatus(r) {
			return 0
		}
		return codes[int(failures.Add(1))%len(codes)]
	})
	bridge.sayAndAwait(edge, reportOf(web, 1, 1, "first"), reportOf(web, 1, 2, "latest"))
	eventually(t, "every kind of error has been given", func() error { return expect(int(failures.Load()) >= len(codes), "not yet") })

	// The next attempt is overtaken by a user's edit, and so conflicts.
	attempts := len(gate.writes("/status"))
	release := gate.hold(f, writesWorkStatus)
	eventually(t, "it tries again", func() error { return expect(len(gate.writes("/status")) > attempts, "not yet") })
	web.update(func(w *workv1.ManifestWork) { w.Labels = map[string]string{"edited": "meanwhile"} })
	release()

	web.await("has the latest status", hasNote("latest"))
	if got := web.get(); got.Labels["edited"] == "" || got.Generation != 1 {
		t.Errorf("the status write changed more than the status: %+v", got.ObjectMeta)
	}
}

func TestStalledHubBlocksNoEventsAndTheirWritesAreCoalesced(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig)
	edge := f.scriptedEdge()
	const workCount, rounds = 4, 50
	var works []*work
	for i := range workCount {
		works = append(works, edge.createWork(fmt.Sprint("w", i), "v1").awaitFinalizer())
	}
	release := gate.hold(f, writesWorkStatus)

	var events []*wire.Event
	for round := range rounds {
		for _, w := range works {
			events = append(events, reportOf(w, 1, int64(round+1), fmt.Sprint("round ", round+1)))
		}
	}
	bridge.sayAndAwait(edge, events...)
	statusWrites := func() int { return len(gate.writes(edge.name+"/manifestworks/")) - workCount } // less the finalizers
	eventually(t, "every work has a write in flight", func() error { return expect(statusWrites() >= workCount, "%d are", statusWrites()) })

	release()
	for _, w := range works {
		w.await("has the last status", hasNote(fmt.Sprint("round ", rounds)))
	}
	if got := statusWrites(); got > 3*workCount {
		t.Errorf("%d statuses for each of %d works took %d writes", rounds, workCount, got)
	}
}

func TestSIGTERMStoresWhatHasArrived(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig)
	edge := f.scriptedEdge()
	web := edge.createWork("web", "v1").awaitFinalizer()
	release := gate.hold(f, writesWorkStatus)
	bridge.sayAndAwait(edge, reportOf(web, 1, 1, "first"))
	eventually(t, "a write is in flight", func() error { return expect(len(gate.writes("/web/status")) > 0, "none is") })
	bridge.sayAndAwait(edge, reportOf(web, 1, 2, "last"))

	stopped := make(chan error, 1)
	go func() { stopped <- bridge.Stop() }()
	bridge.awaitLog("draining")
	release()
	must(t, <-stopped)
	must(t, hasNote("last")(web.get()))
}
