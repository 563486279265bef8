package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func TestEnrollNeverUndoesAnUnacceptanceOrARemoval(t *testing.T) {
	f := newFleet(t)
	m := f.newMember()
	dir, args := f.enrollArgs(m.name)
	enroll := func(accepted bool, says string) {
		t.Helper()
		requireText(t, f.operate(args...), says)
		must(t, expect(m.get().Spec.HubAcceptsClient == accepted, "accepted is not %v", accepted))
	}
	f.createCluster(m.name, func(c *clusterv1.ManagedCluster) {
		c.Spec.HubAcceptsClient, c.Spec.LeaseDurationSeconds = false, 60
	})
	enroll(true, "is accepted") // it was pending
	enroll(true, "is accepted")

	m.accept(false)
	enroll(false, "run ocm-bridge accept "+m.name)
	must(t, os.RemoveAll(filepath.Join(dir, "clusters", m.name))) // the last step of revoking
	enroll(false, "is not accepted")

	m.accept(true)
	m.createWork()
	must(t, f.hub.clusters.Delete(f.ctx, m.name, metav1.DeleteOptions{}))
	enroll(false, "is not accepted")
}

// createWork shows that a namespace made by hand is the cluster's.
func (m member) createWork() { (&edge{f: m.f, name: m.name}).createWork("web", "1") }

// An edge that has only this binding, and settings that list none, is what the first release made.
const plainBindingYAML = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "ocm-bridge-agent:apply"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %s}
subjects: [{kind: ServiceAccount, name: work-agent, namespace: ocm-bridge-agent}]`

func TestApplyingTheEdgesFileLeavesOnlyTheLastWorkRole(t *testing.T) {
	needsPrograms(t, "kubectl and kube-apiserver")
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{}) // it is the edge too
	name := f.clusterName()
	dir, args := f.enrollArgs(name)
	f.operate(args...)
	file := func(base string) string { return filepath.Join(dir, "clusters", name, base) }
	apply := []string{"--kubeconfig", f.hub.Kubeconfig, "apply", "--server-side", "-f"}
	bindings := f.hub.Kube.RbacV1().ClusterRoleBindings()
	requireRoles := func(want ...string) {
		t.Helper()
		list, err := bindings.List(f.ctx, metav1.ListOptions{})
		must(t, err)
		var roles []string
		for _, binding := range list.Items {
			if !strings.HasPrefix(binding.RoleRef.Name, "ocm-bridge-agent:") && slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Name == "work-agent" }) {
				roles = append(roles, binding.RoleRef.Name)
			}
		}
		slices.Sort(roles)
		must(t, expect(slices.Equal(roles, want), "the work agent has %v, not %v", roles, want))
	}
	enrollAs := func(role string) {
		t.Helper()
		f.operate(append(args, "--work-role", role)...)
		runProgram(t, "", "kubectl", append(apply, file("edge.yaml"))...)
	}
	plainEdge := func(onEdge, inSettings string) {
		t.Helper()
		_ = bindings.Delete(f.ctx, "ocm-bridge-agent:apply", metav1.DeleteOptions{}) // if it is there
		runProgram(t, fmt.Sprintf(plainBindingYAML, onEdge), "kubectl", append(apply, "-")...)
		must(t, os.WriteFile(file("settings.json"), fmt.Appendf(nil, `{"workRole":%q}`, inSettings), 0o600))
	}

	plainEdge("cluster-admin", "cluster-admin")
	f.operate("prepare-edge")
	requireRoles("cluster-admin") // a new image under the old file takes nothing away
	for _, role := range []string{"edit", "view", "cluster-admin", "edit", "view"} {
		enrollAs(role)
		requireRoles(role)
	}
	plainEdge("admin", "admin")
	enrollAs("view")
	requireRoles("view")

	// The edge never took the role in its settings, so kubectl refuses that one object, and the pod sees to it.
	account, err := f.hub.ServiceAccountKubeconfig(f.ctx, edgeNamespace, "work-agent")
	must(t, err)
	for _, agent := range []string{"stock", "bridge"} {
		plainEdge("admin", "edit")
		f.operate(append(args, "--work-role", "view", "--work-agent", agent)...)
		requireRoles("admin", "view")
		f.succeed("prepare-edge", "--kubeconfig", account, "--work-agent", agent)
		requireRoles("view")
		enrollAs("view")
		requireRoles("view")
	}
}

func TestAnEdgesPodsRestartOnlyForWhatTheyReadAtStart(t *testing.T) {
	withEitherAgent(t, checkRestarts)
}

func checkRestarts(t *testing.T, agent string) {
	f := newFleet(t)
	name := f.clusterName()
	dir, args := f.enrollArgs(name)
	f.operate(append(args, "--work-agent", agent)...)
	all, stock := "work-agent", ""
	if agent == "stock" {
		all, stock = "bridge-agent work-agent", "work-agent"
	}
	read := func(path ...string) string {
		content, err := os.ReadFile(filepath.Join(path...))
		must(t, err)
		return string(content)
	}
	edgeDir := filepath.Join(dir, "clusters", name)
	deployments := func() (found []appsv1.Deployment) {
		for document := range strings.SplitSeq(read(edgeDir, "edge.yaml"), "\n---\n") {
			var deployment appsv1.Deployment
			if must(t, yaml.Unmarshal([]byte(document), &deployment)); deployment.Kind == "Deployment" {
				found = append(found, deployment)
			}
		}
		return found
	}
	restarts := func(change, want string) {
		t.Helper()
		before := deployments()
		f.succeed("certs", "--pki", dir)
		var restarted []string
		for i, after := range deployments() {
			if !equality.Semantic.DeepEqual(before[i].Spec.Template, after.Spec.Template) {
				restarted = append(restarted, after.Name)
			}
		}
		if got := strings.Join(restarted, " "); got != want {
			t.Errorf("%s restarts %q, not %q", change, got, want)
		}
	}
	editSettings := func(old, edited string) {
		must(t, os.WriteFile(filepath.Join(edgeDir, "settings.json"), []byte(strings.Replace(read(edgeDir, "settings.json"), old, edited, 1)), 0o600))
	}

	restarts("a renewal", "")
	editSettings("mqtt.example.com", "other.example.com")
	restarts("another broker", all)
	editSettings(`"`+f.source+`"`, `"elsewhere"`)
	restarts("another source", all)
	must(t, os.Remove(filepath.Join(edgeDir, "tls.key")))
	restarts("another key, and so another client id", stock)
	next, _ := f.enrollArgs(name)
	must(t, os.WriteFile(filepath.Join(dir, "ca.crt"), []byte(read(dir, "ca.crt")+read(next, "ca.crt")), 0o600))
	restarts("another CA bundle", stock)
}
