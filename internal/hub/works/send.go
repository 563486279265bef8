package works

import (
	"context"
	"errors"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

const (
	// turn is how many messages a cluster sends before the others get their go.
	turn          = 16
	verifyTimeout = 5 * time.Second
)

// send publishes what a cluster's state machine asks for. That also repeats
// whatever fails here, so an error is only logged.
func (s *Service) send(ctx context.Context, key queue.Key) error {
	for range turn {
		c := s.cluster(key.Cluster)
		if c == nil || !s.link.Up() {
			return nil
		}
		c.mu.Lock()
		message, due := c.edge.Next(time.Now())
		wakeAt := c.edge.WakeAt()
		s.checkCrowding(c)
		c.mu.Unlock()
		if !due {
			if !wakeAt.IsZero() {
				s.sends.AddAfter(key, time.Until(wakeAt))
			}
			return nil
		}
		if err := s.publish(ctx, c, message); err != nil && ctx.Err() == nil && !errors.Is(err, broker.ErrDown) && !errors.Is(err, kube.ErrBehind) {
			s.Log.Warn("could not send to an edge, and will try again", "cluster", c.name, "type", message.Type, "error", err)
		}
	}
	s.sends.Add(key)
	return nil
}

func (s *Service) publish(ctx context.Context, c *cluster, message delivery.Message) error {
	if message.Verify {
		if wanted, err := s.verify(ctx, c, message); !wanted {
			return err
		}
	}
	if message.Stray {
		s.Log.Info("deleting a stray, as bridge prune or --stray-grace asks", "cluster", c.name, "name", message.Offer.Name)
	}
	events, err := message.Events(s.link.MaxPacketSize())
	if err != nil {
		return err
	}
	unheard := false
	for i := 0; i < len(events) && !unheard; i++ {
		if unheard, err = s.link.Send(ctx, events[i]); err != nil {
			return err
		}
		s.Metrics.WorkMessages.WithLabelValues(string(message.Type)).Inc()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.edge.Published(unheard, time.Now())
	return nil
}

// verify reports whether a message may go out, after reading what it rests on from the hub itself.
func (s *Service) verify(ctx context.Context, c *cluster, message delivery.Message) (bool, error) {
	err := s.reread(ctx, message)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil || s.cluster(c.name) != c {
		c.edge.Withdraw(message, time.Now())
		return false, err
	}
	reread, _ := s.destination(c).Offers(message.Offer.Work, nil)
	return c.edge.Verified(message, reread, time.Now()), nil
}

// reread asks for references even if their CRD came after we started: another replica may have sent them.
func (s *Service) reread(ctx context.Context, message delivery.Message) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	work := message.Offer
	err := errors.Join(s.Caches.References.Refresh(ctx, work.Namespace, work.Name), s.Caches.RefreshTemplate(ctx, work.Template))
	if err == nil && message.Undoes {
		err = errors.Join(s.Clusters.Refresh(ctx, "", work.Namespace), s.Caches.Works.Refresh(ctx, work.Namespace, work.Name))
	}
	return err
}
