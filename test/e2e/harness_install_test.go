package e2e

import (
	"path/filepath"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

const (
	chartDir      = "../../deploy/chart"
	releaseName   = "ocm-bridge"
	edgeMountPath = "/etc/broker"
	edgeNamespace = "ocm-bridge-agent"
)

// operate runs a bridge command against the fleet's hub, and requires that it succeeds.
func (f *fleet) operate(args ...string) string {
	f.t.Helper()
	return f.succeed(append(args, "--kubeconfig", f.hub.Kubeconfig)...)
}

func (f *fleet) succeed(args ...string) string {
	f.t.Helper()
	out, code := f.command(args...)
	if code != 0 {
		f.t.Fatalf("bridge %v exited with %d:\n%s", args, code, out)
	}
	return out
}

// An installation is the chart with its Mosquitto, set up as docs/install.md says.
type installation struct {
	*fleet
	namespace, pki, brokerAddr string
	mosquitto, bridge          *pod
	brokerProcess              *testbed.Process
}

// install starts the broker, and not the bridge.
func install(t *testing.T, certsFlags ...string) *installation {
	t.Helper()
	needsPrograms(t, "helm, kubectl, kube-apiserver and Mosquitto")
	f := newFleet(t)
	in := &installation{fleet: f, namespace: f.source + "-bridge", pki: t.TempDir(), brokerAddr: testbed.FreeAddr()}
	in.issueCertificates(append(certsFlags, "--host", "127.0.0.1")...)
	in.helm()
	in.mosquitto = f.newPod(f.hub.Hub, in.namespace, "mosquitto", in.brokerAddr)
	in.bridge = f.newPod(f.hub.Hub, in.namespace, releaseName, in.brokerAddr)
	command := in.mosquitto.spec.Containers[0].Command
	in.brokerProcess = in.mosquitto.start(command[0], in.mosquitto.localise(command[1]))
	in.awaitBroker(filepath.Join(in.pki, "bridge"))
	return in
}

func (in *installation) helm(flags ...string) {
	in.t.Helper()
	runProgram(in.t, "", "helm", append([]string{
		"upgrade", "--install", releaseName, chartDir, "--kubeconfig", in.hub.Kubeconfig, "--namespace", in.namespace, "--set",
		"sourceID=" + in.source + ",templateNamespaces={" + in.source + "-templates},profileNamespace=" + in.source + "-inventory",
	}, flags...)...)
}

// issueCertificates runs ocm-bridge certs, which stores the hub's Secrets.
func (in *installation) issueCertificates(flags ...string) {
	in.t.Helper()
	in.operate(append([]string{"certs", "--pki", in.pki, "--apply", "--namespace", in.namespace}, flags...)...)
}

// startBridgeWithLifetime starts the bridge, with the given lifetime for edges' certificates.
func (in *installation) startBridgeWithLifetime(lifetime string) *daemon {
	in.t.Helper()
	in.helm("--set", "issuer.edgeLifetime="+lifetime)
	in.bridge = in.newPod(in.hub.Hub, in.namespace, releaseName, in.brokerAddr)
	return in.bridge.startBridge()
}

// enroll adds a cluster, and returns its name.
func (in *installation) enroll(flags ...string) string {
	in.t.Helper()
	name := in.clusterName()
	in.operate(append([]string{"enroll", name, "--pki", in.pki, "--source-id", in.source,
		"--broker", "mqtts://" + in.brokerAddr, "--image", "registry.example/ocm-bridge:1"}, flags...)...)
	return name
}

func (in *installation) clusterDir(name string) string {
	return filepath.Join(in.pki, "clusters", name)
}
