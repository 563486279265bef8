// Package registration serves the registration topics: clusters join, stay alive and report their
// add-ons there, and renew their certificates. It also keeps their ClusterProfiles. It is the I/O around the decisions in pkg/handlers.
//
// Each kind has a file that starts with its declaration, and kinds.go lists them.
package registration

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Features are the settings that decide which kinds the service uses.
type Features struct {
	ProfileNamespace string
	// IssuerDir, if set, has the CA with which edges' certificates are issued for EdgeLifetime.
	IssuerDir    string
	EdgeLifetime time.Duration
	// Lockouts, if set, is the ConfigMap from which the broker learns which boxes are locked out.
	Lockouts types.NamespacedName
}

// Config is what the service shares with the rest of the bridge.
type Config struct {
	Features
	Source             string
	Broker             broker.Config
	Client             *kube.Client
	Hub                kind.Survey                            // of Kinds, at least
	Clusters           *kube.Cache[*clusterv1.ManagedCluster] // synced, and run by the caller
	OtherNamespaces    []string                               // the bridge's own and those of templates, whose names no cluster can have
	MaxPendingClusters int                                    // join requests are refused while this many clusters wait for acceptance
	Fence              func() error                           // optional; an error stops a publish
	Metrics            *metrics.Metrics
	Log                *slog.Logger
}

// A Service is the hub's side of the registration topics.
type Service struct {
	config Config
	link   *link.Link
	parts  parts

	// The cache of a kind that is off stays empty.
	namespaces *kube.Cache[*metav1.PartialObjectMetadata]
	leases     *kube.Cache[*coordinationv1.Lease]
	addOns     *kube.Cache[*objects.AddOn]
	profiles   *kube.Cache[*inventory.ClusterProfile]
	identities *kube.Cache[*identity.Edge]
	tokens     *kube.Cache[*identity.Token]
	lockouts   *kube.Cache[*corev1.ConfigMap]

	// What edges have asked for, until it is stored.
	joins                           *inbox
	clusterUpdates, clusterStatuses *editor[clusterv1.ManagedCluster, *clusterv1.ManagedCluster]
	addOnStatuses                   *editor[objects.AddOn, *objects.AddOn]

	// The keys of these are names of clusters. Each has its own workers, so a heartbeat never waits behind a status.
	namespaceQueue, leaseQueue, unknownAddOnQueue, profileQueue *queue.Queue[string]
	askQueue, mirrorQueue, refusalQueue                         *queue.Queue[string]

	issuer                 atomic.Pointer[trust.Issuer] // nil without an IssuerDir
	renewals, applications *desk                        // on the registration topics, and on the join topics
	nudgeQueue             *queue.Queue[string]
	tokenUses              tokenUses
	lockedOutBoxes         atomic.Pointer[map[string]int] // the ConfigMap, parsed

	waiting        waitingRoom
	presences      presences
	mirrors        mirrors
	refusals       refusals
	recentlySynced *utilcache.Expiring // the UIDs of profiles that have had an Event
}

// New returns once its caches hold the hub's state. They run until ctx ends.
// Nothing is written or published before Serve.
func New(ctx context.Context, config Config) (*Service, error) {
	s := &Service{
		config:   config,
		mirrors:  mirrors{byCluster: map[string]map[wire.Kind]*mirror{}},
		refusals: refusals{byCluster: map[string]map[link.Route]*wire.Event{}},
	}
	if err := s.readIssuer(); err != nil {
		return nil, err
	}
	s.mirrorQueue = addSendQueue(s, "registration_out", s.sendMirrors)
	s.refusalQueue = addSendQueue(s, "registration_refusals", s.sendRefusals)
	routes := map[link.Route]link.Handler{}
	for _, declared := range declarations(config.Features) {
		if declared.setUp != nil {
			declared.setUp(s)
		}
		for route, receive := range declared.routes {
			routes[route] = s.tellingRefusals(receive)
		}
	}
	s.link = link.New(link.Config{
		Name: "registrations", Broker: config.Broker, Source: config.Source, Fence: config.Fence,
		Topics: wire.RegistrationTopics(config.Source),
		Routes: routes,
		Known:  func(name string) bool { return s.ours(name) != nil },
		OnUp:   s.linkUp,
		OnDown: func() { s.presences.listen(time.Time{}) },
	}, config.Metrics, config.Log)
	s.renewals.link = s.link
	return s, kube.Start(ctx, s.parts.caches...)
}

// Serve connects to the broker and works until ctx ends. Only the leader calls it, and only once.
func (s *Service) Serve(ctx context.Context) error {
	for _, listen := range s.parts.listeners {
		listen()
	}
	if err := s.link.Open(ctx); err != nil {
		return err
	}
	if s.applications != nil {
		if err := s.applications.link.Open(ctx); err != nil {
			return err
		}
	}
	var running sync.WaitGroup
	for _, work := range s.parts.workers {
		running.Go(func() { work(ctx) })
	}
	running.Wait()
	return nil
}

// linkUp asks every edge to speak, since anything may have been lost in either direction.
func (s *Service) linkUp() {
	s.presences.listen(time.Now())
	for _, cluster := range s.config.Clusters.All() {
		if handlers.Ours(cluster, s.config.Source) {
			s.askQueue.Add(cluster.Name)
		}
	}
	for _, name := range s.mirrors.clusters() {
		s.mirrorQueue.Add(name)
	}
}

// Up reports whether events flow both ways.
func (s *Service) Up() bool { return s.link.Up() }

// Drain stops receiving, and returns when the queued writes are done or ctx ends.
func (s *Service) Drain(ctx context.Context) {
	s.link.StopReceiving()
	if s.applications != nil {
		s.applications.link.StopReceiving()
	}
	s.presences.stop()
	_ = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, false, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(s.parts.loads, func(load func() int) bool { return load() > 0 }), nil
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
