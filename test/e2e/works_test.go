package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func TestWorkIsCreatedUpdatedAndDeleted(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()

	web := edge.createWork("web", "v1").awaitApplied()
	if got := web.get(); got.Generation != 1 || len(got.Status.ResourceStatus.Manifests) != 1 || !slices.Equal(got.Finalizers, []string{v1alpha1.WorkFinalizer}) {
		t.Errorf("the hub has %+v", got)
	}
	web.set("v2").awaitApplied()

	web.update(func(w *workv1.ManifestWork) { w.Labels = map[string]string{"team": "a"} })
	edge.await("the edge gets the label", edge.proofOfMetadata(), func(m message) bool { return m.meta.Labels["team"] == "a" })
	web.update(func(w *workv1.ManifestWork) { w.Annotations = map[string]string{"note": "b"} })
	edge.await("the edge gets the annotation", edge.proofOfMetadata(), func(m message) bool { return m.meta.Annotations["note"] == "b" })
	edge.requireRemoved()

	web.delete().awaitGone()
	edge.requireRemoved("web")
}

func TestEverySpecFieldReachesTheEdge(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()

	web := edge.createWork("web", "v1", orphanAll, completesAtOnce, func(w *workv1.ManifestWork) {
		w.Spec.Executor = &workv1.ManifestWorkExecutor{Subject: workv1.ManifestWorkExecutorSubject{
			Type: workv1.ExecutorSubjectTypeServiceAccount, ServiceAccount: &workv1.ManifestWorkSubjectServiceAccount{Namespace: edge.name, Name: "nobody"},
		}}
	})
	web.awaitCondition(workv1.WorkApplied, metav1.ConditionFalse)
	if data := edge.workload("web"); data != nil {
		t.Errorf("the work ran with the agent's rights, not its executor's: %v", data)
	}

	var sent struct {
		workv1.ManifestWorkSpec
		workv1.ManifestsTemplate
		Executer *workv1.ManifestWorkExecutor
	}
	must(t, json.Unmarshal(edge.await("the spec is sent", isSpec).Payload, &sent))
	sent.Workload, sent.Executor = sent.ManifestsTemplate, sent.Executer
	if want := web.get().Spec; !reflect.DeepEqual(sent.ManifestWorkSpec, want) {
		t.Errorf("the edge got %+v, want %+v", sent.ManifestWorkSpec, want)
	}
}

func TestFinalizerGoesOnBeforeTheFirstPublish(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	f.startBridge("--kubeconfig", gate.kubeconfig)
	edge := f.addEdge()
	release := gate.hold(f, writesWork)

	web := edge.createWork("web", "v1")
	eventually(t, "the bridge asks for the finalizer", func() error { return expect(len(gate.writes("/web")) > 0, "it has not") })
	edge.connect() // a spec resync request must not get it out either
	consistently(t, 2*time.Second, "no spec is sent", func() error { return expect(len(edge.messages(isSpec)) == 0, "one was") })
	release()
	web.awaitApplied()
}

func TestOnlyOurFinalizerIsRemovedAndNoneIsSent(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()
	const foreign = "example.com/backup"

	web := edge.createWork("web", "v1", func(w *workv1.ManifestWork) { w.Finalizers = []string{foreign} }).awaitApplied()
	web.delete().await("has only the foreign finalizer", func(w *workv1.ManifestWork) error {
		return expect(slices.Equal(w.Finalizers, []string{foreign}), "it has %v", w.Finalizers)
	})
	edge.requireRemoved("web")
	edge.requireNo("finalizer on the wire", toEdge, func(m message) bool { return len(m.meta.Finalizers) > 0 })

	// The work lingers on the hub, and a restarted agent must not get it back.
	restarted := time.Now()
	edge.connect()
	edge.createWork("later", "v1").awaitApplied()
	edge.requireNo("spec of the deleted work", isSpec, web.is, since(restarted))
}

func TestWorksOfOtherClustersAreLeftAlone(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig, "--audit-interval=1s")
	var unserved []*work
	for _, edit := range []func(*clusterv1.ManagedCluster){
		func(c *clusterv1.ManagedCluster) { c.Spec.HubAcceptsClient = false },
		func(c *clusterv1.ManagedCluster) { c.Labels = nil },
		func(c *clusterv1.ManagedCluster) { c.Labels[v1alpha1.SourceLabel] = "another" },
		nil, // no ManagedCluster at all
	} {
		edge := f.newEdge(f.clusterName())
		must(t, f.hub.EnsureNamespace(f.ctx, edge.name))
		if edit != nil {
			f.createCluster(edge.name, edit)
		}
		secret := edge.createWork("secret", "v1")
		edge.connect()
		edge.say(reportOf(secret, 1, 1, "forged"))
		unserved = append(unserved, secret)
	}
	bridge.awaitMetricAtLeast(8, "events_total", "direction=in", "outcome=not_served")
	f.addEdge().createWork("web", "v1").awaitApplied()

	for _, secret := range unserved {
		secret.edge.requireNo("message to an unserved cluster", toEdge)
		if got := gate.writes("/namespaces/" + secret.edge.name + "/manifestworks"); len(got) > 0 {
			t.Errorf("the bridge wrote %v", got)
		}
	}

	// Serving starts and stops with the ManagedCluster, and stopping removes nothing.
	first := unserved[0]
	f.patchCluster(first.edge.name, `{"spec":{"hubAcceptsClient":true}}`)
	first.awaitApplied()
	bridge.awaitMetric(2, "works")
	f.patchCluster(first.edge.name, fmt.Sprintf(`{"metadata":{"labels":{%q:null}}}`, v1alpha1.SourceLabel))
	bridge.awaitMetric(1, "works")
	first.set("v2").delete()
	consistently(t, 3*time.Second, "the edge keeps what it had", func() error { return first.edge.runs("secret", "v1") })
}

func TestSpecResyncIsAnsweredWithWhatDiffers(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	edge := f.addEdge()
	same, changed, deleted := edge.createWork("same", "v1"), edge.createWork("changed", "v1"), edge.createWork("deleted", "v1")
	for _, w := range []*work{same, changed, deleted} {
		w.awaitApplied()
	}

	edge.link.Cut()
	cut := time.Now()
	changed.set("v2")
	deleted.delete()
	added := edge.createWork("added", "v1")
	edge.link.Restore()

	changed.awaitApplied()
	added.awaitApplied()
	deleted.awaitGone()
	edge.requireRemoved("deleted")
	edge.requireNo("spec that the edge already had", isSpec, same.is, since(cut))
}

func TestSpecResyncIsNotAnsweredFromAColdCache(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	edge := f.addEdge()
	bridge := f.startBridge("--kubeconfig", gate.kubeconfig, "--stray-grace=1s", "--audit-interval=1s")
	web := edge.createWork("web", "v1").awaitApplied()

	bridge.Kill()
	release := gate.hold(f, func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/manifestworks") })
	restarted := time.Now()
	bridge.start()
	eventually(t, "the bridge is alive", func() error { return bridge.probe("/healthz") })
	edge.say(&wire.Event{
		Kind: wire.Works, Action: wire.SpecResyncRequest, Source: "agent",
		Payload: fmt.Appendf(nil, `{"resourceVersions":[{"resourceID":%q,"resourceVersion":1}]}`, web.uid),
	})
	consistently(t, 3*time.Second, "the bridge is silent and not ready", func() error {
		sent := edge.messages(toEdge, since(restarted))
		return expect(len(sent) == 0 && bridge.probe("/readyz") != nil, "it is ready, or sent %v", sent)
	})
	release()
	web.set("v2").awaitApplied()
	edge.requireRemoved()
}
