package works

import (
	"slices"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

// UpdateGauges counts the works by state. It runs for each scrape, so that nothing else pays for it.
func (s *Service) UpdateGauges() {
	var tally delivery.Tally
	for _, c := range s.clusters() {
		c.mu.Lock()
		c.edge.Count(&tally)
		c.mu.Unlock()
	}
	for state, count := range map[string]int{
		"delivered": tally.Delivered, "behind": tally.Behind, "refused": tally.Refused, "deleting": tally.Deleting + len(tally.Abandoned),
	} {
		s.Metrics.Works.WithLabelValues(state).Set(float64(count))
	}
	s.Metrics.Strays.Set(float64(tally.Strays))

	// Deletes are stuck for good in clusters that are no longer served, or gone.
	deletions := tally.Abandoned
	for _, work := range slices.Concat(s.Caches.Works.All(), s.Caches.References.All()) {
		if work.Terminating() && work.Finalized() {
			if cluster := s.Clusters.Get("", work.Namespace); cluster == nil || handlers.Ours(cluster, s.Source) {
				deletions = append(deletions, work.DeletionTimestamp.Time)
			}
		}
	}
	stuckAfter := min(v1alpha1.StuckAfter, s.AuditInterval)
	stuck := slices.DeleteFunc(deletions, func(deletedAt time.Time) bool { return time.Since(deletedAt) < stuckAfter })
	s.Metrics.StuckDeletes.Set(float64(len(stuck)))
}
