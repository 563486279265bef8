package e2e

import (
	"path/filepath"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/operator/enroll"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

const (
	chartDir      = "../../deploy/chart"
	releaseName   = "ocm-bridge"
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
func install(t *testing.T) *installation {
	t.Helper()
	needsPrograms(t, "helm, kubectl, kube-apiserver and Mosquitto")
	f := newFleet(t)
	in := &installation{fleet: f, namespace: f.source + "-bridge", pki: t.TempDir(), brokerAddr: testbed.FreeAddr()}
	must(t, f.hub.EnsureNamespace(f.ctx, in.namespace))
	in.issueCertificates("--host", "127.0.0.1")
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

// issueCertificates runs ocm-bridge certs, and stores the hub's two Secrets.
func (in *installation) issueCertificates(flags ...string) {
	in.t.Helper()
	in.succeed(append([]string{"certs", "--pki", in.pki}, flags...)...)
	kubectl := []string{"--kubeconfig", in.hub.Kubeconfig, "--namespace", in.namespace}
	for _, name := range []string{"broker", "bridge"} {
		secret := runProgram(in.t, "", "kubectl", append(kubectl,
			"create", "secret", "generic", name+"-tls", "--from-file", filepath.Join(in.pki, name), "--dry-run=client", "-o", "yaml")...)
		runProgram(in.t, secret, "kubectl", append(kubectl, "apply", "--server-side", "-f", "-")...)
	}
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

// An enrolledEdge is a real, empty API server to which the YAML of ocm-bridge enroll was applied.
// Its work agent is the stock one if the suite has that, and else the simulator on the same config file.
type enrolledEdge struct {
	*edge
	in                *installation
	cluster           *testbed.Hub
	agentPod, workPod *pod
	agent             *daemon
	stockAgent        *testbed.Process
}

func (in *installation) addEnrolledEdge(flags ...string) *enrolledEdge {
	t := in.t
	t.Helper()
	cluster, err := testbed.StartHub(in.ctx, testbed.HubOptions{Real: true, Without: []string{"appliedmanifestworks", "clusterclaims"}})
	must(t, err)
	t.Cleanup(cluster.Stop)
	e := &enrolledEdge{edge: &edge{f: in.fleet, name: in.enroll(flags...)}, in: in, cluster: cluster}
	must(t, cluster.EnsureNamespace(in.ctx, e.name)) // for its workloads
	e.kubectl("apply", "--server-side")
	e.agentPod = in.newPod(cluster, edgeNamespace, "bridge-agent", in.brokerAddr)
	e.workPod = in.newPod(cluster, edgeNamespace, "work-agent", in.brokerAddr)
	e.agent = e.agentPod.startBridge()
	e.startWorkAgent()
	eventually(t, "the cluster has its namespace on the hub", func() error {
		_, err := in.hub.Kube.CoreV1().Namespaces().Get(in.ctx, e.name, metav1.GetOptions{})
		return err
	})
	return e
}

// kubectl applies or deletes the edge's YAML.
func (e *enrolledEdge) kubectl(args ...string) {
	e.f.t.Helper()
	runProgram(e.f.t, "", "kubectl", append(args, "--kubeconfig", e.cluster.Kubeconfig, "-f", filepath.Join(e.in.clusterDir(e.name), "edge.yaml"))...)
}

func (e *enrolledEdge) startWorkAgent() {
	t, p := e.f.t, e.workPod
	t.Helper()
	e.f.succeed(p.args(p.spec.InitContainers[0])...)
	if stockAgent != "" {
		e.stockAgent = p.start(stockAgent, slices.Concat(p.args(p.spec.Containers[0]), []string{"--listen=" + testbed.FreeAddr()})...)
		return
	}
	config, topics, err := broker.LoadFile(p.localise(enroll.MountPath + "/mqtt.yaml"))
	must(t, err)
	_, err = simedge.Start(e.f.ctx, simedge.Options{
		Config: simedge.Config{Cluster: e.name, Timing: simedge.InstantTiming()}, Broker: config, Source: e.f.source, Topics: topics,
	})
	must(t, err)
}

// deliver creates a work, and waits for the hub to show it applied.
func (e *enrolledEdge) deliver(name string) {
	e.f.t.Helper()
	e.createWork(name, "1").await("is applied", func(object *workv1.ManifestWork) error { return appliedAt(object.Generation, object.Status) })
	if stockAgent != "" {
		_, err := e.cluster.Kube.CoreV1().ConfigMaps(e.name).Get(e.f.ctx, name, metav1.GetOptions{})
		must(e.f.t, err)
	}
}
