package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	clusterclient "open-cluster-management.io/api/client/cluster/clientset/versioned/typed/cluster/v1"
	workclient "open-cluster-management.io/api/client/work/clientset/versioned/typed/work/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A hub is an API server with an administrator's clients.
type hub struct {
	*testbed.Hub
	works    func(namespace string) workclient.ManifestWorkInterface
	clusters clusterclient.ManagedClusterInterface
	dynamic  *dynamic.DynamicClient

	bridgeKubeconfig string // has only the chart's rights
}

func startHub(ctx context.Context, options testbed.HubOptions) (*hub, error) {
	server, err := testbed.StartHub(ctx, options)
	if err != nil {
		return nil, err
	}
	account, err := chartAccount(ctx, server)
	if err != nil {
		server.Stop()
		return nil, err
	}
	return &hub{
		Hub:      server,
		works:    workclient.NewForConfigOrDie(server.Config).ManifestWorks,
		clusters: clusterclient.NewForConfigOrDie(server.Config).ManagedClusters(),
		dynamic:  dynamic.NewForConfigOrDie(server.Config),

		bridgeKubeconfig: account,
	}, nil
}

// A fleet is one test's share of a hub and a broker: a source id, its bridges and its clusters.
// Its methods, and those of what they return, fail the test on any error.
type fleet struct {
	t      *testing.T
	ctx    context.Context
	hub    *hub
	broker *testbed.Broker
	source string
	topics wire.Topics // where edges and injected messages go

	// sharedNamespace, if set before edges are added, has all their workloads.
	sharedNamespace string
	clusterCount    int
}

var fleetCount atomic.Int32

// newFleet makes the test parallel. Nothing runs yet: call startBridge and addEdge in any order.
func newFleet(t *testing.T) *fleet {
	t.Helper()
	t.Parallel()
	return newSerialFleet(t)
}

func newSerialFleet(t *testing.T) *fleet {
	t.Helper()
	must(t, dependOnSource())
	f := &fleet{t: t, ctx: t.Context()}
	var err error
	f.hub, err = sharedHub()
	must(t, err)
	f.broker, err = sharedBroker()
	must(t, err)
	return f.otherSource()
}

// otherSource returns a second fleet on the same hub and broker.
func (f *fleet) otherSource() *fleet {
	source := fmt.Sprint("s", fleetCount.Add(1))
	all := wire.WorkTopics(source)
	topics := wire.Topics{SourceEvents: all.SourceEvents, AgentEvents: all.AgentEvents}
	return &fleet{t: f.t, ctx: f.ctx, hub: f.hub, broker: f.broker, source: source, topics: topics}
}

// useOwnHub is for a test that kills the hub or needs other CRDs. It costs a few seconds.
func (f *fleet) useOwnHub(options testbed.HubOptions) {
	f.t.Helper()
	options.Real = options.Real || testbed.Real()
	own, err := startHub(f.ctx, options)
	must(f.t, err)
	f.t.Cleanup(own.Stop)
	f.hub = own
}

// useOwnBroker is for a test that kills the broker or needs other settings.
// With WebSocket it is always the embedded one, since not every Mosquitto has that.
func (f *fleet) useOwnBroker(options testbed.BrokerOptions) {
	f.t.Helper()
	options.Real = options.Real || testbed.Real() && !options.WebSocket
	own, err := testbed.StartBroker(f.ctx, options)
	must(f.t, err)
	f.t.Cleanup(own.Stop)
	f.broker = own
}

// proxy returns a link to addr that can be cut.
func (f *fleet) proxy(addr string) *testbed.Proxy {
	f.t.Helper()
	proxy, err := testbed.StartProxy(addr)
	must(f.t, err)
	f.t.Cleanup(proxy.Stop)
	return proxy
}

// file writes a temporary file and returns its path.
func (f *fleet) file(name, content string) string {
	f.t.Helper()
	path := filepath.Join(f.t.TempDir(), name)
	must(f.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// clusterName returns a name that no other test uses.
func (f *fleet) clusterName() string {
	f.clusterCount++
	return fmt.Sprintf("%s-c%d", f.source, f.clusterCount)
}

// createCluster creates a namespace and a ManagedCluster, which is served unless edits say otherwise.
func (f *fleet) createCluster(name string, edits ...func(*clusterv1.ManagedCluster)) {
	f.t.Helper()
	cluster := &clusterv1.ManagedCluster{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.SourceLabel: f.source}},
		Spec:       clusterv1.ManagedClusterSpec{HubAcceptsClient: true},
	}
	for _, edit := range edits {
		edit(cluster)
	}
	must(f.t, f.hub.EnsureNamespace(f.ctx, name))
	_, err := f.hub.clusters.Create(f.ctx, cluster, metav1.CreateOptions{})
	must(f.t, err)
}

// patchCluster applies a JSON merge patch.
func (f *fleet) patchCluster(name, patch string) {
	f.t.Helper()
	_, err := f.hub.clusters.Patch(f.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(f.t, err)
}

// workloadsOf returns the namespace of a cluster's workloads.
func (f *fleet) workloadsOf(cluster string) string { return cmp.Or(f.sharedNamespace, cluster) }
