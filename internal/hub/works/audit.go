package works

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
)

const (
	// auditRate is in works a second, with each cluster counting as one more.
	auditRate  = 2000
	auditBurst = 500
	// busyAuditCost slows audits to 50 clusters a second while live changes wait. It
	// does not stop them, or a hub that is always busy would leave restarted edges empty.
	busyAuditCost = auditRate / 50
	afterDrop     = 5 * time.Second
)

// auditor returns the handler that starts each cluster's audit and plans its next.
func (s *Service) auditor() func(context.Context, string) error {
	pace := rate.NewLimiter(auditRate, auditBurst)
	return func(ctx context.Context, name string) error {
		c := s.cluster(name)
		if c == nil || s.draining.Load() {
			return nil
		}
		var cost int
		s.update(c, func(now time.Time) {
			c.edge.Audit(now)
			cost = 1 + c.edge.Len()
		})
		s.audits.AddAfter(name, wait.Jitter(s.AuditInterval*9/10, 0.2))

		if s.writes.Backlog() > writes.PerLane || s.sends.Load() > 2*senders || s.Strained() {
			cost += busyAuditCost
		}
		for ; cost > 0 && ctx.Err() == nil; cost -= auditBurst {
			_ = pace.WaitN(ctx, min(cost, auditBurst)) // fails only when ctx ends
		}
		return nil
	}
}

// auditSoon fetches what a limit made us drop.
func (s *Service) auditSoon(name string) {
	if s.cluster(name) != nil {
		s.audits.AddAfter(name, afterDrop)
	}
}
