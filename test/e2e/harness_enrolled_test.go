package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/simedge"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// An enrolledEdge is a real API server that runs the pods in the YAML of ocm-bridge enroll. Where that
// names the stock agent and the suite lacks it, the simulator runs on the same config file.
type enrolledEdge struct {
	*edge
	in       *installation
	cluster  *testbed.Hub
	workPod  *pod
	agentPod *pod    // nil if bridge agent runs in workPod
	agent    *daemon // ocm-bridge agent, in either pod

	stockAgent *testbed.Process
	simulator  *simedge.Edge
}

// withEitherAgent runs a test for each value of --work-agent.
func withEitherAgent(t *testing.T, test func(t *testing.T, agent string)) {
	t.Parallel()
	for _, agent := range []string{"bridge", "stock"} {
		t.Run(agent, func(t *testing.T) { test(t, agent) })
	}
}

func (in *installation) addEnrolledEdge(flags ...string) *enrolledEdge {
	in.t.Helper()
	e := in.newEnrolledEdge(flags...)
	e.kubectl("apply", "--server-side")
	e.startPods()
	return e
}

// newEnrolledEdge applies nothing to the edge.
func (in *installation) newEnrolledEdge(flags ...string) *enrolledEdge {
	t := in.t
	t.Helper()
	cluster, err := testbed.StartHub(in.ctx, testbed.HubOptions{Real: true, Without: []string{"appliedmanifestworks", "clusterclaims"}})
	must(t, err)
	t.Cleanup(cluster.Stop)
	e := &enrolledEdge{edge: &edge{f: in.fleet, name: in.enroll(flags...)}, in: in, cluster: cluster}
	must(t, cluster.EnsureNamespace(in.ctx, e.name)) // for its workloads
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

// startPods replaces the running pods with those that the edge's Deployments ask for now.
func (e *enrolledEdge) startPods() {
	t := e.f.t
	t.Helper()
	if e.stockAgent != nil {
		e.stockAgent.Kill()
	} else if e.simulator != nil {
		e.simulator.Kill()
	}
	if e.agentPod != nil {
		// Kubernetes does not order two Deployments, so the old reporter may well be the last to speak.
		defer e.agent.Stop() //nolint:errcheck // only that it has gone matters
	} else if e.agent != nil {
		must(t, e.agent.Stop())
	}
	e.agentPod, e.agent, e.stockAgent, e.simulator = nil, nil, nil, nil

	deployments, err := e.cluster.Kube.AppsV1().Deployments(edgeNamespace).List(e.f.ctx, metav1.ListOptions{})
	must(t, err)
	for _, deployment := range deployments.Items {
		must(t, expect(deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType, "%s could run two pods at once", deployment.Name))
		if deployment.Name == "bridge-agent" && *deployment.Spec.Replicas > 0 {
			e.agentPod = e.f.newPod(e.cluster, edgeNamespace, deployment.Name, e.in.brokerAddr)
			e.agent = e.agentPod.startBridge()
		}
	}
	e.workPod = e.f.newPod(e.cluster, edgeNamespace, "work-agent", e.in.brokerAddr)
	e.startWorkAgent()
}

func (e *enrolledEdge) startWorkAgent() {
	t, p := e.f.t, e.workPod
	t.Helper()
	e.f.succeed(p.args(p.spec.InitContainers[0])...)
	switch container := p.spec.Containers[0]; {
	case len(container.Command) == 0:
		e.agent = p.startBridge()
	case stockAgent != "":
		e.stockAgent = p.start(stockAgent, slices.Concat(p.args(container), []string{"--listen=" + testbed.FreeAddr()})...)
	default:
		config, topics, err := broker.LoadFile(p.localise(edgeMountPath + "/mqtt.yaml"))
		must(t, err)
		e.simulator, err = simedge.Start(e.f.ctx, simedge.Options{
			Config: simedge.Config{Cluster: e.name, Timing: simedge.InstantTiming()}, Broker: config, Source: e.f.source, Topics: topics,
		})
		must(t, err)
	}
}

// awaitApplied plays the kubelet meanwhile. The stock agent's files follow a renewal, and it exits for a new CA bundle.
func (e *enrolledEdge) awaitApplied(w *work) {
	e.f.t.Helper()
	w.await("is applied", func(object *workv1.ManifestWork) error {
		if e.agentPod != nil {
			e.workPod.syncVolumes()
		}
		if e.stockAgent != nil {
			select {
			case <-e.stockAgent.Done():
				e.startWorkAgent()
			default:
			}
		}
		return appliedAt(object.Generation, object.Status)
	})
}

// deliver creates a work, and waits for the hub to show it applied.
func (e *enrolledEdge) deliver(name string) {
	e.f.t.Helper()
	e.awaitApplied(e.createWork(name, "1"))
	if e.simulator == nil {
		_, err := e.cluster.Kube.CoreV1().ConfigMaps(e.name).Get(e.f.ctx, name, metav1.GetOptions{})
		must(e.f.t, err)
	}
}

func requireNoRightMissing(t *testing.T, daemons ...*daemon) {
	t.Helper()
	for _, d := range daemons {
		if strings.Contains(d.Log(), "forbidden") {
			t.Errorf("bridge %s lacks a right:\n%s", d.args[0], d.Log())
		}
	}
}
