package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// BRIDGE_E2E_REGISTRATION names a build of OCM's `registration` command.
func TestNeitherTheBridgeNorOCMsHubControllerLoopsOnWrites(t *testing.T) {
	controller := os.Getenv("BRIDGE_E2E_REGISTRATION")
	if controller == "" {
		t.Skip("set BRIDGE_E2E_REGISTRATION to OCM's registration binary")
	}
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{Real: true})
	api, err := testbed.ModuleDir(f.ctx, "open-cluster-management.io/api")
	must(t, err)
	crds, _ := filepath.Glob(filepath.Join(api, "cluster/v1beta2/*.crd.yaml"))
	for _, crd := range crds {
		must(t, exec.CommandContext(f.ctx, "kubectl", "--kubeconfig", f.hub.Kubeconfig, "create", "-f", crd).Run())
	}
	ocm, err := testbed.StartProcess(controller, "controller", "--kubeconfig", f.hub.Kubeconfig, "--namespace", "default",
		"--listen", testbed.FreeAddr(), "--disable-leader-election", "--feature-gates", "ClusterProfile=true")
	must(t, err)
	t.Cleanup(func() {
		if ocm.Kill(); t.Failed() {
			t.Logf("OCM logged:\n%s", ocm.LogTail(25))
		}
	})
	b := f.startBridge()

	// rests requires that for longer than two grace periods nobody writes anything but leases.
	const period = 35 * time.Second
	writes := func() (objects, leases int) {
		metrics, err := f.hub.Metrics(f.ctx)
		must(t, err)
		return metrics.Writes("resource=managedclusters|managedclusteraddons|clusterprofiles|namespaces"), int(b.metric("hub_writes_total", "resource=leases"))
	}
	last := 0
	rests := func(state string, holds func() error) {
		t.Helper()
		eventually(t, "the cluster is "+state, holds)
		var objects, leases int
		eventually(t, "the writes have ended", func() error {
			before, _ := writes()
			time.Sleep(3 * time.Second)
			objects, leases = writes()
			return expect(objects == before, "they go on")
		})
		consistently(t, period, "the cluster rests "+state, func() error {
			now, _ := writes()
			return errors.Join(holds(), expect(now == objects, "there were %d more writes", now-objects))
		})
		_, renewals := writes()
		t.Logf("%s: %d writes by all sides to get there, then none but %d lease renewals in %s", state, objects-last, renewals-leases, period)
		last = objects
	}

	m, link := f.newMember(), f.proxy(f.broker.Addr)
	l := m.startLibrary(viaAddr(link.Addr))
	m.get()
	f.patchCluster(m.name, `{"spec":{"hubAcceptsClient":true,"leaseDurationSeconds":3}}`)
	m.awaitCondition(clusterv1.ManagedClusterConditionHubAccepted, "True")
	m.awaitLease()
	m.createAddOn("logs", nil)
	l.patchAddOn("logs", conditionPatch("Available", "True"))
	is := func(available metav1.ConditionStatus) func() error {
		return func() error {
			addOn, err := m.addOns().Get(f.ctx, "logs", metav1.GetOptions{})
			must(t, err)
			cluster := m.get()
			tainted := slices.ContainsFunc(cluster.Spec.Taints, func(taint clusterv1.Taint) bool { return taint.Key == clusterv1.ManagedClusterTaintUnreachable })
			return errors.Join(conditionIs(cluster.Status.Conditions, clusterAvailable, available), conditionIs(addOn.Status.Conditions, "Available", available),
				expect(tainted == (available == "Unknown"), "OCM's taints are %v", cluster.Spec.Taints),
				expect(meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionClockSynced), "OCM doubts the clock"))
		}
	}
	rests("joined", is("True"))
	profile := m.awaitProfile("it is synced", profileHealthy("True"))
	link.Cut()
	rests("offline", is("Unknown"))
	link.Restore()
	rests("back", is("True"))

	// OCM alone marks the cluster while the bridge is away, and the bridge's return undoes that.
	b.Kill()
	eventually(t, "OCM marks the cluster", is("Unknown"))
	b.restart()
	rests("back after the bridge's outage", is("True"))
	if m.awaitProfile("it is synced", profileHealthy("True")).UID != profile.UID {
		t.Error("the profile was deleted on the way")
	}

	must(t, f.hub.clusters.Delete(f.ctx, m.name, metav1.DeleteOptions{}))
	eventually(t, "the cluster and its profile are gone", func() error { return errors.Join(m.absent(), m.noProfile()) })
}
