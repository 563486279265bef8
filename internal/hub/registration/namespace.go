package registration

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

func namespaceKind() declaration {
	return declaration{
		Kind: kind.Kind{Resource: kube.Namespaces, Need: kind.Incidental, Feature: "new namespaces", Rights: []kube.Access{
			{Verbs: []string{"list", "watch", "create"}},
		}},
		setUp: func(s *Service) {
			s.namespaces = addCache(s, kube.Source[*metav1.PartialObjectMetadata]{Resource: kube.Namespaces}, s.namespaceChanged)
			s.namespaceQueue = addQueue(s, "namespaces", writes.PerLane, s.syncNamespace)
			addClusterListener(s, func(name string, _ clusterChange) {
				if s.config.Hub.On(kube.Namespaces) && s.namespaces.Get("", name) == nil {
					s.namespaceQueue.Add(name)
				}
			})
		},
	}
}

func (s *Service) namespaceChanged(change kube.Change[*metav1.PartialObjectMetadata]) {
	if name := change.Object().Name; s.served(name) != nil {
		s.namespaceQueue.Add(name)
		s.leaseQueue.Add(name)
	}
}

func (s *Service) syncNamespace(ctx context.Context, name string) error {
	if cluster := s.served(name); cluster == nil || cluster.DeletionTimestamp != nil {
		return nil
	}
	return s.ensureNamespace(ctx, name, map[string]string{clusterv1.ClusterNameLabelKey: name})
}

func (s *Service) ensureNamespace(ctx context.Context, name string, labels map[string]string) error {
	if !s.config.Hub.On(kube.Namespaces) {
		return nil
	}
	return create(ctx, s.namespaces, &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: kube.Namespaces.APIVersion(), Kind: kube.Namespaces.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
	})
}

// canCreateIn reports whether a namespace takes new objects. On a hub without namespaces, any name does.
func (s *Service) canCreateIn(name string) bool {
	namespace := s.namespaces.Get("", name)
	return !s.config.Hub.On(kube.Namespaces) || namespace != nil && namespace.DeletionTimestamp == nil
}
