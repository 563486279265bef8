// Package works delivers ManifestWorks and ReferenceWorks to edges and stores
// their statuses. It is the I/O around the decisions of handlers and delivery.
package works

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// senders is above the 20 publishes that Mosquitto lets a client have in flight.
const senders = 32

// Config describes the service.
type Config struct {
	Source        string
	Broker        broker.Config
	Topics        wire.Topics
	AuditInterval time.Duration
	StrayGrace    time.Duration

	Clusters *kube.Cache[*clusterv1.ManagedCluster]
	Caches   *Caches
	// Strained reports whether the hub has pushed back lately.
	Strained func() bool
	// Fence, if set, stops a deposed leader from publishing.
	Fence func() error
	// OnAgent is told of every spec resync request, from unknown clusters too.
	OnAgent func(cluster string)
	// Turn says what a staged template has for a reference. OnOffer is told when one of a template's
	// references has been resolved again, and OnLink when a cluster falls silent or is heard. None may block.
	Turn    func(*work.Template, *work.Work) work.Turn
	OnOffer func(template v1alpha1.WorkReference)
	OnLink  func(cluster string)

	Metrics *metrics.Metrics
	Log     *slog.Logger
}

// A Service serves the works of one source.
type Service struct {
	Config
	link *link.Link

	sends   *queue.Queue[string]    // by cluster, so that its messages stay in order
	audits  *queue.Queue[string]    // by cluster
	writes  *queue.Queue[queue.Key] // by cluster and name, for a work and a reference alike
	notes   *queue.Queue[string]    // by cluster: what we say about its works on the ManagedCluster
	pending *queue.Latest[*pendingStatus]
	held    *held

	connected   chan struct{} // closed when the link first comes up
	onceUp      sync.Once
	packetLimit atomic.Int64
	draining    atomic.Bool

	mu     sync.RWMutex
	served map[string]*cluster
}

// New returns a service that does nothing until Serve.
func New(config Config) *Service {
	s := &Service{
		Config:    config,
		sends:     queue.NewMeasured[string]("work_sends", config.Metrics, config.Log),
		audits:    queue.NewMeasured[string]("work_audits", config.Metrics, config.Log),
		writes:    queue.NewMeasured[queue.Key]("work_writes", config.Metrics, config.Log),
		notes:     queue.NewMeasured[string]("work_notes", config.Metrics, config.Log),
		pending:   queue.NewLatest[*pendingStatus](),
		connected: make(chan struct{}),
		served:    map[string]*cluster{},
	}
	s.held = newHeld(s.writes.Add)
	s.packetLimit.Store(math.MaxInt32)
	s.link = link.New(link.Config{
		Name: "works", Broker: config.Broker, Source: config.Source, Topics: config.Topics, Fence: config.Fence,
		Routes: map[link.Route]link.Handler{
			{Kind: wire.Works, Action: wire.StatusUpdate}:         s.onStatus,
			{Kind: wire.Works, Action: wire.StatusResyncResponse}: s.onStatus,
			{Kind: wire.Works, Action: wire.SpecResyncRequest}:    s.onSpecResync,
			{Kind: wire.Works, Action: wire.SpecSettleRequest}:    s.onSettleRequest,
		},
		Known:  func(name string) bool { return s.cluster(name) != nil },
		OnUp:   s.onUp,
		OnDrop: s.auditSoon,
	}, config.Metrics, config.Log)
	return s
}

// Serve works until ctx ends. It comes after Start.
func (s *Service) Serve(ctx context.Context) error {
	if err := s.link.Open(ctx); err != nil {
		return err
	}
	// Until the broker has named its packet limit, we cannot tell which works are too large.
	select {
	case <-s.connected:
	case <-ctx.Done():
		return nil
	}
	var workers sync.WaitGroup
	workers.Go(func() { s.sends.Run(ctx, senders, s.send) })
	workers.Go(func() { s.audits.Run(ctx, 1, s.auditor()) })
	workers.Go(func() { s.writes.Run(ctx, writes.PerLane, s.store) })
	workers.Go(func() { s.notes.Run(ctx, 2, s.writeNotes) })
	workers.Wait()
	return nil
}

// Up reports whether events flow both ways.
func (s *Service) Up() bool { return s.link.Up() }

// Drain takes no new events or changes, and returns when those at hand are stored and sent, or when ctx ends.
func (s *Service) Drain(ctx context.Context) {
	s.link.StopReceiving()
	s.draining.Store(true)
	select {
	case <-s.connected:
	default:
		return
	}
	_ = wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return s.pending.Len()+s.writes.Load()+s.sends.Load() == 0, nil
	}) // what is left is found again by the next leader's audit
}

func (s *Service) onUp() {
	limit := int64(s.link.MaxPacketSize())
	limitChanged := s.packetLimit.Swap(limit) != limit
	for _, c := range s.clusters() {
		s.update(c, func(now time.Time) {
			if limitChanged {
				s.offerAll(c, now)
			}
			c.edge.Reconnected(now)
		})
		s.audits.Add(c.name)
	}
	s.onceUp.Do(func() { close(s.connected) })
}

// update changes a cluster's state, and has a sender look at the result.
func (s *Service) update(c *cluster, change func(now time.Time)) {
	c.mu.Lock()
	change(time.Now())
	c.mu.Unlock()
	s.sends.Add(c.name)
}

// cluster returns a served cluster, or nil.
func (s *Service) cluster(name string) *cluster {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.served[name]
}

func (s *Service) clusters() []*cluster {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.served))
}
