package e2e

import (
	"maps"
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

func TestTheInstallPageLeadsToAWorkingEdge(t *testing.T) { withEitherAgent(t, followTheInstallPage) }

func followTheInstallPage(t *testing.T, agent string) {
	in := install(t)
	bridge, standby := in.bridge.startBridge(), in.bridge.startBridge()
	checkup := in.succeed(append([]string{"doctor"}, in.bridge.args(in.bridge.spec.Containers[0])[1:]...)...)
	if strings.Contains(checkup, "fix:") {
		t.Errorf("the doctor is not content:\n%s", checkup)
	}

	var flags []string
	ready := 1
	if agent == "stock" {
		flags, ready = []string{"--work-agent", agent}, 0
	}
	e := in.addEnrolledEdge(flags...)
	must(t, expect((e.agentPod != nil) == (agent == "stock"), "the pod of bridge-agent is %v", e.agentPod))
	e.deliver("web")
	eventually(t, "the edge is healthy, seen and up to date", func() error {
		c := in.status(e.name).Clusters[0]
		return expect(c.Accepted && c.Connected == metav1.ConditionTrue && !c.LastSeen.IsZero() && c.Applied == 1 && c.Ready == ready, "it is %+v", c)
	})
	requireNoRightMissing(t, bridge, standby, e.agent)

	// Deleting the CRD would delete each AppliedManifestWork, and with it the workloads that it owns.
	e.kubectl("delete", "--wait=false")
	kept := runProgram(t, "", "kubectl", "--kubeconfig", e.cluster.Kubeconfig, "get", "appliedmanifestworks", "-o", "name")
	if e.simulator == nil {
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
		if changed := line != before[i]; changed != (strings.HasPrefix(line, "  tls.crt:") || strings.HasPrefix(line, "  join.crt:")) {
			t.Errorf("changed is %v for the line %.60q", changed, line)
		}
	}
}

func TestAnEdgeKeepsItsAgentAndOnlyOursFollowsTheBroker(t *testing.T) {
	f := newFleet(t)
	name := f.clusterName()
	dir, args := f.enrollArgs(name)
	runs := func(image string, flags ...string) {
		t.Helper()
		f.operate(append(args, flags...)...)
		_, agent := edgeManifest(t, filepath.Join(dir, "clusters", name))
		must(t, expect(agent.Image == image, "after %v the work agent is %s, not %s", flags, agent.Image, image))
	}
	const moved = "--broker=mqtts://other.example.com"
	runs("bridge:1")
	runs("work:2", "--work-agent=stock", "--work-image=work:2")
	runs("work:2")
	f.fail(append(args, moved), "was enrolled with the broker mqtt.example.com:8883")
	runs("bridge:1", "--work-agent=bridge")
	f.fail(append(args, "--work-image=work:3"), "add --work-agent stock")
	runs("work:2", "--work-agent=stock")
	runs("bridge:1", "--work-agent=bridge", moved)
	runs("bridge:1", moved)
	f.fail(append(args, "--work-agent=stock", moved), "was enrolled with the broker mqtt.example.com:8883")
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
		{name, "--work-agent=ocm", "bridge or stock"},
		{name, "--work-image=work:1", "add --work-agent stock"},
		{name, "--work-role=a/b", "--work-role"},
		{name, "--label=a b=c", "--label"},
		{name, "--label=" + v1alpha1.SourceLabel + "=x", "the bridge sets"},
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

func TestEnrollTakesManyNamesAndRemembersTheFleet(t *testing.T) {
	f := newFleet(t)
	first, second, third := f.newMember(), f.newMember(), f.newMember()
	dir, args := f.enrollArgs(first.name)
	f.operate(args...)
	f.operate("enroll", first.name, "--pki", dir, "--image", "canary:2", "--label", "tier=gold")
	f.fail([]string{"enroll", second.name, "default", third.name, "--pki", dir, "--source-id", f.source, "--label", "env=prod"}, "default: a cluster cannot be named")
	for _, m := range []member{second, third} {
		secret, agent := edgeManifest(t, filepath.Join(dir, "clusters", m.name))
		requireText(t, string(secret["mqtt.yaml"]), "mqtt.example.com:8883")
		must(t, expect(agent.Image == "bridge:1" && m.get().Labels["env"] == "prod", "%s has %s and %v", m.name, agent.Image, m.get().Labels))
	}
	must(t, expect(first.get().Labels["tier"] == "gold", "enrolling again gave no label"))
}

func TestCertsStoresNothingOfAnotherFleetsCA(t *testing.T) {
	in := install(t)
	before := in.mosquitto.source("broker-tls", true)
	in.fail([]string{"certs", "--pki", t.TempDir(), "--host", "127.0.0.1", "--apply", "--namespace", in.namespace}, "nothing was stored")
	must(t, expect(maps.Equal(before, in.mosquitto.source("broker-tls", true)), "the broker's Secret has changed"))
	for _, name := range []string{"broker-tls", "bridge-tls", "issuer-tls"} {
		for file, content := range in.mosquitto.source(name, true) {
			must(t, expect(content != readText(t, filepath.Join(in.pki, "ca.key")), "%s in %s is the root's key", file, name))
		}
	}
}
