package works

import (
	"fmt"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A pendingStatus waits to be stored on the hub.
type pendingStatus struct {
	*work.Report
	receivedAt time.Time
	waitsSince time.Time // when the oldest status that it replaced came
}

func (s *Service) onStatus(event *wire.Event) error {
	c := s.cluster(event.Cluster)
	if c == nil {
		return wire.ErrNotServed
	}
	report, err := work.ParseReport(event, s.Source)
	if err != nil {
		return err
	}
	s.update(c, func(now time.Time) { err = c.edge.Report(report, now) })
	return err
}

func (s *Service) queueStatus(key queue.Key, report *work.Report) bool {
	now := time.Now()
	status := &pendingStatus{Report: report, receivedAt: now, waitsSince: now}
	if replaced := s.pending.Get(key); replaced != nil {
		status.waitsSince = replaced.waitsSince
	}
	if !s.pending.Put(key, status, len(report.Payload)) {
		return false
	}
	s.held.heard()
	s.writes.Add(key)
	return true
}

func (s *Service) onSpecResync(event *wire.Event) error {
	var request wire.SpecResync
	if err := wire.Unmarshal(event.Payload, &request); err != nil {
		return err
	}
	if event.OriginalSource != "" && event.OriginalSource != s.Source {
		return nil // a broadcast for another source, whose list leaves our works out
	}
	s.OnAgent(event.Cluster)
	c := s.cluster(event.Cluster)
	if c == nil {
		return wire.ErrNotServed
	}
	s.update(c, func(now time.Time) { c.edge.Inventory(request.Versions, now) })
	return nil
}

func (s *Service) onSettleRequest(event *wire.Event) error {
	c := s.cluster(event.Cluster)
	if c == nil {
		return wire.ErrNotServed
	}
	if token := event.ResourceID; token == "" || len(token) > 64 || !wire.SafeText(token) {
		return fmt.Errorf("%w: the token %.80q is not 1 to 64 bytes of text", wire.ErrMalformed, token)
	}
	s.update(c, func(now time.Time) { c.edge.SettleRequest(event.ResourceID, now) })
	return nil
}
