package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// rebootOffline restarts the agent with its link cut.
func (e *edge) rebootOffline(meanwhile func()) {
	e.link.Cut()
	e.kill()
	meanwhile()
	e.start(e.link.Addr)
}

func TestAgentRepairsAfterARebootWithNoLinkAndReportsLater(t *testing.T) {
	e := ownFleet(newFleet(t))
	config := e.object("configmaps", "config")
	w := e.createWork("config", "wanted", e.configuring(config, `feedbackRules: [{type: JSONPaths, jsonPaths: [{name: note, path: .data.note}]}]`)).awaitApplied()

	e.rebootOffline(config.delete)
	config.await(".data.value", "wanted")
	config.patch(`{data: {value: drifted, note: written offline}}`)
	config.await(".data.value", "wanted")
	config.patch(`{data: {value: null}}`)
	config.await(".data.value", "wanted")

	e.link.Restore()
	w.awaitFeedback("note", "written offline")
}

func TestAgentOutlastsItsAPIServer(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	e := f.newOwnEdge(f.clusterName(), f.startEdgeCluster(testbed.HubOptions{})).add()
	w := e.createWork("config", "1").awaitApplied()

	e.own.cluster.Kill()
	w.set("2").awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "storing the work")
	e.kill()
	e.start(e.link.Addr)
	e.own.daemon.awaitLog("cannot apply works yet")
	must(t, e.own.cluster.Restart(f.ctx))
	w.awaitApplied()
}

func TestFightWithAnotherControllerBacksOffAndIsReported(t *testing.T) {
	e := ownFleet(newFleet(t))
	config := e.object("configmaps", "config")
	w := e.createWork("config", "ours").awaitApplied()

	rounds := 0
	w.await("reports the fight", func(object *workv1.ManifestWork) error {
		if config.field(".data.value") == "ours" {
			config.patch(`{data: {value: theirs}}`)
			rounds++
		}
		return says(object, workv1.WorkApplied, metav1.ConditionFalse, `"someone" keeps changing`)
	})
	must(t, expect(rounds < 10, "the agent fought %d rounds before it said so", rounds))
	w.awaitApplied() // once the other side gives up
}

func TestWorksAtRestCauseNoRequests(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	e, gate := f.gatedEdge()
	var mu sync.Mutex
	var requests []string
	gate.Intercept(func(r *http.Request) int {
		mu.Lock()
		defer mu.Unlock()
		if !r.URL.Query().Has("watch") && !aboutTheClusterItself(r) {
			requests = append(requests, r.Method+" "+r.URL.Path)
		}
		return 0
	})
	none := func() error {
		mu.Lock()
		defer mu.Unlock()
		defer func() { requests = nil }()
		return expect(len(requests) == 0, "the agent made the requests %q", requests)
	}
	e.add().createWork("app", "", e.holding(widgetCRD, widget("w", `{}`), settings("config", `{value: x}`)),
		e.configuring(e.widget("w"), `feedbackRules: [{type: JSONPaths, jsonPaths: [{name: count, path: .status.count}]}]`)).applied()
	w := e.createWork("shares", "", e.holding(settings("config", `{value: x}`))).applied()
	eventually(t, "the agent comes to rest", func() error {
		time.Sleep(time.Second) // rest is a time without requests
		return none()
	})

	e.widget("w").patch(`{status: {count: 1}}`)
	e.object("configmaps", "config").patch(`{data: {theirs: x}}`)
	(&work{edge: e, name: "app"}).awaitFeedback("count", "1")
	consistently(t, 2*time.Second, "changes by others cost no request either", none)
	w.applied()
}

// aboutTheClusterItself matches what the agent reads for its heartbeat and the cluster's facts.
func aboutTheClusterItself(r *http.Request) bool {
	return slices.Contains([]string{"/version", "/livez", "/api/v1", "/api/v1/nodes", "/apis/cluster.open-cluster-management.io/v1alpha1/clusterclaims"}, r.URL.Path)
}

// In these tests a Widget stands in for a Job, and has run once it has been created.
const completeWhenDone = `conditionRules: [{condition: Complete, type: CEL, celExpressions: ["has(object.status) && object.status.done"]}]`

func TestCompletedWorkNeverRunsAgainWhateverTheAgentMissed(t *testing.T) {
	e := ownFleet(newFleet(t))
	e.createWork("kinds", "", e.holding(widgetCRD)).applied()
	run := func(name string) (*work, object) {
		return e.createWork(name, "", e.holding(widget(name, `{}`)), e.configuring(e.widget(name), completeWhenDone)).applied(), e.widget(name)
	}
	unheard, unheardJob := run("unheard")
	unseen, unseenJob := run("unseen")
	canary := e.createWork("canary", "x").awaitApplied()

	// One completes while the hub cannot hear of it, the other while the agent is down. Both are cleaned up.
	e.link.Cut()
	unheardJob.patch(`{status: {done: true}}`)
	unheardJob.delete()
	e.removeByHand("canary")
	e.awaitWorkload("canary", "x")
	eventually(t, "the completion is stored", func() error {
		return expect(strings.Contains(e.own.daemon.Log(), "has completed"), "the agent has not said so")
	})
	e.rebootOffline(func() {
		unseenJob.patch(`{status: {done: true}}`)
		unseenJob.delete()
	})
	e.link.Restore()

	unheard.awaitCurrent(workv1.WorkComplete, metav1.ConditionTrue)
	unseen.awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "may have completed")
	e.connect()
	canary.set("y").awaitApplied()
	unheard.awaitCurrent(workv1.WorkComplete, metav1.ConditionTrue).awaitCurrent("Ready", metav1.ConditionTrue)
	unheardJob.require(".metadata.name", "absent")
	unseenJob.require(".metadata.name", "absent")

	unseen.update(e.holding(widget("unseen", `{attempt: 2}`))).applied()
	unseenJob.require(".spec.attempt", "2")
}
