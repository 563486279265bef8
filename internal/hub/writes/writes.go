// Package writes governs the bridge's writes to the hub. It limits how many run at once by how the
// hub copes, stops those of a deposed leader, counts them, and tells queues which ones not to retry.
package writes

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

// A Governor stands around every write of one client.
type Governor struct {
	client  *kube.Client
	fence   func() error
	lanes   lanes
	probes  singleflight.Group
	metrics *metrics.Metrics
}

// NewClient returns a client of the hub, and its governor. fence is asked before each write, and an error stops it.
func NewClient(config *rest.Config, fence func() error, m *metrics.Metrics, log *slog.Logger) (*kube.Client, *Governor, error) {
	g := &Governor{fence: fence, lanes: lanes{newLane(), newLane(), newLane()}, metrics: m}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return timed{next, g.responsive} })
	var err error
	if g.client, err = kube.NewClient(config, log); err != nil {
		return nil, nil, err
	}
	g.client.AroundWrite = g.write
	m.Observe("hub_write_concurrency", "Concurrent hub writes allowed now, besides those for leases and clusters. It falls when the hub is slow or says 429.", nil,
		func() float64 { return float64(g.lanes.bulk.current()) })
	return g.client, g, nil
}

// Strained reports whether the hub has pushed back lately. Work that can wait should.
func (g *Governor) Strained() bool {
	return g.lanes.bulk.strained() || g.lanes.joins.strained() || g.lanes.leases.strained()
}

func (g *Governor) write(ctx context.Context, to kube.Target, send func(context.Context) error) error {
	ctx, leave, err := g.lanes.of(to.Resource).enter(ctx, to)
	if err != nil {
		return err
	}
	defer leave()
	if err := g.fence(); err != nil { // after the wait, which may have been long
		return err
	}
	started := time.Now()
	err = send(ctx)
	g.metrics.HubWriteSeconds.Observe(time.Since(started).Seconds())

	outcome := "error"
	switch {
	case err == nil:
		outcome = "ok"
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err):
		outcome = "conflict"
	case kube.IsInvalid(err):
		outcome, err = "invalid", queue.Permanent(err)
	case apierrors.IsForbidden(err) && !kube.IsDenied(err):
		err = fmt.Errorf("%w (ocm-bridge doctor lists the permissions that are missing)", err)
	}
	g.metrics.HubWrites.WithLabelValues(to.Resource.Resource, string(to.Verb), outcome).Inc()
	return err
}

// responsive asks for the hub's readiness, which includes a read from etcd. Writes that stall together share the answer.
func (g *Governor) responsive() bool {
	_, err, _ := g.probes.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), quickWrite)
		defer cancel()
		return nil, g.client.Ready(ctx)
	})
	return err == nil
}
