package e2e

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// sharedEdgeCluster is under most of our agents. Each has its own namespaces and agent id there.
var sharedEdgeCluster = shared(func(ctx context.Context) (*edgeCluster, error) {
	return startEdgeCluster(ctx, testbed.HubOptions{})
})

// An ownAgent is `bridge agent --apply-works` as a process. Its settings count from the next connect.
type ownAgent struct {
	*site
	edge   *edge
	daemon *daemon // nil until it first starts

	kubeconfig string // an administrator's by default
	namespace  string // of its state
	id         string
	flags      []string
}

var ownAgentCount atomic.Int32

// addOwnEdge is addEdge with our agent, whichever the other tests use.
func (f *fleet) addOwnEdge() *edge {
	f.t.Helper()
	return f.newOwnEdge(f.clusterName(), nil).add()
}

// newOwnEdge is newEdge with our agent, on the shared cluster if cluster is nil.
func (f *fleet) newOwnEdge(name string, cluster *edgeCluster) *edge {
	f.t.Helper()
	if cluster == nil {
		var err error
		cluster, err = sharedEdgeCluster()
		must(f.t, err)
	}
	id := fmt.Sprint("agent-", ownAgentCount.Add(1))
	must(f.t, cluster.EnsureNamespace(f.ctx, id))
	return f.newEdgeWith(name, func(e *edge) workAgent {
		e.own = &ownAgent{site: f.newSite(cluster, name), edge: e, kubeconfig: cluster.Kubeconfig, namespace: id, id: id}
		return e.own
	})
}

func (a *ownAgent) start(brokerHost string) {
	a.f.t.Helper()
	a.daemon = a.f.launch(append([]string{
		"agent", "--apply-works", "--cluster-name", a.edge.name, "--kubeconfig", a.kubeconfig, "--namespace", a.namespace, "--agent-id", a.id,
		"--mqtt-config", a.edge.mqttConfig(brokerHost),
	}, a.flags...))
}

// needsStockAgent skips a test about a trait of OCM's agent and its simulator, if the agent is ours.
func (e *edge) needsStockAgent(because string) {
	e.f.t.Helper()
	if e.own != nil {
		e.f.t.Skip("not for our agent: " + because)
	}
}

// proofOfMetadata matches the messages that show a work's labels and annotations. OCM's agent echoes them, and ours does not.
func (e *edge) proofOfMetadata() match {
	if e.own != nil {
		return isSpec
	}
	return isStatus
}

func (a *ownAgent) kill() {
	if a.daemon != nil {
		a.daemon.Kill()
	}
}
