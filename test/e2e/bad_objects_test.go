package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// awaitShortfall waits for StatusStored=False with this reason and these words.
func (w *work) awaitShortfall(reason, words string) *work {
	w.edge.f.t.Helper()
	return w.await("says what is left out", func(object *workv1.ManifestWork) error {
		c := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionStatusStored)
		return expect(c != nil && c.Status == metav1.ConditionFalse && c.Reason == reason && strings.Contains(c.Message, words), "the condition is %v", c)
	})
}

func storedWhole(w *workv1.ManifestWork) error {
	c := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionStatusStored)
	return expect(c == nil, "it has %v", c)
}

func TestWritesThatHangHoldUpNoOtherWorkLeaseOrJoin(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig)
	var hanging atomic.Int32
	fixed := make(chan struct{})
	gate.intercept(func(r *http.Request) int {
		if writesWork(r) && strings.Contains(r.URL.Path, "/stuck") {
			hanging.Add(1)
			defer hanging.Add(-1)
			select {
			case <-fixed:
			case <-r.Context().Done():
			case <-f.ctx.Done():
			}
		}
		return 0
	})
	edge := f.addEdge()
	var stuck []*work
	for _, e := range append(f.scriptedEdges(7), edge) {
		for i := range 4 {
			stuck = append(stuck, e.createWork(fmt.Sprint("stuck", i), "v1"))
		}
	}
	eventually(t, "more writes hang than there are writers", func() error {
		return expect(hanging.Load() > writes.PerLane, "%d do", hanging.Load())
	})

	joiner := f.newMember()
	joiner.startLibrary()
	joiner.await("the cluster has asked to join", func(*clusterv1.ManagedCluster) error { return nil })
	joiner.accept(true)
	joiner.awaitOnline()
	joiner.awaitLease()
	web := edge.createWork("web", "v1").awaitApplied()
	eventually(t, "healthy writes have their whole budget", func() error {
		web.set(web.value + "+").awaitApplied()
		limit := bridge.metric("hub_write_concurrency")
		return expect(limit == writes.PerLane, "it is %v", limit)
	})

	close(fixed)
	for _, w := range stuck {
		w.awaitFinalizer()
	}
}

func (f *fleet) scriptedEdges(count int) (edges []*edge) {
	for range count {
		edges = append(edges, f.scriptedEdge())
	}
	return edges
}

func TestInvalidPartOfAStatusCostsNeitherTheRestNorAnOrphanDelete(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig)
	edge := f.addEdge()
	edge.createWork("healthy", "v1").awaitApplied()
	// The simulator knows no custom condition rules, so the test reports in its place.
	stopDropping := edge.drop(isStatus, named("web"))
	web := edge.createWork("web", "v1", orphanAll)
	edge.await("the agent has applied the work", isStatus, web.is, func(m message) bool {
		return meta.IsStatusConditionTrue(m.status.Conditions, workv1.WorkApplied)
	})
	report := func(sequence int64) *wire.Event {
		e := reportOf(web, 1, sequence, "valid")
		e.Payload = bytes.Replace(e.Payload, []byte("["), []byte(`[{"type":"Is Ready","status":"True"},`), 1)
		return e
	}
	edge.say(report(1))
	web.awaitShortfall(v1alpha1.ReasonPartlyStored, `"Is Ready"`).await("has the rest", hasNote("valid"))

	bridge.restart()
	writes := len(gate.writes("/web/"))
	bridge.sayAndAwait(edge, report(2))
	consistently(t, 500*time.Millisecond, "a new bridge does not write the same status", func() error {
		return expect(len(gate.writes("/web/")) == writes, "it does")
	})

	web.delete()
	edge.await("the delete goes out", isDelete, web.is)
	stopDropping()
	web.awaitGone()
	must(t, edge.runs("web", "v1"))
}

func TestStatusTooLongOrTooLargeForTheHubIsStoredInPart(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.scriptedEdge()
	web := edge.createWork("web", "v1").awaitFinalizer()

	edge.say(reportOf(web, 1, 1, strings.Repeat("é", 40_000)))
	web.awaitShortfall(v1alpha1.ReasonPartlyStored, "cut from 40000").await("has the rest", hasNote(strings.Repeat("é", 32768)))

	// The hub escapes each of these characters to six bytes.
	manifests := `{"resourceStatus":[{"conditions":[],"statusFeedback":{"values":[{"name":"page","fieldValue":{"type":"String","string":"%s"}}]}}],`
	for i, size := range []int{300_000, 400_000, 900_000} { // past the limits of etcd, its client and the API server
		huge := reportOf(web, 1, int64(2+i), fmt.Sprint(size))
		huge.Payload = append(fmt.Appendf(nil, manifests, strings.Repeat("<", size)), huge.Payload[1:]...)
		edge.say(huge)
		web.await("has its conditions", hasNote(fmt.Sprint(size))).awaitShortfall(v1alpha1.ReasonPartlyStored, "The hub refused")
	}

	edge.say(reportOf(web, 1, 10, "small"))
	web.await("has the next status", hasNote("small")).await("is stored whole", storedWhole)
}

