package e2e

import (
	"context"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// stockCluster is the one real cluster under all stock agents. Each has its own
// namespace, agent id and broker address, so none sees another's works as its own.
type stockCluster struct {
	*edgeCluster
	garbageCollector *testbed.Process
}

func (c *stockCluster) Stop() {
	c.garbageCollector.Kill()
	c.edgeCluster.Stop()
}

var sharedStockCluster = shared(func(ctx context.Context) (*stockCluster, error) {
	cluster, err := startEdgeCluster(ctx, testbed.HubOptions{Real: true})
	if err != nil {
		return nil, err
	}
	collector, err := testbed.StartProcess("kube-controller-manager",
		"--kubeconfig="+cluster.Kubeconfig, "--controllers=garbage-collector-controller", "--leader-elect=false", "--secure-port=0")
	if err != nil {
		cluster.Stop()
		return nil, err
	}
	return &stockCluster{cluster, collector}, nil
})

type stockWorkAgent struct {
	*site
	edge    *edge
	process *testbed.Process
}

func newStockAgent(e *edge) workAgent {
	e.f.t.Helper()
	cluster, err := sharedStockCluster()
	must(e.f.t, err)
	return &stockWorkAgent{site: e.f.newSite(cluster.edgeCluster, e.name), edge: e}
}

func (s *stockWorkAgent) start(brokerHost string) {
	f, name := s.edge.f, s.edge.name
	f.t.Helper()
	process, err := testbed.StartProcess(stockAgent, "agent",
		"--spoke-cluster-name="+name, "--agent-id="+name, "--cloudevents-client-id="+name+"-work-agent",
		"--workload-source-driver=mqtt", "--workload-source-config="+s.edge.mqttConfig(brokerHost),
		"--kubeconfig="+s.cluster.Kubeconfig, "--namespace="+f.workloadsOf(name), "--listen="+testbed.FreeAddr(), "--disable-leader-election",
		"--appliedmanifestwork-eviction-grace-period="+s.edge.evictAfter.String(), "--status-sync-interval=2s")
	must(f.t, err)
	s.process = process
	f.t.Cleanup(func() {
		if f.t.Failed() {
			f.t.Logf("the stock agent of %s logged:\n%.3000s", name, process.LogTail(8))
		}
	})
}

func (s *stockWorkAgent) kill() {
	if s.process != nil {
		s.process.Kill()
	}
}
