package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

const inShops = `{"metadata":{"labels":{"site":"shop"}}}`

func (r ref) awaitExists() {
	r.f.t.Helper()
	r.await("exists", func(*v1alpha1.ReferenceWork) error { return nil })
}

func (r ref) requireAlive() {
	r.f.t.Helper()
	if r.get().DeletionTimestamp != nil {
		r.f.t.Fatalf("reference %s is being deleted", r.name)
	}
}

// awaitProblem waits for FannedOut=False with that reason, or for no such condition if it is empty.
func (t *template) awaitProblem(reason string) {
	t.f.t.Helper()
	t.await("reports its selector", func(object *workv1alpha1.ManifestWorkReplicaSet) error {
		found := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionFannedOut)
		return expect(found == nil && reason == "" || found != nil && found.Reason == reason, "want %q, have %v", reason, found)
	})
}

// addShop creates a served cluster that matches site=shop, with no edge.
func (f *fleet) addShop(edits ...func(*clusterv1.ManagedCluster)) string {
	f.t.Helper()
	name := f.clusterName()
	f.createCluster(name, append(edits, func(cluster *clusterv1.ManagedCluster) { cluster.Labels["site"] = "shop" })...)
	return name
}

func TestFanOutFollowsClustersAsTheyComeAndAreRelabelled(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	pending := f.addShop(func(cluster *clusterv1.ManagedCluster) { cluster.Spec.HubAcceptsClient = false })
	foreign := f.otherSource().addShop()
	web := e.createTemplate("web", "1")
	web.selectClusters("site in (shop)")

	f.refIn(f.addShop(), "web").awaitExists()
	for _, cluster := range []string{e.name, pending, foreign} {
		must(t, f.refIn(cluster, "web").absent())
	}
	f.patchCluster(pending, `{"spec":{"hubAcceptsClient":true}}`)
	f.refIn(pending, "web").awaitExists()

	f.patchCluster(e.name, inShops)
	r := f.refIn(e.name, "web")
	r.awaitRevision(web)
	e.awaitWorkload("web", "1")
	f.patchCluster(e.name, `{"metadata":{"labels":{"site":"office"}}}`)
	r.awaitGone()
	e.requireRemoved("web")
}

func TestFanOutRemovesNothingForABadSelectorOrAnUnservedCluster(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	f.patchCluster(e.name, inShops)
	web := e.createTemplate("web", "1")
	web.selectClusters("site=shop")
	r := f.refIn(e.name, "web")
	r.awaitRevision(web)
	office := f.clusterName()
	f.createCluster(office)

	for _, selector := range []string{"", "site in (shop", " "} {
		web.selectClusters(selector)
		web.awaitProblem(v1alpha1.ReasonInvalidSelector)
		must(t, expect(len(slices.DeleteFunc(web.get().Status.Conditions, rollout.Owns)) == 1, "a removal is on record for the selector %q", selector))
		web.selectClusters("site=shop")
		web.awaitProblem("")
	}
	web.patch(`{"metadata":{"annotations":null}}`)
	f.patchCluster(e.name, `{"spec":{"hubAcceptsClient":false},"metadata":{"labels":{"site":null}}}`)
	web.selectClusters("site=shop")

	last := f.addShop()
	f.refIn(last, "web").awaitExists()
	f.patchCluster(last, inOffices)
	f.refIn(last, "web").awaitDeleted() // fan-out has seen all of the above, and the wait is over
	r.requireAlive()
	must(t, f.refIn(office, "web").absent())
	e.requireRemoved()
}

func TestDeletingAClusterDeletesTheReferencesThatFanOutMade(t *testing.T) {
	f := newFleet(t)
	f.startTemplateBridge()
	e := f.addEdge()
	f.patchCluster(e.name, inShops)
	web, mine := e.createTemplate("web", "1"), e.createTemplate("mine", "1")
	users := e.createRef("mine", mine)
	web.selectClusters("site=shop")
	mine.selectClusters("site=office") // would remove it, if it were fan-out's
	made := f.refIn(e.name, "web")
	made.awaitRevision(web)
	users.awaitRevision(mine)

	must(t, f.hub.clusters.Delete(f.ctx, e.name, metav1.DeleteOptions{}))
	made.awaitGone()
	eventually(t, "the cluster is gone", func() error {
		_, err := f.hub.clusters.Get(f.ctx, e.name, metav1.GetOptions{})
		return expect(apierrors.IsNotFound(err), "reading it gives %v", err)
	})
	users.requireAlive()
	e.requireRemoved("web")
}

func TestADeletedClusterStaysUntilItsDeletedWorksAreConfirmed(t *testing.T) {
	f := newFleet(t)
	gate := f.startGate()
	f.startTemplateBridge("--kubeconfig", gate.kubeconfig)
	e := f.addEdge()
	job := e.createWork("job", "1").awaitApplied()
	cluster := customAt[clusterv1.ManagedCluster](f, kube.Clusters, "", e.name)
	cluster.await("is protected", func(object *clusterv1.ManagedCluster) error {
		return expect(len(object.Finalizers) == 1, "it has the finalizers %v", object.Finalizers)
	})

	// The bridge sees the cluster's deletion before the work's.
	e.link.Cut()
	resume := gate.Stall(kube.Works.Resource)
	job.delete()
	cluster.delete()
	e.createTemplate("web", "1").selectClusters(v1alpha1.SourceLabel)
	consistently(t, 2*time.Second, "the cluster stays, and gets nothing new", func() error {
		cluster.get()
		return f.refIn(e.name, "web").absent()
	})
	resume()
	e.link.Restore()
	job.awaitGone()
	cluster.awaitGone()
	e.requireRemoved("job")
}

func TestFanOutPutsNothingBackInATerminatingNamespace(t *testing.T) {
	if !testbed.Real() {
		t.Skip("only the real hub has namespaces")
	}
	f := newFleet(t)
	bridge := f.startTemplateBridge()
	e, _, refs := f.shops(0)
	must(t, f.hub.Kube.CoreV1().Namespaces().Delete(f.ctx, e.name, metav1.DeleteOptions{}))
	refs[0].delete()
	refs[0].awaitGone()
	bridge.awaitMetricAtLeast(1, "hub_writes_total", "resource=referenceworks", "verb=create", "outcome=error")
	consistently(t, 2*time.Second, "the reference stays away", refs[0].absent)
	must(t, expect(!strings.Contains(bridge.Log(), "being terminated"), "the bridge takes it for a failure"))
}
