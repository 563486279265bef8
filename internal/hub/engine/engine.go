// Package engine is the daemon: it checks the hub, warms the caches, and runs
// the work, fan-out, rollout, expiry and registration services for as long as it leads.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/expiry"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/fanout"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/registration"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/rollouts"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// drainTimeout is well within Kubernetes' default grace period.
const drainTimeout = 15 * time.Second

// Config describes a bridge. Start from Defaults.
type Config struct {
	Hub    *rest.Config
	Broker broker.Config
	Source string
	Topics wire.Topics // the default work topics if zero
	Listen string      // for metrics and probes; none if empty

	TemplateNamespaces []string
	registration.Features
	MaxPendingClusters int
	AuditInterval      time.Duration
	StrayGrace         time.Duration

	// LeaderElectionNamespace turns leader election on, and holds its Lease.
	LeaderElectionNamespace string

	Log *slog.Logger
}

// Defaults returns a Config that lacks only Hub and Broker.
func Defaults() Config {
	return Config{
		Source:             "hub",
		TemplateNamespaces: []string{objects.DefaultTemplateNamespace},
		Features:           registration.Features{ProfileNamespace: objects.DefaultProfileNamespace, EdgeLifetime: 30 * 24 * time.Hour},
		MaxPendingClusters: 100,
		AuditInterval:      5 * time.Minute,
		Log:                slog.New(slog.DiscardHandler),
	}
}

type engine struct {
	Config
	metrics *metrics.Metrics
	client  *kube.Client
	writes  *writes.Governor
	elector *elector // nil without leader election

	// These are set before warm is.
	works        *works.Service
	registration *registration.Service
	fanout       *fanout.Controller
	rollouts     *rollouts.Controller
	expiry       *expiry.Controller

	warm     atomic.Bool
	admitted atomic.Bool // by the broker, which a replica proves before it stands by
	leading  atomic.Bool
}

// Run serves until ctx ends, and then drains. It waits for a hub or a broker that
// is down, and fails only for what the operator must fix, or if it is deposed.
func Run(ctx context.Context, config Config) error {
	config.Topics = cmp.Or(config.Topics, wire.WorkTopics(config.Source))
	if err := errors.Join(config.Broker.Validate(), config.Topics.CheckForSource(config.Source)); err != nil {
		return err
	}
	registry := newRegistry()
	e := &engine{Config: config, metrics: metrics.New(registry)}
	e.observeCertificates()
	var err error
	if config.LeaderElectionNamespace != "" {
		if e.elector, err = newElector(config); err != nil {
			return err
		}
	}
	if e.client, e.writes, err = writes.NewClient(config.Hub, e.elector.fence, e.metrics, config.Log); err != nil {
		return err
	}

	// The caches and the probes outlive ctx, since the drain needs them.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	if err := e.listen(background, registry); err != nil {
		return err
	}
	abortStart := context.AfterFunc(ctx, stop)
	err = e.warmUp(background)
	if !abortStart() {
		return nil
	} else if err != nil {
		return err
	}
	if e.elector == nil {
		return e.lead(ctx, background)
	}
	if !e.awaitAdmission(ctx) {
		return nil
	}
	return e.elector.run(ctx, func(term context.Context) error { return e.lead(ctx, term) })
}

// warmUp fills the caches. Clusters go first, because they decide which specs are kept.
func (e *engine) warmUp(ctx context.Context) error {
	hub, err := e.preflight(ctx)
	if err != nil {
		return err
	}
	clusters := kube.NewCache(e.client, kube.Source[*clusterv1.ManagedCluster]{Resource: kube.Clusters, Decode: decodeCluster})
	if err := kube.Start(ctx, clusters); err != nil {
		return err
	}
	caches := works.NewCaches(e.client, clusters, e.Source, e.TemplateNamespaces)
	e.fanout = &fanout.Controller{Source: e.Source, Clusters: clusters, Caches: caches, Metrics: e.metrics, Log: e.Log}
	e.rollouts = &rollouts.Controller{Source: e.Source, Clusters: clusters, Caches: caches, Expected: e.fanout.Expected, Metrics: e.metrics, Log: e.Log}
	e.expiry = &expiry.Controller{Source: e.Source, Clusters: clusters, Caches: caches, LetGo: e.fanout.LetGo, Metrics: e.metrics, Log: e.Log}
	var needed []kube.Runner
	for _, declared := range workKinds(e.TemplateNamespaces) {
		if hub.On(declared.Resource) {
			needed = append(needed, declared.caches(caches)...)
		}
	}
	if err := kube.Start(ctx, needed...); err != nil {
		return err
	}

	e.registration, err = registration.New(ctx, registration.Config{
		Source: e.Source, Broker: e.Broker, Client: e.client, Hub: hub, Clusters: clusters, Fence: e.elector.fence,
		Features: e.Features, MaxPendingClusters: e.MaxPendingClusters, Metrics: e.metrics, Log: e.Log,
		OtherNamespaces: append([]string{e.LeaderElectionNamespace}, e.TemplateNamespaces...),
	})
	if err != nil {
		return err
	}
	e.works = works.New(works.Config{
		Source: e.Source, Broker: e.Broker, Topics: e.Topics, AuditInterval: e.AuditInterval, StrayGrace: e.StrayGrace,
		Strained: e.writes.Strained, Clusters: clusters, Caches: caches, Fence: e.elector.fence, OnAgent: e.registration.HeardWorkAgent,
		Turn: e.rollouts.Turn, OnOffer: e.rollouts.Soon, OnLink: e.rollouts.ClusterChanged, Metrics: e.metrics, Log: e.Log,
	})
	e.rollouts.Works = e.works
	e.leading.Store(e.elector == nil) // so that it is not ready as a standby for a moment
	e.warm.Store(true)
	return nil
}

func decodeCluster(data []byte) (*clusterv1.ManagedCluster, error) {
	cluster, err := kube.JSON[clusterv1.ManagedCluster](data)
	cluster.ManagedFields = nil // a write without them keeps the hub's
	return cluster, err
}

// lead runs the services. When shutdown ends they drain first; when term ends they stop at once.
func (e *engine) lead(shutdown, term context.Context) error {
	e.leading.Store(true)
	e.metrics.Leader.Set(1)
	defer e.metrics.Leader.Set(0)
	e.Log.Info("serving", "source", e.Source)

	serving, stop := context.WithCancel(term)
	defer stop()
	services, serving := errgroup.WithContext(serving)
	services.Go(func() error { return e.registration.Serve(serving) })
	e.fanout.Start()
	e.rollouts.Start()
	e.works.Start()
	services.Go(func() error { return e.works.Serve(serving) })
	services.Go(func() error { return e.rollouts.Serve(serving) })
	services.Go(func() error { return e.fanout.Serve(serving) })
	services.Go(func() error { return e.expiry.Serve(serving) })
	select {
	case <-serving.Done():
	case <-shutdown.Done():
		e.Log.Info("draining")
		deadline, cancel := context.WithTimeout(serving, drainTimeout)
		defer cancel()
		var drains sync.WaitGroup
		drains.Go(func() { e.works.Drain(deadline) })
		drains.Go(func() { e.registration.Drain(deadline) })
		drains.Wait()
		stop()
	}
	return services.Wait()
}
