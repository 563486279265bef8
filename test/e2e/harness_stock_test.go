package e2e

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// edgeCluster is the one real cluster under all stock agents. Each has its own
// namespace, agent id and broker address, so none sees another's works as its own.
type edgeCluster struct {
	*testbed.Hub
	garbageCollector *testbed.Process
}

func (c *edgeCluster) Stop() {
	c.garbageCollector.Kill()
	c.Hub.Stop()
}

var sharedEdgeCluster = shared(func(ctx context.Context) (*edgeCluster, error) {
	server, err := testbed.StartHub(ctx, testbed.HubOptions{Real: true})
	if err != nil {
		return nil, err
	}
	collector, err := testbed.StartProcess("kube-controller-manager",
		"--kubeconfig="+server.Kubeconfig, "--controllers=garbage-collector-controller", "--leader-elect=false", "--secure-port=0")
	if err != nil {
		server.Stop()
		return nil, err
	}
	return &edgeCluster{server, collector}, nil
})

type stockWorkAgent struct {
	edge       *edge
	cluster    *edgeCluster
	configMaps corev1client.ConfigMapInterface
	process    *testbed.Process

	mu   sync.Mutex
	gone []string
}

func newStockAgent(e *edge) *stockWorkAgent {
	t, ctx := e.f.t, e.f.ctx
	t.Helper()
	cluster, err := sharedEdgeCluster()
	must(t, err)
	must(t, cluster.EnsureNamespace(ctx, e.name))
	s := &stockWorkAgent{edge: e, cluster: cluster, configMaps: cluster.Kube.CoreV1().ConfigMaps(e.name)}

	factory := informers.NewSharedInformerFactoryWithOptions(cluster.Kube, 0, informers.WithNamespace(e.name))
	_, err = factory.Core().V1().ConfigMaps().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
		name, _ := cache.DeletionHandlingObjectToName(object) // it is a ConfigMap
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gone = append(s.gone, name.Name)
	}})
	must(t, err)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return s
}

func (s *stockWorkAgent) start(brokerHost string) {
	f, name := s.edge.f, s.edge.name
	f.t.Helper()
	own := func(topic wire.Topic) wire.Topic { return wire.Topic(topic.For(name)) }
	config, err := yaml.Marshal(broker.File{BrokerHost: brokerHost, Topics: wire.Topics{
		SourceEvents: own(f.topics.SourceEvents), AgentEvents: own(f.topics.AgentEvents),
		SourceBroadcast: f.topics.SourceBroadcast, AgentBroadcast: own(f.topics.AgentBroadcast),
	}})
	must(f.t, err)
	process, err := testbed.StartProcess(stockAgent, "agent",
		"--spoke-cluster-name="+name, "--agent-id="+name, "--cloudevents-client-id="+name+"-work-agent",
		"--workload-source-driver=mqtt", "--workload-source-config="+f.file("mqtt.yaml", string(config)),
		"--kubeconfig="+s.cluster.Kubeconfig, "--namespace="+name, "--listen="+testbed.FreeAddr(), "--disable-leader-election",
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

func (s *stockWorkAgent) workload(name string) map[string]string {
	s.edge.f.t.Helper()
	configMap, err := s.configMaps.Get(s.edge.f.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(s.edge.f.t, err)
	return configMap.Data
}

// removed deletes a marker and waits to see that, so that the watch has caught up.
func (s *stockWorkAgent) removed() (names []string) {
	t, ctx := s.edge.f.t, s.edge.f.ctx
	t.Helper()
	const prefix = "watch-marker-"
	marker := prefix + strings.ToLower(rand.Text())
	_, err := s.configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: marker}}, metav1.CreateOptions{})
	must(t, err)
	s.removeByHand(marker)
	eventually(t, "the watch has caught up", func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		names = slices.Clone(s.gone)
		return expect(slices.Contains(names, marker), "it has not")
	})
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) })
}

func (s *stockWorkAgent) removeByHand(name string) {
	s.edge.f.t.Helper()
	must(s.edge.f.t, s.configMaps.Delete(s.edge.f.ctx, name, metav1.DeleteOptions{}))
}
