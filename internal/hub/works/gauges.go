package works

import (
	"slices"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// UpdateGauges counts the works by state. It runs for each scrape, so that nothing else pays for it.
func (s *Service) UpdateGauges() {
	tally := delivery.Tally{Live: map[work.Progress]int{}}
	for _, c := range s.clusters() {
		c.mu.Lock()
		c.edge.Count(&tally)
		c.mu.Unlock()
	}
	for state, count := range map[string]int{
		"delivered": tally.Live[work.Applied] + tally.Live[work.ApplyFailed], "behind": tally.Live[work.Behind],
		"refused": tally.Live[work.NotSent], "deleting": tally.Deleting + len(tally.Abandoned),
	} {
		s.Metrics.Works.WithLabelValues(state).Set(float64(count))
	}
	s.Metrics.Strays.Set(float64(tally.Strays))

	// Deletes are stuck for good in clusters that are no longer served, or gone.
	deletions := tally.Abandoned
	for _, object := range slices.Concat(s.Caches.Works.All(), s.Caches.References.All()) {
		if object.Terminating() && object.Finalized() {
			if cluster := s.Clusters.Get("", object.Namespace); cluster == nil || handlers.Ours(cluster, s.Source) {
				deletions = append(deletions, object.DeletionTimestamp.Time)
			}
		}
	}
	stuckAfter := min(v1alpha1.StuckAfter, s.AuditInterval)
	stuck := slices.DeleteFunc(deletions, func(deletedAt time.Time) bool { return time.Since(deletedAt) < stuckAfter })
	s.Metrics.StuckDeletes.Set(float64(len(stuck)))
}
