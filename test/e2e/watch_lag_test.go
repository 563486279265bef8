package e2e

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/reference"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Each kind has its own watch, so the bridge can see a user's second step before the
// first. These tests stop one watch, and the outcome must be that of the user's order.

const orphanTemplate = `{"spec":{"manifestWorkTemplate":{"deleteOption":{"propagationPolicy":"Orphan"}}}}`

// gatedReference delivers the template web as the reference site, through a bridge behind a gate.
func gatedReference(t *testing.T) (*gate, *edge, *template, ref) {
	t.Helper()
	f := newFleet(t)
	gate := f.startGate()
	f.startTemplateBridge("--kubeconfig", gate.kubeconfig)
	e := f.addEdge()
	web := e.createTemplate("web", "1")
	r := e.createRef("site", web)
	r.awaitRevision(web)
	web.awaitProtected()
	return gate, e, web, r
}

func carries(value string) match {
	return func(m message) bool { return isSpec(m) && strings.Contains(string(m.Payload), `"value":"`+value+`"`) }
}

func TestADeleteSeenBeforeTheTemplatesOrphanPolicyKeepsTheWorkload(t *testing.T) {
	gate, e, web, r := gatedReference(t)
	gate.Stall(kube.Templates.Resource)
	web.patch(orphanTemplate)
	r.delete()

	r.awaitGone()
	must(t, e.runs("web", "1"))
	e.requireRemoved()
}

func TestAForcedDeleteSeenBeforeTheTemplatesOrphanPolicyKeepsTheWorkload(t *testing.T) {
	gate, e, web, r := gatedReference(t)
	gate.Stall(kube.Templates.Resource)
	resume := gate.Stall(kube.References.Resource)
	web.patch(orphanTemplate)
	r.delete()
	r.patch(`{"metadata":{"finalizers":null}}`)
	resume()

	e.await("the edge has let go of the work", r.is, isDeleted)
	must(t, e.runs("web", "1"))
	e.requireRemoved()
}

func TestADeleteWaitsWhileTheTemplateCannotBeRead(t *testing.T) {
	gate, e, web, r := gatedReference(t)
	var failed atomic.Bool
	gate.intercept(func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, kube.Templates.Resource+"/web") && !failed.Swap(true) {
			return http.StatusInternalServerError
		}
		return 0
	})
	gate.Stall(kube.Templates.Resource)
	web.patch(orphanTemplate)
	r.delete()

	r.awaitGone()
	must(t, expect(failed.Load(), "the bridge never read the template"))
	must(t, e.runs("web", "1"))
	e.requireRemoved()
}

func TestANewReferenceNeverGetsARevisionFromBeforeItsTime(t *testing.T) {
	gate, e, web, _ := gatedReference(t)
	gate.Stall(kube.Templates.Resource)
	web.set("2")
	second := e.createRef("second", web)

	e.await("a spec is sent", second.is, isSpec)
	e.requireNo("spec of the replaced revision", second.is, carries("1"))
	second.awaitRevision(web)
}

func TestAReferenceGetsNoEditOfATemplateThatItHasLeft(t *testing.T) {
	gate, e, web, r := gatedReference(t)
	next := e.createTemplate("next", "2")
	gate.Stall(kube.References.Resource)
	r.patch(`{"spec":{"workReference":{"name":"next"}}}`)
	web.set("reused")

	e.await("another spec is sent", r.is, isSpec, func(m message) bool { return m.ResourceVersion != "1" })
	e.requireNo("spec of the template that was left", carries("reused"))
	r.awaitRevision(next)
}

func TestFanOutIgnoresASelectorThatWasReplacedBeforeTheClusterMatched(t *testing.T) {
	gate, e, web, _ := gatedReference(t)
	f := e.f
	web.selectClusters("site=shop")
	f.refIn(f.addShop(), "web").awaitExists()

	gate.Stall(kube.Templates.Resource)
	web.selectClusters("site=office")
	office := f.clusterName()
	f.createCluster(office)
	f.patchCluster(e.name, inShops)
	f.patchCluster(office, `{"metadata":{"labels":{"site":"office"}}}`)

	f.refIn(office, "web").awaitExists()
	must(t, f.refIn(e.name, "web").absent())
	e.requireNo("spec of the template", named("web"))
}

func TestFanOutIgnoresALabelThatWasRemovedBeforeTheSelectorMatched(t *testing.T) {
	gate, e, web, _ := gatedReference(t)
	f := e.f
	former, shop := f.addShop(), f.addShop()
	other := e.createTemplate("other", "1")
	other.selectClusters("site=shop")
	f.refIn(former, "other").awaitExists()
	f.refIn(shop, "other").awaitExists()

	gate.Stall(kube.Clusters.Resource)
	f.patchCluster(former, `{"metadata":{"labels":{"site":"office"}}}`)
	web.selectClusters("site=shop")

	f.refIn(shop, "web").awaitExists()
	eventually(t, "fan-out has read the relabelled cluster", func() error {
		object, err := f.refIn(former, "other").fetch()
		return expect(err != nil || object.DeletionTimestamp != nil, "it still has its reference")
	})
	must(t, f.refIn(former, "web").absent())
}

func TestTheViewShowsADeletionWithTheTemplatesLastPolicy(t *testing.T) {
	e, web, r, _ := viewFixture(t)
	gate := e.f.startGate()
	config, err := clientcmd.BuildConfigFromFlags("", gate.kubeconfig)
	must(t, err)
	view, err := reference.NewView(t.Context(), config, web.namespace)
	must(t, err)
	w := watchFromNow(t, view, e.name)

	resume := sync.OnceFunc(gate.Stall(kube.Templates.Resource))
	gate.intercept(func(r *http.Request) int {
		if r.URL.Query().Has("fieldSelector") { // the view has noticed that it must wait
			resume()
		}
		return 0
	})
	web.patch(orphanTemplate)
	r.delete()
	if work := nextWork(t, w, watch.Deleted); work.Spec.DeleteOption == nil {
		t.Errorf("the deleted work has no delete policy: %+v", work.Spec)
	}
}

func TestAJoinThatRacedItsClusterDoesNotUndoALaterDelete(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	b := f.startBridge("--kubeconfig", gate.kubeconfig)
	gate.Stall(kube.Clusters.Resource)
	gate.Stall("namespaces") // or the join would be refused for the name of one
	s := f.addMember(hourLease).script()
	s.send(wire.Clusters, wire.SpecCreate, clusterv1.ManagedCluster{})
	b.awaitMetricAtLeast(1, "hub_writes_total", "resource=managedclusters", "outcome=conflict")

	must(t, f.hub.clusters.Delete(f.ctx, s.name, metav1.DeleteOptions{}))
	consistently(t, 3*time.Second, "the cluster stays deleted", s.absent)
}