func TestStatusThatAWebhookDeniesIsExplainedAndStoredOnceItRelents(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	f.startBridge("--kubeconfig", gate.kubeconfig, "--audit-interval=1s")
	edge := f.addEdge()
	deny := func(text string) {
		gate.Webhook(func(r *http.Request, body string) string {
			if writesWorkStatus(r) && strings.Contains(body, text) {
				return "not on my hub"
			}
			return ""
		})
	}

	deny(`"type":"Applied"`)
	web := edge.createWork("web", "v1").awaitShortfall(v1alpha1.ReasonStatusRefused, "not on my hub")
	deny("resourceMeta")
	web.awaitShortfall(v1alpha1.ReasonPartlyStored, "not on my hub").awaitApplied()
	edge.createWork("kept", "v1", orphanAll).awaitShortfall(v1alpha1.ReasonPartlyStored, "not on my hub").delete().awaitGone()
	deny("nothing at all")
	web.await("is stored whole", storedWhole)
	if got := web.get().Status.ResourceStatus.Manifests; len(got) != 1 {
		t.Errorf("the manifests' statuses are %v", got)
	}
	edge.requireRemoved()
}

func TestFinalizerThatAWebhookDeniesIsExplainedAndTriedAgain(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	f.startBridge("--kubeconfig", gate.kubeconfig)
	edge := f.addEdge()
	var denying, allowingAnnotations atomic.Bool
	gate.Webhook(func(r *http.Request, body string) string {
		if denying.Load() && writesWork(r) && !writesWorkStatus(r) && (!allowingAnnotations.Load() || strings.Contains(body, "finalizers")) {
			return "works are frozen"
		}
		return ""
	})

	denying.Store(true)
	web := edge.createWork("web", "v1").awaitRefusal(v1alpha1.ReasonFinalizerRefused, "denied the request: works are frozen")
	edge.requireNo("spec", isSpec)
	denying.Store(false)
	web.awaitApplied().await("is no longer refused", notRefused)

	denying.Store(true)
	web.delete().awaitRefusal(v1alpha1.ReasonFinalizerRefused, "The delete is not sent")
	edge.requireNo("delete", isDelete)
	allowingAnnotations.Store(true)
	web.await("no longer says that the delete is held", func(w *workv1.ManifestWork) error {
		c := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionDelivered)
		return expect(c != nil && !strings.Contains(c.Message, "The delete is not sent"), "it has %v", c)
	}).awaitRefusal(v1alpha1.ReasonFinalizerRefused, "refuses to remove")
	denying.Store(false)
	web.awaitGone()
}

func TestEventsThatWouldBeCostlyToDecodeStayUnderAMemoryCap(t *testing.T) {
	build, _ := debug.ReadBuildInfo()
	if runtime.GOOS != "linux" || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("only Linux enforces the cap, and the race detector's shadow memory would count against it")
	}
	f := newFleet(t)
	f.useOwnBroker(testbed.BrokerOptions{})
	bridge := &daemon{f: f, addr: testbed.FreeAddr(), env: []string{"GOMAXPROCS=2"}, memoryCap: 512 << 20} // threads' stacks count too
	bridge.args = f.runArgs("--listen", bridge.addr)
	bridge.start()
	bridge.awaitReady()
	edge := f.scriptedEdge()
	empties := func(count int) string { return "[" + strings.Repeat("{},", count-1) + "{}]" }
	withManifests := func(e *wire.Event, list string) *wire.Event {
		e.Payload = append([]byte(`{"resourceStatus":`+list+","), e.Payload[1:]...)
		return e
	}

	var works []*work
	var dense, padded []*wire.Event
	for i := range 12 {
		w := edge.createWork(fmt.Sprint("w", i), "v1").awaitFinalizer()
		works, dense = append(works, w), append(dense, withManifests(reportOf(w, 1, 1, "dense"), empties(330_000)))
		// The costliest status that the limits let through.
		padded = append(padded, withManifests(reportOf(w, 1, 2, "padded"), empties(25_000)+strings.Repeat(" ", 900_000)))
	}
	metadata := reportOf(works[0], 1, 1, "metadata")
	metadata.Metadata = `{"ownerReferences":` + empties(20_000) + "}"
	dense = append(dense, metadata, &wire.Event{
		Kind: wire.Works, Action: wire.SpecResyncRequest, Source: "agent", Payload: []byte(`{"resourceVersions":` + empties(330_000) + "}"),
	})
	bridge.sayAndAwait(edge, dense...)
	registration := member{f, edge.name}.script()
	for _, kind := range []wire.Kind{wire.Clusters, wire.AddOns} {
		registration.send(kind, wire.StatusUpdate, `{"status":{"conditions":`+empties(80_000)+"}}")
		registration.send(kind, wire.SpecResyncRequest, `{"resourceVersions":`+empties(330_000)+"}")
	}
	bridge.awaitMetric(float64(len(dense)+4), "events_total", "direction=in", "outcome=oversize")

	bridge.sayAndAwait(edge, padded...)
	for _, w := range works {
		w.await("has the status within the limits", hasNote("padded"))
	}
	usage, err := bridge.Usage()
	must(t, err)
	if t.Logf("the peak was %d MB", usage.PeakRSS>>20); usage.PeakRSS > 256<<20 {
		t.Error("that is over 256 MB")
	}
}
