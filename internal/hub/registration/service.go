// Package registration serves the registration topics: clusters join, stay
// alive and report their add-ons there. It also keeps their ClusterProfiles.
package registration

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Config is what the service shares with the rest of the bridge.
type Config struct {
	Source             string
	Broker             broker.Config
	Client             *kube.Client
	Clusters           *kube.Cache[*clusterv1.ManagedCluster] // synced, and run by the caller
	ProfileNamespace   string
	OtherNamespaces    []string     // the bridge's own and those of templates, whose names no cluster can have
	MaxPendingClusters int          // join requests are refused while this many clusters wait for acceptance
	Fence              func() error // optional; an error stops a publish
	Metrics            *metrics.Metrics
	Log                *slog.Logger
}

// A Service is the hub's side of the registration topics.
type Service struct {
	config Config
	link   *link.Link

	// The cache of a resource that the hub does not serve stays empty.
	serves     map[kube.Resource]bool
	namespaces *kube.Cache[*metav1.PartialObjectMetadata]
	leases     *kube.Cache[*coordinationv1.Lease]
	addOns     *kube.Cache[*handlers.AddOn]
	profiles   *kube.Cache[*inventory.ClusterProfile]

	// Each lane has its own workers, so a heartbeat never waits behind a status.
	clusterLane, leaseLane, addOnLane, profileLane, sendLane *queue.Queue[queue.Key]

	clusterRequests *queue.Latest[*clusterRequest]
	addOnRequests   *queue.Latest[*wire.Event]
	refusals        *queue.Latest[*wire.Event]
	waiting         waitingRoom
	presences       presences
	mirrors         mirrors
	recentlySynced  *cache.Expiring // the UIDs of profiles that have had an Event
}

// New returns once its caches hold the hub's state. They run until ctx ends.
// Nothing is written or published before Serve.
func New(ctx context.Context, config Config) (*Service, error) {
	lane := func(name string) *queue.Queue[queue.Key] {
		return queue.NewMeasured[queue.Key](name, config.Metrics, config.Log)
	}
	s := &Service{
		config:      config,
		serves:      map[kube.Resource]bool{},
		clusterLane: lane("clusters"), leaseLane: lane("leases"), addOnLane: lane("addons"),
		profileLane: lane("profiles"), sendLane: lane("registration_out"),

		clusterRequests: queue.NewLatest[*clusterRequest](),
		addOnRequests:   queue.NewLatest[*wire.Event](),
		refusals:        queue.NewLatest[*wire.Event](),
		recentlySynced:  cache.NewExpiring(),
		waiting:         waitingRoom{limit: config.MaxPendingClusters, names: map[string]bool{}},
		presences:       presences{byCluster: map[string]presence{}},
		mirrors:         mirrors{byCluster: map[string]map[wire.Kind]*mirror{}},
	}
	for _, optional := range []struct {
		resource kube.Resource
		without  string
	}{
		{kube.Namespaces, "no namespaces are created"},
		{kube.Leases, "heartbeats renew no lease"},
		{kube.AddOns, "add-ons are skipped"},
		{kube.AddOnsV1beta1, "add-ons are not served in this version"},
		{kube.Profiles, "ClusterProfiles are skipped"},
		{kube.Events, "no Events are recorded"},
	} {
		if optional.resource == kube.AddOnsV1beta1 && !s.serves[kube.AddOns] {
			continue
		}
		served, err := config.Client.Serves(ctx, optional.resource)
		if err != nil {
			return nil, fmt.Errorf("asking whether the hub serves %s: %w", optional.resource, err)
		}
		if s.serves[optional.resource] = served; !served {
			config.Log.Info("the hub lacks a resource, so "+optional.without, "resource", optional.resource.String(), "version", optional.resource.Version)
		}
	}

	var syncing sync.WaitGroup
	s.namespaces = follow(ctx, s, &syncing, kube.Source[*metav1.PartialObjectMetadata]{Resource: kube.Namespaces})
	s.leases = follow(ctx, s, &syncing, kube.Source[*coordinationv1.Lease]{Resource: kube.Leases, FieldSelector: "metadata.name=" + handlers.LeaseName})
	s.addOns = follow(ctx, s, &syncing, kube.Source[*handlers.AddOn]{Resource: kube.AddOns})
	s.profiles = follow(ctx, s, &syncing, kube.Source[*inventory.ClusterProfile]{Resource: kube.Profiles, Namespace: config.ProfileNamespace})
	syncing.Wait()

	config.Clusters.OnChange(s.seatCluster)
	s.link = link.New(link.Config{
		Name: "registrations", Broker: config.Broker, Source: config.Source, Fence: config.Fence,
		Topics: wire.RegistrationTopics(config.Source),
		Routes: s.routes(),
		Known:  func(name string) bool { return s.ours(name) != nil },
		OnUp:   s.linkUp,
		OnDown: func() { s.presences.listen(time.Time{}) },
	}, config.Metrics, config.Log)
	return s, ctx.Err()
}

