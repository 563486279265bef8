// Package registration serves the registration topics: clusters join, stay
// alive and report their add-ons there. It also keeps their ClusterProfiles.
package registration

import (
	"context"
	"log/slog"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

// Config is what the service shares with the rest of the bridge.
type Config struct {
	Source             string
	Broker             broker.Config
	Client             *hub.Client
	Clusters           *hub.Cache[*clusterv1.ManagedCluster]
	ProfileNamespace   string
	MaxPendingClusters int
	Fence              func() error
	Metrics            *metrics.Metrics
	Log                *slog.Logger
}

// A Service is the hub's side of the registration topics.
type Service struct{ Config }

// New returns a service that does nothing yet.
func New(_ context.Context, config Config) (*Service, error) { return &Service{config}, nil }

// Serve waits until ctx ends.
func (s *Service) Serve(ctx context.Context) error { <-ctx.Done(); return nil }

// Up reports whether the service is ready.
func (s *Service) Up() bool { return true }

// Drain returns when queued writes are done.
func (s *Service) Drain(context.Context) {}

// HeardWorkAgent notes a stock work agent.
func (s *Service) HeardWorkAgent(string) {}
