package works

import (
	"context"
	"errors"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/delivery"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	// turn is how many messages a cluster sends before the others get their go.
	turn          = 16
	verifyTimeout = 5 * time.Second
)

// send publishes what a cluster's state machine asks for. That also repeats
// whatever fails here, so an error is only logged.
func (s *Service) send(ctx context.Context, name string) error {
	c := s.cluster(name)
	if c == nil || !s.link.Up() {
		return nil
	}
	io := delivery.IO{
		Lock: &c.mu, Now: time.Now, MaxPacketSize: s.link.MaxPacketSize(),
		ReadHub: func(message delivery.Message) error { return s.reread(ctx, message) },
		Publish: func(message delivery.Message, event *wire.Event) (bool, error) {
			return s.publish(ctx, c, message, event)
		},
	}
	defer s.checkCrowding(c)
	defer s.checkLink(c)
	for range turn {
		due, wakeAt, err := c.edge.SendNext(io)
		switch {
		case errors.Is(err, broker.ErrDown) && !s.link.Up(), errors.Is(err, wire.ErrNotServed), ctx.Err() != nil:
			return nil // the next connection, or the next acceptance, starts over
		case err != nil && !errors.Is(err, kube.ErrBehind) && !errors.Is(err, broker.ErrDown):
			s.Log.Warn("could not send to an edge, and will try again", "cluster", name, "error", err)
		case !due && !wakeAt.IsZero():
			s.sends.AddAfter(name, time.Until(wakeAt))
			return nil
		case !due:
			return nil
		}
	}
	s.sends.Add(name)
	return nil
}

func (s *Service) publish(ctx context.Context, c *cluster, message delivery.Message, event *wire.Event) (unheard bool, err error) {
	if s.cluster(c.name) != c {
		return false, wire.ErrNotServed
	}
	if message.Reason == delivery.StrayPruned || message.Reason == delivery.StrayExpired {
		s.Log.Info("deleting a stray", "cluster", c.name, "name", message.Offer.Name, "cause", message.Reason)
	}
	if unheard, err = s.link.Send(ctx, event); err == nil {
		s.Metrics.WorkMessages.WithLabelValues(string(message.Type)).Inc()
	}
	return unheard, err
}

// reread asks for references even if their CRD came after we started: another replica may have sent them.
func (s *Service) reread(ctx context.Context, message delivery.Message) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	offer := message.Offer
	err := errors.Join(s.Caches.References.Refresh(ctx, offer.Namespace, offer.Name), s.Caches.RefreshTemplate(ctx, offer.Template))
	if err == nil && message.Undoes {
		err = errors.Join(s.Clusters.Refresh(ctx, "", offer.Namespace), s.Caches.Works.Refresh(ctx, offer.Namespace, offer.Name))
	}
	return err
}
