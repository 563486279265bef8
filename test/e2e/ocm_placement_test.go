package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// BRIDGE_E2E_WORK_MANAGER names a build of OCM's `work` command.
func TestTheWayOverFromOCMsPlacementLosesNothing(t *testing.T) {
	manager := os.Getenv("BRIDGE_E2E_WORK_MANAGER")
	if manager == "" {
		t.Skip("set BRIDGE_E2E_WORK_MANAGER to OCM's work binary")
	}
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{Real: true})
	kubectl := func(args ...string) {
		t.Helper()
		out, err := exec.CommandContext(f.ctx, "kubectl", append(args, "--kubeconfig", f.hub.Kubeconfig, "--cache-dir", t.TempDir())...).CombinedOutput()
		must(t, expect(err == nil, "kubectl %v: %s", args, out))
	}
	api, err := testbed.ModuleDir(f.ctx, "open-cluster-management.io/api")
	must(t, err)
	crds, _ := filepath.Glob(filepath.Join(api, "cluster/v1beta1/*placement*.crd.yaml"))
	for _, crd := range crds {
		kubectl("create", "-f", crd)
		kubectl("wait", "--for=condition=Established", "-f", crd)
	}
	ocm, err := testbed.StartProcess(manager, "manager", "--kubeconfig", f.hub.Kubeconfig, "--namespace", "default",
		"--listen", testbed.FreeAddr(), "--disable-leader-election", "--feature-gates", "ManifestWorkReplicaSet=true")
	must(t, err)
	t.Cleanup(func() {
		if ocm.Kill(); t.Failed() {
			t.Logf("OCM logged:\n%s", ocm.LogTail(25))
		}
	})
	f.startTemplateBridge()
	e := f.addEdge()
	web, renamed := e.createTemplate("web", "1"), e.createTemplate("renamed", "1")

	kubectl("-n", web.namespace, "create", "-f", f.file("placement.yaml", `
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: shops}
spec: {}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: PlacementDecision
metadata:
  name: shops
  labels: {cluster.open-cluster-management.io/placement: shops, cluster.open-cluster-management.io/decision-group-index: "0"}
`))
	kubectl("-n", web.namespace, "patch", "placementdecision/shops", "--subresource=status", "--type=merge",
		"-p", fmt.Sprintf(`{"status":{"decisions":[{"clusterName":%q,"reason":""}]}}`, e.name))
	for _, placed := range []*template{web, renamed} {
		placed.patch(`{"spec":{"placementRefs":[{"name":"shops"}]}}`)
		placed.await("is placed", func(object *workv1alpha1.ManifestWorkReplicaSet) error {
			return expect(object.Status.Summary.Total == 1, "its status is %+v", object.Status)
		})
		e.awaitWorkload(placed.name, "1")
		placed.selectClusters(v1alpha1.SourceLabel)
		placed.awaitProblem(v1alpha1.ReasonTemplatePlaced)
	}

	// The way that the refusal advises.
	copied := e.createTemplate("copied", "1")
	copied.patch(fmt.Sprintf(`{"spec":{"manifestWorkTemplate":{"workload":{"manifests":%s}}}}`, web.manifests("1")))
	copied.selectClusters(v1alpha1.SourceLabel)
	f.refIn(e.name, "copied").awaitRevision(copied)
	web.delete()
	web.awaitGone()
	eventually(t, "OCM's copy is gone", func() error {
		works, err := f.hub.works(e.name).List(f.ctx, metav1.ListOptions{})
		must(t, err)
		return expect(len(works.Items) == 1, "there are %d works", len(works.Items))
	})
	must(t, e.runs("web", "1"))
	e.requireRemoved()

	// Whoever renames the placement all the same gets the workload back.
	renamed.patch(`{"spec":{"placementRefs":[{"name":"none"}]}}`)
	f.refIn(e.name, "renamed").awaitRevision(renamed)
	e.awaitWorkload("renamed", "1")
	t.Logf("OCM's total is left at %d", renamed.get().Status.Summary.Total)
}
