package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func (e *edge) workloads() (names []string) {
	e.f.t.Helper()
	list, err := e.own.configMaps.List(e.f.ctx, metav1.ListOptions{})
	must(e.f.t, err)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

func (e *edge) awaitWorkloads(names ...string) {
	e.f.t.Helper()
	slices.Sort(names)
	eventually(e.f.t, "only the wanted workloads remain", func() error {
		got := e.workloads()
		return expect(slices.Equal(got, names), "the edge has %q, want %q", got, names)
	})
}

// requireNoState checks that the agent has kept nothing of its works.
func (e *edge) requireNoState() {
	e.f.t.Helper()
	secrets, err := e.own.cluster.Kube.CoreV1().Secrets(e.own.namespace).List(e.f.ctx, metav1.ListOptions{})
	must(e.f.t, err)
	owners, err := e.own.cluster.appliedWorks.List(e.f.ctx, metav1.ListOptions{})
	must(e.f.t, err)
	owners.Items = slices.DeleteFunc(owners.Items, func(o workv1.AppliedManifestWork) bool { return o.Spec.AgentID != e.own.id })
	must(e.f.t, expect(len(secrets.Items)+len(owners.Items) == 0, "the edge still has %v and %v", secrets.Items, owners.Items))
}

func TestEditRightAfterTheCreateLeavesNothingBehind(t *testing.T) {
	e := ownFleet(newFleet(t))
	var wanted []string
	for i := range 20 {
		a, b := fmt.Sprint("a", i), fmt.Sprint("b", i)
		w := e.createWork(b, "", e.holding(settings(a, `{}`), settings(b, `{}`)))
		time.Sleep(time.Duration(i) * time.Millisecond) // the edit lands at another point each time
		w.update(e.holding(settings(b, `{}`)))
		wanted = append(wanted, b)
	}
	e.awaitWorkloads(wanted...)
}

func TestDeleteOptionsDecideWhatStays(t *testing.T) {
	e := ownFleet(newFleet(t))
	pair := func(name string) workEdit { return e.holding(settings(name+"-a", `{}`), settings(name+"-b", `{}`)) }
	works := []*work{
		e.createWork("foreground", "", pair("foreground")),
		e.createWork("orphan", "", pair("orphan"), orphanAll),
		e.createWork("selective", "", pair("selective"), e.with(`{deleteOption: {propagationPolicy: SelectivelyOrphan,
		  selectivelyOrphans: {orphaningRules: [{resource: configmaps, namespace: $NS, name: selective-a}]}}}`)),
	}
	for _, w := range works {
		w.applied().delete()
	}
	for _, w := range works {
		w.awaitGone()
	}
	e.awaitWorkloads("orphan-a", "orphan-b", "selective-a")
	e.object("configmaps", "selective-a").require(".metadata.ownerReferences", "")
	e.requireNoState()
}

func TestDeleteWaitsForFinalizersAndSaysSo(t *testing.T) {
	e := ownFleet(newFleet(t))
	w := e.createWork("app", "", e.holding(widgetCRD, widget("w", `{}`), settings("operator", `{value: x}`))).applied()
	e.widget("w").patch(`{metadata: {finalizers: [example.com/cleanup]}}`)

	w.delete().await("names the finalizer", func(object *workv1.ManifestWork) error {
		return expect(strings.Contains(fmt.Sprint(object.Status.Conditions), "example.com/cleanup"), "it has %v", object.Status.Conditions)
	})
	must(t, e.runs("operator", "x"))

	e.widget("w").patch(`{metadata: {finalizers: null}}`)
	w.awaitGone()
	e.requireRemoved("operator")
}

func TestRepairLeavesOffAFinalizerThatWasRemoved(t *testing.T) {
	e := ownFleet(newFleet(t))
	config := e.object("configmaps", "config")
	w := e.createWork("app", "", e.holding(
		`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: config, finalizers: [example.com/hold]}, data: {value: ours}}`)).applied()
	config.require(".metadata.finalizers", `["example.com/hold"]`)

	config.patch(`{metadata: {finalizers: null}, data: {value: local}}`)
	config.await(".data.value", "ours")
	config.require(".metadata.finalizers", "")

	w.delete().awaitGone()
	e.requireRemoved("config")
}

func TestResourceThatMovesBetweenWorksIsNeverDeleted(t *testing.T) {
	e := ownFleet(newFleet(t))
	moving, staying := settings("moving", `{value: x}`), settings("staying", `{}`)
	from := e.createWork("from", "", e.holding(moving, staying)).applied()

	// The spec that gains it is lost for longer than any grace period would last.
	deliver := e.drop(isSpec, named("to"))
	from.update(e.holding(staying))
	to := e.createWork("to", "", e.holding(moving))
	e.awaitCount(2, "the agent asks again whether it may delete", func(m message) bool { return m.Action == wire.SpecSettleRequest })
	deliver()
	e.connect()
	to.applied()
	from.awaitCurrent("Ready", metav1.ConditionTrue)

	// It moves back, and this time its work is deleted first.
	to.delete()
	from.update(e.holding(moving, staying)).applied()
	to.awaitGone()
	e.requireRemoved()

	from.delete().awaitGone()
	e.requireRemoved("moving", "staying")
}

func TestNamespaceAndCRDStayWhileAnotherWorkNeedsThem(t *testing.T) {
	e := ownFleet(newFleet(t))
	base := e.createWork("base", "", e.holding(widgetCRD, `{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}`, settings("base", `{}`))).applied()
	e.createWork("user", "", e.holding(widget("w", `{}`))).applied()

	base.delete().awaitCondition(workv1.WorkDeleting, metav1.ConditionTrue)
	e.awaitWorkloads()
	base.await("names the work that it waits for", func(object *workv1.ManifestWork) error {
		return expect(strings.Contains(fmt.Sprint(object.Status.Conditions), "of work user"), "it has %v", object.Status.Conditions)
	})
	e.widget("w").require(".metadata.deletionTimestamp", "")
	e.object("namespaces", e.name).in("").require(".metadata.deletionTimestamp", "")
}

func TestNoWorkTakesTheAgentWithIt(t *testing.T) {
	e := ownFleet(newFleet(t))
	home := e.own.namespace
	e.createWork("other", "x").awaitApplied()
	w := e.createWork("self", "", e.holding(
		`{apiVersion: v1, kind: Namespace, metadata: {name: `+home+`, labels: {team: edge}}}`,
		`{apiVersion: v1, kind: Secret, metadata: {namespace: `+home+`, name: broker}, stringData: {key: x}}`))
	w.awaitCurrent(workv1.WorkApplied, metav1.ConditionTrue, "the agent's own")

	w.delete().awaitGone()
	e.object("namespaces", home).in("").require(".metadata.labels.team}{.metadata.deletionTimestamp}{.metadata.ownerReferences", "edge")
	e.object("secrets", "broker").in(home).require(".data.key", "eA==")

	e.createWork("key", "", e.holding(`{apiVersion: v1, kind: Secret, metadata: {namespace: `+home+`, name: credentials}}`)).
		awaitCurrent(workv1.WorkApplied, metav1.ConditionFalse, "its works or its key")
}

// The agent is killed at each of its writes, and that write lands all the same, as one in flight does.
func TestNoKillLeaksOrLosesAResource(t *testing.T) {
	f := newFleet(t)
	f.startBridge()
	e, gate := f.gatedEdge()
	e.add()

	var landed sync.Map
	doomed, kills := make(chan chan struct{}), 0
	gate.Intercept(func(r *http.Request) int {
		if r.Method == http.MethodGet || strings.HasSuffix(r.URL.Path, "reviews") || strings.Contains(r.URL.Path, "customresourcedefinitions") {
			return 0
		}
		body, _ := io.ReadAll(r.Body) // the API server refuses what is cut short
		r.Body = io.NopCloser(bytes.NewReader(body))
		if _, again := landed.Load(r.URL.Path + string(body)); again {
			return 0
		}
		killed := make(chan struct{})
		select {
		case doomed <- killed:
			<-killed
			*r = *r.WithContext(f.ctx)
			landed.Store(r.URL.Path+string(body), true)
			return 0
		case <-r.Context().Done(): // the agent was killed for another write
			return http.StatusServiceUnavailable
		}
	})
	survive := func(what string, done func() error) {
		t.Helper()
		eventually(t, what, func() error {
			select {
			case killed := <-doomed:
				e.kill()
				close(killed)
				kills++
				e.start(e.link.Addr)
			default:
			}
			return done()
		})
	}
	has := func(names ...string) func() error {
		return func() error { return expect(slices.Equal(e.workloads(), names), "the edge has %q", e.workloads()) }
	}

	w := e.createWork("app", "", e.holding(settings("dropped", `{}`), settings("kept", `{}`)))
	survive("the first resource exists", func() error { return expect(len(e.workloads()) > 0, "none does") })
	w.update(e.holding(settings("added", `{}`), settings("kept", `{}`)))
	survive("the edit is applied", has("added", "kept"))
	if slices.Contains(e.removed(), "kept") {
		t.Fatal("the resource that stays was deleted on the way")
	}
	w.delete()
	survive("the work is gone", func() error {
		_, err := w.fetch()
		return expect(err != nil, "it is not")
	})
	must(t, has()())
	e.requireNoState()
	must(t, expect(kills >= 10, "the agent was killed only %d times", kills))
}
