package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// awaitRefusal waits for Delivered=False, and requires its reason and the limit in its message.
func (w *work) awaitRefusal(reason, limit string) *work {
	w.edge.f.t.Helper()
	if c := w.awaitCondition(v1alpha1.ConditionDelivered, metav1.ConditionFalse); c.Reason != reason || !strings.Contains(c.Message, limit) {
		w.edge.f.t.Errorf("the condition is %v, want the reason %s and %q", c, reason, limit)
	}
	return w
}

func notRefused(w *workv1.ManifestWork) error {
	c := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionDelivered)
	return expect(c == nil, "it has %v", c)
}

func TestWhatTheAgentWouldDropIsRefusedUntilFixed(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()

	empty := edge.createWork("empty", "", func(w *workv1.ManifestWork) { w.Spec.Workload.Manifests = nil })
	long := edge.createWork(strings.Repeat("n", 189), "v1")
	empty.awaitRefusal(v1alpha1.ReasonNoManifests, "at least 1")
	long.awaitRefusal(v1alpha1.ReasonNameTooLong, "188")
	bridge.awaitMetric(2, "works", "state=refused")
	edge.requireNo("spec", isSpec)

	empty.set("v1").awaitApplied().await("is no longer refused", notRefused)
	long.delete().awaitGone()
	edge.createWork(strings.Repeat("n", 188), "v1").awaitApplied()
}

// The agent keeps the old version only until it restarts, so the hub must say that the update did not arrive.
func TestOversizeUpdateIsRefusedAtExactlyTheAgentsLimit(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()
	const limit, framing = 512_000, 4
	largest := strings.Repeat("x", limit-framing-len(configMap(edge.name, "web", "").Raw))

	web := edge.createWork("web", "v1").awaitApplied()
	web.set(largest+"x").awaitRefusal(v1alpha1.ReasonTooLarge, fmt.Sprint(limit))
	must(t, edge.runs("web", "v1"))
	if !meta.IsStatusConditionTrue(web.get().Status.Conditions, workv1.WorkApplied) {
		t.Error("the refusal erased the edge's status")
	}
	web.set(largest).awaitApplied().await("is no longer refused", notRefused)

	// A refused work can still be deleted.
	web.set(largest+"x").awaitRefusal(v1alpha1.ReasonTooLarge, fmt.Sprint(limit)).delete().awaitGone()
	edge.requireRemoved("web")
}

func TestWorkPastTheBrokersLimitIsRefused(t *testing.T) {
	f := newFleet(t)
	f.useOwnBroker(testbed.BrokerOptions{MaxPacketSize: 20_000})
	bridge := f.startBridge()
	edge := f.addEdge()

	web := edge.createWork("web", strings.Repeat("x", 20_000)).awaitRefusal(v1alpha1.ReasonTooLarge, "20000")
	web.set(strings.Repeat("x", 15_000)).awaitApplied().await("is no longer refused", notRefused)
	if strings.Contains(bridge.Log(), "waiting for the broker") {
		t.Error("the bridge lost its connection")
	}
}

func TestAwkwardMetadataCostsNeitherTheWorkNorTheConnection(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()
	annotated := func(annotations map[string]string) workEdit {
		annotations["plain"] = "kept é"
		return func(w *workv1.ManifestWork) { w.Annotations = annotations }
	}
	large := strings.Repeat("x", 100_000)
	many := map[string]string{}
	for i := range 200 {
		many[fmt.Sprint("key", i)] = strings.Repeat("<", 200) // six bytes each once escaped
	}

	for _, w := range []*work{
		edge.createWork("applied-by-kubectl", large, annotated(map[string]string{corev1.LastAppliedConfigAnnotation: large})),
		edge.createWork("odd-characters", "v1", annotated(map[string]string{"c0": "a\n\t\x01", "del": "\x7f", "c1": "\u0085", "nonchar": "\uffff"})),
		edge.createWork("many-annotations", "v1", annotated(many)),
	} {
		w.awaitApplied()
		edge.await("the plain annotation arrives", edge.proofOfMetadata(), w.is, func(m message) bool { return m.meta.Annotations["plain"] == "kept é" })
		w.delete().awaitGone()
	}
	if connections := edge.messages(isSpecRequest); len(connections) != 1 {
		t.Errorf("the agent connected %d times", len(connections))
	}
}
