package e2e

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func needsBuiltInKinds(t *testing.T) {
	t.Helper()
	if !testbed.Real() {
		t.Skip("needs kube-apiserver's built-in kinds or its RBAC: set BRIDGE_E2E=real")
	}
}

func deployment(fields string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $NS, name: web}, spec: {%s selector: {matchLabels: {app: web}},
	  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: example.com/app:1}]}}}}`, fields)
}

func job(name, labels string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: $NS, name: %s, labels: %s},
	  spec: {template: {spec: {restartPolicy: Never, containers: [{name: run, image: example.com/run:1}]}}}}`, name, labels)
}

func TestDefaultStrategySetsRemovesAndKeeps(t *testing.T) {
	e := ownFleet(newFleet(t))
	secret := func(data string) string {
		return `{apiVersion: v1, kind: Secret, metadata: {namespace: $NS, name: login}, stringData: ` + data + `}`
	}
	config := e.object("configmaps", "config")
	config.create(settings("config", `{a: theirs, local: kept}`))

	w := e.createWork("app", "", e.holding(settings("config", `{a: "1", b: "2"}`), secret(`{old: x}`))).applied()
	config.require(".data", `{"a":"1","b":"2","local":"kept"}`)

	w.update(e.holding(settings("config", `{a: "3"}`), secret(`{new: x}`))).applied()
	config.require(".data", `{"a":"3","local":"kept"}`)
	e.object("secrets", "login").require(".data", `{"new":"eA=="}`)
	e.requireRemoved()
}

func TestEditsThatOCMsAgentGetsWrong(t *testing.T) {
	needsBuiltInKinds(t)
	e := ownFleet(newFleet(t))
	account := func(pullSecret string) string {
		return `{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: $NS, name: app}, imagePullSecrets: [{name: ` + pullSecret + `}]}`
	}
	claim := func(labels string) string {
		return `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: $NS, name: data, labels: ` + labels + `},
		  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
	}
	w := e.createWork("app", "", e.holding(account("old"), claim(`{v: a}`), job("once", `{v: a}`), deployment(""))).applied()
	e.object("persistentvolumeclaims", "data").patch(`{spec: {volumeName: bound}}`)

	w.update(e.holding(account("new"), claim(`{v: b}`), job("once", `{v: b}`), deployment("strategy: {type: Recreate},"))).applied()
	e.object("serviceaccounts", "app").require(".imagePullSecrets", `[{"name":"new"}]`)
	e.object("persistentvolumeclaims", "data").require(".metadata.labels.v}{.spec.volumeName", "bbound")
	e.object("jobs.batch", "once").require(".metadata.labels.v", "b")
	e.object("deployments.apps", "web").require(".spec.strategy", `{"type":"Recreate"}`)

	w.update(e.holding(deployment("replicaz: 2,"))).awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "Deployment", "web", "replicaz")
}

func TestCreateOnlyAndReadOnlyChangeNothing(t *testing.T) {
	e := ownFleet(newFleet(t))
	seed, watched := e.object("configmaps", "seed"), e.object("configmaps", "watched")

	creator := e.createWork("seed", "first", e.configuring(seed, `updateStrategy: {type: CreateOnly}`)).awaitApplied()
	seed.patch(`{data: {value: local}}`)
	creator.set("second").applied()
	seed.require(".data.value", "local")
	seed.delete()
	seed.await(".data.value", "second")

	reader := e.createWork("watched", "ours", e.configuring(watched, `updateStrategy: {type: ReadOnly}`))
	reader.awaitCurrent(workv1.WorkAvailable, metav1.ConditionFalse, "watched")
	watched.create(settings("watched", `{value: theirs}`))
	reader.awaitCurrent(workv1.WorkAvailable, metav1.ConditionTrue)

	reader.delete().awaitGone()
	creator.delete().awaitGone()
	watched.require(".data.value}{.metadata.ownerReferences", "theirs")
	e.requireRemoved("seed", "seed")
}

func TestServerSideApplyRespectsOtherManagersUnlessForced(t *testing.T) {
	e := ownFleet(newFleet(t))
	config := e.object("configmaps", "config")
	config.create(settings("config", `{value: theirs}`))
	strategy := func(force bool) workEdit {
		return e.configuring(config, fmt.Sprintf(`updateStrategy: {type: ServerSideApply, serverSideApply: {fieldManager: work-agent-team, force: %t}}`, force))
	}

	w := e.createWork("config", "ours", strategy(false)).awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "someone", ".data.value")
	config.require(".data.value", "theirs")

	w.update(strategy(true)).awaitApplied()
	config.require(`.metadata.managedFields[?(@.operation=="Apply")].manager`, "work-agent-team")
}

func TestIgnoredFieldsStayAsTheEdgeHasThem(t *testing.T) {
	e := ownFleet(newFleet(t))
	config := e.object("configmaps", "config")
	w := e.createWork("config", "", e.holding(settings("config", `{always: "1", untilEdited: "1", ours: "1"}`)),
		e.configuring(config, `updateStrategy: {type: ServerSideApply, serverSideApply: {force: true, ignoreFields: [
		  {condition: OnSpokePresent, jsonPaths: [.data.always]}, {condition: OnSpokeChange, jsonPointers: [/data/untilEdited]}]}}`)).applied()

	config.patch(`{data: {always: local, untilEdited: local, ours: local}}`)
	config.await(".data", `{"always":"local","ours":"1","untilEdited":"local"}`)

	w.update(e.holding(settings("config", `{always: "2", untilEdited: "2", ours: "2"}`))).applied()
	config.require(".data", `{"always":"local","ours":"2","untilEdited":"2"}`)
}

func TestManifestsApplyInAnyOrderAndOneThatFailsHoldsUpNothing(t *testing.T) {
	e := ownFleet(newFleet(t))
	inner := strings.Replace(settings("inner", `{}`), "$NS", "$NS-new", 1)

	early := e.createWork("early", "", e.holding(widget("early", `{}`), settings("beside", `{value: x}`)))
	early.awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "Widget", "early")
	e.awaitWorkload("beside", "x")

	e.createWork("backwards", "", e.holding(widget("w", `{}`), inner, widgetCRD, `{apiVersion: v1, kind: Namespace, metadata: {name: $NS-new}}`)).applied()
	e.object("configmaps", "inner").in(e.name+"-new").require(".metadata.name", "inner")
	e.widget("w").require(".metadata.name", "w")
	early.applied()
}

func TestWorksThatShareAResourceKeepEachOthersFields(t *testing.T) {
	e := ownFleet(newFleet(t))
	config := e.object("configmaps", "config")
	first := e.createWork("first", "", e.holding(settings("config", `{a: "1", both: first}`))).applied()
	second := e.createWork("second", "", e.holding(settings("config", `{b: "2", both: second}`))).applied()

	first.awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "work second")
	config.require(".data", `{"a":"1","b":"2","both":"second"}`)

	second.delete().awaitGone()
	first.applied()
	config.await(".data", `{"a":"1","both":"first"}`)
	e.requireRemoved()
	first.delete().awaitGone()
	e.requireRemoved("config")
}
