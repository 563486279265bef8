package works

import (
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// Standing returns a reference's offer, or nil if it has none, and the state of its cluster's link.
func (s *Service) Standing(key queue.Key) (*work.Offer, rollout.Link) {
	c := s.cluster(key.Cluster)
	if c == nil {
		return nil, rollout.Unheard
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.edge.ReferenceOffer(key.Name), c.edge.Link()
}

// Reoffer resolves a reference again, because its turn has changed.
func (s *Service) Reoffer(key queue.Key) {
	if c := s.cluster(key.Cluster); c != nil {
		s.update(c, func(now time.Time) { s.offer(c, key.Name, now) })
	}
}

// checkLink runs after each of a cluster's turns to send, which every event and timer leads to.
func (s *Service) checkLink(c *cluster) {
	c.mu.Lock()
	was, is := c.link, c.edge.Link()
	c.link = is
	c.mu.Unlock()
	if was != is {
		s.OnLink(c.name)
	}
}