// object is a pointer to the Kubernetes type T.
type object[T any] interface {
	*T
	kube.Object
	metav1.Object
}

// follow returns a cache of source, and runs it if the hub serves the resource.
func follow[T any, P object[T]](ctx context.Context, s *Service, syncing *sync.WaitGroup, source kube.Source[P]) *kube.Cache[P] {
	source.Decode = func(data []byte) (P, error) {
		decoded, err := kube.JSON[T](data)
		P(decoded).SetManagedFields(nil)
		return decoded, err
	}
	objects := kube.NewCache(s.config.Client, source)
	if s.serves[source.Resource] {
		go objects.Run(ctx)
		syncing.Go(func() {
			select {
			case <-objects.Synced():
			case <-ctx.Done():
			}
		})
	}
	return objects
}

// Serve connects to the broker and works until ctx ends. Only the leader calls it, and only once.
func (s *Service) Serve(ctx context.Context) error {
	s.config.Clusters.OnChange(s.countClusters())
	s.config.Clusters.OnChange(s.clusterChanged)
	s.namespaces.OnChange(s.namespaceChanged)
	s.leases.OnChange(s.leaseChanged)
	s.addOns.OnChange(s.addOnChanged)
	s.profiles.OnChange(s.profileChanged)
	if err := s.link.Open(ctx); err != nil {
		return err
	}
	var lanes sync.WaitGroup
	run := func(lane *queue.Queue[queue.Key], workers int, handle func(context.Context, queue.Key) error) {
		lanes.Go(func() { lane.Run(ctx, workers, handle) })
	}
	// Lanes share the hub's write slots in proportion to their workers.
	run(s.clusterLane, writes.PerLane, s.syncCluster)
	run(s.leaseLane, writes.PerLane, s.syncLease)
	run(s.addOnLane, writes.PerLane, s.syncAddOn)
	run(s.profileLane, writes.PerLane/2, s.syncProfile)
	run(s.sendLane, 32, s.send)
	lanes.Wait()
	return nil
}

// Up reports whether events flow both ways.
func (s *Service) Up() bool { return s.link.Up() }

// Drain stops receiving, and returns when the queued writes are done or ctx ends.
func (s *Service) Drain(ctx context.Context) {
	s.link.StopReceiving()
	s.presences.stop()
	_ = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, false, func(context.Context) (bool, error) {
		return s.clusterLane.Load()+s.leaseLane.Load()+s.addOnLane.Load()+s.profileLane.Load() == 0, nil
	})
}

// ours returns the named cluster if it has our label, and otherwise nil.
func (s *Service) ours(name string) *clusterv1.ManagedCluster {
	if cluster := s.config.Clusters.Get("", name); handlers.Ours(cluster, s.config.Source) {
		return cluster
	}
	return nil
}

// served returns the named cluster if it is ours and accepted, and otherwise nil.
func (s *Service) served(name string) *clusterv1.ManagedCluster {
	if cluster := s.config.Clusters.Get("", name); handlers.Served(cluster, s.config.Source) {
		return cluster
	}
	return nil
}
