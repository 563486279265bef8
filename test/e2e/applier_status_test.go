package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// awaitFeedback waits until a manifest reports the value under that name.
func (w *work) awaitFeedback(name, want string) {
	w.edge.f.t.Helper()
	w.await("reports "+name+"="+want, func(object *workv1.ManifestWork) error {
		got := map[string]string{}
		for _, manifest := range object.Status.ResourceStatus.Manifests {
			for _, value := range manifest.StatusFeedbacks.Values {
				switch v := value.Value; v.Type {
				case workv1.Integer:
					got[value.Name] = fmt.Sprint(*v.Integer)
				case workv1.Boolean:
					got[value.Name] = fmt.Sprint(*v.Boolean)
				case workv1.String:
					got[value.Name] = *v.String
				case workv1.JsonRaw:
					got[value.Name] = "raw " + *v.JsonRaw
				}
			}
		}
		return expect(got[name] == want, "it reports %v", got)
	})
}

func TestFeedbackCarriesWholeValues(t *testing.T) {
	e := ownFleet(newFleet(t))
	w := e.createWork("app", "", e.holding(widgetCRD, widget("w", `{ports: [{port: 80}, {port: 443}]}`)), e.configuring(e.widget("w"),
		`feedbackRules: [{type: JSONPaths, jsonPaths: [{name: ports, path: ".spec.ports[*].port"}, {name: status, path: .status}]}]`))
	w.awaitFeedback("ports", "raw [80,443]")
	e.widget("w").patch(`{status: {up: true}}`)
	w.awaitFeedback("status", `raw {"up":true}`)
}

func TestReadyFollowsAnyKindsConditionsOnWorksAndInStatus(t *testing.T) {
	f := newFleet(t)
	e := ownFleet(f)
	w := e.createWork("app", "", e.holding(widgetCRD, widget("w", `{}`))).awaitCurrent(v1alpha1.ConditionReady, metav1.ConditionTrue)
	condition := func(kind string) string {
		return `{status: {conditions: [{type: ` + kind + `, status: "True", reason: Because, message: the disk is full}]}}`
	}
	e.widget("w").patch(condition("Reconciling"))
	w.awaitCurrent(v1alpha1.ConditionReady, metav1.ConditionUnknown, "Widget", "the disk is full")
	e.widget("w").patch(condition("Stalled"))
	w.awaitCurrent(v1alpha1.ConditionReady, metav1.ConditionFalse, "Widget", "the disk is full").applied()

	output, _ := f.command("status", "--kubeconfig", f.hub.Kubeconfig, "--source-id", f.source, e.name)
	must(t, expect(strings.Contains(output, "the disk is full"), "status printed:\n%s", output))
}

// The test plays the controllers and the kubelet.
func TestReadyNamesWhyPodsDoNotRun(t *testing.T) {
	needsBuiltInKinds(t)
	e := ownFleet(newFleet(t))
	e.object("serviceaccounts", "default").create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`)
	web := e.createWork("web", "", e.holding(deployment(""))).awaitCurrent(v1alpha1.ConditionReady, metav1.ConditionUnknown, "Deployment", "web")

	e.object("deployments.apps", "web").patch(`{status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, conditions: [
	  {type: Progressing, status: "True", reason: ReplicaSetUpdated, message: 'ReplicaSet "web-abc" is progressing.'}]}}`)
	set := e.object("replicasets.apps", "web-abc")
	set.create(strings.NewReplacer("Deployment", "ReplicaSet", "name: web}", `name: web-abc, ownerReferences: [{apiVersion: apps/v1, kind: Deployment,
	  name: web, controller: true, uid: `+e.object("deployments.apps", "web").field(".metadata.uid")+`}]}`).Replace(deployment("")))
	pod := e.object("pods", "web-abc-x")
	pod.create(`{apiVersion: v1, kind: Pod, metadata: {name: web-abc-x, labels: {app: web, pod-template-hash: abc},
	  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: ` + set.field(".metadata.uid") + `, controller: true}]}, spec: {containers: [{name: app, image: example.com/app:1}]}}`)
	pod.patch(`{status: {containerStatuses: [{name: app, image: example.com/app:1, imageID: "", ready: false, restartCount: 0, state: {waiting: {reason: ImagePullBackOff}}}]}}`)
	web.awaitCurrent(v1alpha1.ConditionReady, metav1.ConditionFalse, "Deployment", "example.com/app:1").applied()

	once := e.object("jobs.batch", "once")
	run := e.createWork("once", "", e.holding(job("once", `{}`)), e.configuring(once, `conditionRules: [{type: WellKnownConditions, condition: Complete}]`))
	run.awaitCurrent(v1alpha1.ConditionReady, metav1.ConditionUnknown, "has not finished")
	const failure = `status: "True", reason: BackoffLimitExceeded, message: Job has reached the specified backoff limit`
	once.patch(`{status: {startTime: "2026-01-01T00:00:00Z", conditions: [{type: FailureTarget, ` + failure + `}, {type: Failed, ` + failure + `}]}}`)
	run.awaitCurrent(workv1.WorkComplete, metav1.ConditionTrue).awaitCurrent(v1alpha1.ConditionReady, metav1.ConditionFalse, "Job", "backoff limit")
}

func TestStatusIsValidWhateverWentWrong(t *testing.T) {
	e := ownFleet(newFleet(t))
	long := e.createWork("long", "", e.holding(settings("long", `{list: [`+strings.Repeat("x", 40_000)+`]}`)))
	named := e.createWork("named", "x", e.configuring(e.object("configmaps", "named"), `conditionRules: [{condition: Is Ready, type: CEL, celExpressions: ["true"]}]`))

	long.awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, ".data.list", "xxx … xxx")
	named.awaitApplied()
	must(t, expect(strings.Contains(fmt.Sprint(named.get().Status), "Is Ready"), "nothing names the rule in %v", named.get().Status))
	for _, w := range []*work{long, named} {
		must(t, expect(!strings.Contains(fmt.Sprint(w.get().Status.Conditions), v1alpha1.ConditionStatusStored), "the hub could not store it whole: %v", w.get().Status))
	}
}

func TestFlappingStatusIsRateLimitedAndEndsRight(t *testing.T) {
	e := ownFleet(newFleet(t))
	w := e.createWork("app", "", e.holding(widgetCRD, widget("w", `{}`)),
		e.configuring(e.widget("w"), `feedbackRules: [{type: JSONPaths, jsonPaths: [{name: count, path: .status.count}]}]`)).applied()
	started := time.Now()
	for i := range 100 {
		e.widget("w").patch(fmt.Sprintf(`{status: {count: %d}}`, i))
	}
	w.awaitFeedback("count", "99")
	sent := len(e.messages(since(started), func(m message) bool { return m.Action == wire.StatusUpdate }))
	allowed := 12 + int(time.Since(started)/(10*time.Second))
	must(t, expect(sent <= allowed, "the agent sent %d statuses, and may send %d", sent, allowed))
}
