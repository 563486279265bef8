package works

import (
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// onPrune passes on which strays the user wants deleted, and repairs our notes after any other edit.
func (s *Service) onPrune(change kube.Change[*clusterv1.ManagedCluster]) {
	c := s.cluster(change.Object().Name)
	if c == nil || !hasNotes(change.Old) && !hasNotes(change.New) {
		return
	}
	asked := s.straysIn(change.New, v1alpha1.PruneAnnotation)
	s.update(c, func(now time.Time) { c.edge.Prune(asked, now) })
	s.noteSoon(c.name)
}

func (s *Service) straysIn(cluster *clusterv1.ManagedCluster, annotation string) []v1alpha1.Stray {
	strays, err := v1alpha1.ParseStrays(cluster.Annotations[annotation])
	if err != nil {
		s.Log.Warn(`an annotation has no effect, since it is not a JSON list of {"name":...,"uid":...}`, "cluster", cluster.Name, "annotation", annotation, "error", err)
		return nil
	}
	return strays
}
