package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func requireText(t *testing.T, output string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), want) {
			t.Fatalf("no %q in:\n%s", want, output)
		}
	}
}

// fail runs a bridge command against the fleet's hub, and requires that it fails with these words.
func (f *fleet) fail(args []string, wanted ...string) {
	f.t.Helper()
	out, code := f.command(append(args, "--kubeconfig", f.hub.Kubeconfig)...)
	if code != 1 {
		f.t.Fatalf("bridge %v exited with %d:\n%s", args, code, out)
	}
	requireText(f.t, out, wanted...)
}

func TestTheInstallPageLeadsToAWorkingEdge(t *testing.T) {
	in := install(t)
	bridge, standby := in.bridge.startBridge(), in.bridge.startBridge()
	checkup := in.succeed(append([]string{"doctor"}, in.bridge.args(in.bridge.spec.Containers[0])[1:]...)...)
	if strings.Contains(checkup, "fix:") {
		t.Errorf("the doctor is not content:\n%s", checkup)
	}

	e := in.addEnrolledEdge()
	e.deliver("web")
	eventually(t, "the edge is healthy, seen and up to date", func() error {
		c := in.status(e.name).Clusters[0]
		return expect(c.Accepted && c.Connected == metav1.ConditionTrue && !c.LastSeen.IsZero() && c.Applied == 1, "it is %+v", c)
	})
	for _, d := range []*daemon{bridge, standby, e.agent} {
		if strings.Contains(d.Log(), "forbidden") {
			t.Errorf("bridge %s lacks a right:\n%s", d.args[0], d.Log())
		}
	}

	// Deleting the CRD would delete each AppliedManifestWork, and with it the workloads that it owns.
	e.kubectl("delete", "--wait=false")
	kept := runProgram(t, "", "kubectl", "--kubeconfig", e.cluster.Kubeconfig, "get", "appliedmanifestworks", "-o", "name")
	if stockAgent != "" {
		requireText(t, kept, "-web")
	}
}

func TestPreparingAnEdgeKeepsTheCRDOfAKlusterlet(t *testing.T) {
	needsPrograms(t, "kubectl and kube-apiserver")
	f := newFleet(t)
	version := func() string {
		return runProgram(t, "", "kubectl", "--kubeconfig", f.hub.Kubeconfig,
			"get", "crd", "appliedmanifestworks.work.open-cluster-management.io", "-o", "jsonpath={.metadata.resourceVersion}")
	}
	before := version()
	if f.operate("prepare-edge"); version() != before {
		t.Error("the CRD was changed")
	}
}

// enrollArgs makes a CA, and returns its directory and the command that enrolls name with it.
func (f *fleet) enrollArgs(name string) (dir string, args []string) {
	dir = f.t.TempDir()
	f.succeed("certs", "--pki", dir, "--host", "mqtt.example.com,other.example.com")
	return dir, []string{"enroll", name, "--pki", dir, "--source-id", f.source, "--broker", "mqtts://mqtt.example.com", "--image", "bridge:1"}
}

func TestEnrollingAgainRenewsOnlyTheCertificate(t *testing.T) {
	f := newFleet(t)
	name := f.clusterName()
	dir, args := f.enrollArgs(name)
	f.operate(args...)
	read := func(file string) string {
		path := filepath.Join(dir, "clusters", name, file)
		info, err := os.Stat(path)
		must(t, err)
		must(t, expect(info.Mode() == 0o600, "%s has the mode %s", file, info.Mode()))
		content, err := os.ReadFile(path)
		must(t, err)
		return string(content)
	}
	accepted := func() bool { return f.status(name).Clusters[0].Accepted }
	key, before := read("tls.key"), strings.Split(read("edge.yaml"), "\n")
	must(t, expect(accepted(), "the cluster is not accepted"))

	f.patchCluster(name, `{"spec":{"hubAcceptsClient":false}}`)
	f.succeed("certs", "--pki", dir)
	must(t, expect(!accepted(), "renewing the fleet accepted a cluster"))
	f.operate("enroll", name, "--pki", dir)
	must(t, expect(!accepted() && read("tls.key") == key, "the cluster was accepted, or its key changed"))
	for i, line := range strings.Split(read("edge.yaml"), "\n") {
		if changed := line != before[i]; changed != strings.HasPrefix(line, "  tls.crt:") {
			t.Errorf("changed is %v for the line %.60q", changed, line)
		}
	}

	f.fail(append(args, "--broker", "mqtts://other.example.com"), "was enrolled with the broker mqtt.example.com:8883")
}

func TestEnrollRefusesWhatCannotWorkAndLeavesNothingBehind(t *testing.T) {
	f := newFleet(t)
	name, foreign, others := f.clusterName(), f.clusterName(), f.clusterName()
	f.createCluster(foreign, func(c *clusterv1.ManagedCluster) { c.Labels = nil })
	f.createCluster(others, func(c *clusterv1.ManagedCluster) { c.Labels[v1alpha1.SourceLabel] = "elsewhere" })
	dir, args := f.enrollArgs(name)
	for _, c := range []struct{ name, flag, want string }{
		{"system:bridge", "--image=x", "is not a valid name"},
		{foreign, "--image=x", "no bridge serves"},
		{others, "--image=x", "belongs to the source elsewhere"},
		{name, "--image=", "give --image"},
		{name, "--broker=", "give --broker"},
		{name, "--broker=mqtt://mqtt.example.com", "mqtts://HOST:PORT"},
		{name, "--broker=mqtts://mqtt.example.com:99999", "SCHEME://HOST:PORT"},
		{name, "--broker=mqtts://unknown.example.com", "ocm-bridge certs --host unknown.example.com"},
		{name, "--work-role=a/b", "--work-role"},
		{name, "--source-id=A", "--source-id"},
		{name, "--lifetime=-1h", "--lifetime"},
		{name, "--pki=" + t.TempDir(), "make a CA with ocm-bridge certs"},
	} {
		f.fail(append(append([]string{"enroll", c.name}, args[2:]...), c.flag), c.want)
	}
	f.fail([]string{"status", name}, "there is no cluster")
	if _, err := os.Stat(filepath.Join(dir, "clusters")); err == nil {
		t.Error("a refused cluster got files")
	}

	f.useOwnHub(testbed.HubOptions{Without: []string{"managedclusters"}})
	f.fail(args, "no ManagedCluster CRD")
}
