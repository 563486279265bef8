package e2e

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	corev1informers "k8s.io/client-go/informers/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	workclient "open-cluster-management.io/api/client/work/clientset/versioned/typed/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// An edgeCluster is an edge's API server with an administrator's clients. No controllers run on it.
type edgeCluster struct {
	*testbed.Hub
	dynamic      *dynamic.DynamicClient
	appliedWorks workclient.AppliedManifestWorkInterface
}

func startEdgeCluster(ctx context.Context, options testbed.HubOptions) (*edgeCluster, error) {
	options.Edge, options.Real = true, options.Real || testbed.Real()
	server, err := testbed.StartHub(ctx, options)
	if err != nil {
		return nil, err
	}
	return &edgeCluster{server, dynamic.NewForConfigOrDie(server.Config), workclient.NewForConfigOrDie(server.Config).AppliedManifestWorks()}, nil
}

// startEdgeCluster is for a test that kills an edge's API server, counts its requests or changes what it serves.
func (f *fleet) startEdgeCluster(options testbed.HubOptions) *edgeCluster {
	f.t.Helper()
	cluster, err := startEdgeCluster(f.ctx, options)
	must(f.t, err)
	f.t.Cleanup(cluster.Stop)
	return cluster
}

// A site is one edge's namespace on an edgeCluster. It watches the workloads there, so it knows of every removal.
type site struct {
	f          *fleet
	cluster    *edgeCluster
	configMaps corev1client.ConfigMapInterface

	mu   sync.Mutex
	gone []removal
}

// A removal is a workload's last state, and when the test saw it go.
type removal struct {
	*corev1.ConfigMap
	at time.Time
}

func (f *fleet) newSite(cluster *edgeCluster, name string) *site {
	f.t.Helper()
	namespace := f.workloadsOf(name)
	must(f.t, cluster.EnsureNamespace(f.ctx, namespace))
	s := &site{f: f, cluster: cluster, configMaps: cluster.Kube.CoreV1().ConfigMaps(namespace)}
	informer := corev1informers.NewConfigMapInformer(cluster.Kube, namespace, 0, nil)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		DeleteFunc: s.noteRemoval,
		UpdateFunc: func(old, now any) {
			if old.(*corev1.ConfigMap).UID != now.(*corev1.ConfigMap).UID { // it was made again while the watch was down
				s.noteRemoval(old)
			}
		},
	})
	must(f.t, err)
	go informer.RunWithContext(f.ctx)
	eventually(f.t, "the edge's workloads are watched", func() error { return expect(informer.HasSynced(), "they are not") })
	return s
}

func (s *site) noteRemoval(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone = append(s.gone, removal{object.(*corev1.ConfigMap), time.Now()})
}

func (s *site) workload(name string) map[string]string {
	s.f.t.Helper()
	configMap, err := s.configMaps.Get(s.f.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(s.f.t, err)
	return configMap.Data
}

func (s *site) removed() (names []string) {
	s.f.t.Helper()
	for _, r := range s.removals() {
		names = append(names, r.Name)
	}
	return names
}

// removals deletes a marker until it sees one go, so that the watch has caught up.
func (s *site) removals() (all []removal) {
	s.f.t.Helper()
	const prefix = "watch-marker-"
	marker := prefix + strings.ToLower(rand.Text())
	eventually(s.f.t, "the watch has caught up", func() error {
		_, err := s.configMaps.Create(s.f.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: marker}}, metav1.CreateOptions{})
		must(s.f.t, err)
		s.removeByHand(marker)
		s.mu.Lock()
		defer s.mu.Unlock()
		all = slices.Clone(s.gone)
		return expect(slices.ContainsFunc(all, func(r removal) bool { return r.Name == marker }), "it has not")
	})
	return slices.DeleteFunc(all, func(r removal) bool { return strings.HasPrefix(r.Name, prefix) })
}

func (s *site) removeByHand(name string) {
	s.f.t.Helper()
	must(s.f.t, s.configMaps.Delete(s.f.ctx, name, metav1.DeleteOptions{}))
}
