// Package works is the edge's work agent: it takes works from the broker, keeps
// them in the edge's own API server, applies them and reports their statuses.
//
// Start with reconcile, which is all that happens to one work.
package works

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/apply"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/health"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/prepare"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Defaults of Config.
const (
	DefaultNamespace = "ocm-bridge-agent"
	DefaultAgentID   = "ocm-mqtt-bridge"
)

const (
	workers    = 16
	publishers = 16
)

// Config describes an agent.
type Config struct {
	Cluster string
	Broker  broker.Config
	Topics  wire.Topics // with + or the cluster's name
	Client  *kube.Client
	// Namespace has the stored works. It must exist.
	Namespace string
	// AgentID marks the AppliedManifestWorks that are this agent's.
	AgentID string
	Log     *slog.Logger
}

// An Agent applies one source's works to one cluster.
type Agent struct {
	config  Config
	store   store.Store
	cluster *live.Cluster
	applier *apply.Applier
	owners  *apply.Owners
	health  *health.Checker
	conn    atomic.Pointer[broker.Conn]

	toReconcile *queue.Queue[string] // by the name of the work
	toPublish   *queue.Queue[string]
	toList      *queue.Queue[string]
	barrier     barrier
	sequence    atomic.Int64

	mu     sync.Mutex
	works  map[string]*work
	serial int64 // of the newest spec
}

// A work is one name on this edge.
type work struct {
	name string

	// These belong to Agent.mu.
	latest      *store.Delivery // it may not be stored yet
	goneAt      time.Time       // when its deletion ended
	report      *report         // nil until a delivery is stored
	owed        owed
	statusLimit *rate.Limiter
	existing    []workv1.AppliedManifestResourceMeta // for its owner to list

	// The rest belongs to reconcile.
	progress
}

// New returns an agent that does nothing until Run.
func New(config Config) *Agent {
	return &Agent{
		config: config, store: store.Store{Client: config.Client, Namespace: config.Namespace}, works: map[string]*work{},
		toReconcile: queue.New[string]("works", config.Log), toPublish: queue.New[string]("statuses", config.Log),
		toList: queue.New[string]("owners", config.Log), barrier: barrier{nudge: make(chan struct{}, 1)},
	}
}

// Connected reports whether the agent has loaded its works and is subscribed.
func (a *Agent) Connected() bool {
	conn := a.conn.Load()
	return conn != nil && conn.Up()
}

// Run works until ctx ends. It waits for an API server that is down, and needs no broker to repair what it has.
func (a *Agent) Run(ctx context.Context) error {
	endpoint, err := a.config.Broker.Endpoint()
	if err != nil {
		return err
	}
	client, log, wake := a.config.Client, a.config.Log, a.toReconcile.Add
	a.cluster = live.New(ctx, client, wake, log)
	a.applier = apply.New(client, a.cluster, a.config.Namespace, wake, log)
	a.owners = apply.NewOwners(client, a.config.AgentID, endpoint.Host, wake)
	a.health = health.NewChecker(ctx, client, wake, log)

	retry := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Steps: 10, Cap: 5 * time.Second}
	if retry.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		err := a.load(ctx)
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot apply works yet", "error", err)
		}
		return err == nil, nil
	}) != nil {
		return nil //nolint:nilerr // ctx has ended
	}
	if kube.Start(ctx, a.owners.Cache) != nil {
		return nil //nolint:nilerr // ctx has ended
	}

	connected := make(chan struct{})
	conn, err := broker.Connect(ctx, a.config.Broker, broker.Options{
		Name: a.config.Cluster + "-works", Subscriptions: []string{a.config.Topics.SourceEvents.For(a.config.Cluster)},
		OnMessage: a.receive, Frugal: true,
		OnUp: func() {
			<-connected
			log.Info("connected to the broker", "connection", "works")
			// A new box has no topics until the broker has locked the old one out.
			retry := wait.Backoff{Duration: askAgainAfter, Factor: 1.3, Steps: 20, Cap: 5 * time.Minute}
			_ = retry.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
				return !errors.Is(a.sendInventory(ctx), broker.ErrRefused), nil
			})
		},
		OnDown: func(err error) { log.Warn("waiting for the broker", "connection", "works", "error", err) },
	})
	if err != nil {
		return err
	}
	a.conn.Store(conn)
	close(connected)

	var running sync.WaitGroup
	running.Go(func() { a.toReconcile.Run(ctx, workers, a.reconcile) })
	running.Go(func() { a.toPublish.Run(ctx, publishers, a.publishStatus) })
	running.Go(func() { a.toList.Run(ctx, 1, a.list) })
	running.Go(func() { a.keepAsking(ctx) })
	running.Wait()
	return nil
}

// load takes up every stored work before any is applied, since works that share a resource are applied together.
func (a *Agent) load(ctx context.Context) error {
	if err := prepare.CRD(ctx, a.config.Client); err != nil {
		return err
	}
	records, err := a.store.Load(ctx, func(secret string, err error) {
		a.config.Log.Warn("skipping a stored work that cannot be read, until the hub sends it again", "secret", secret, "error", err)
	})
	if err != nil {
		return err
	}
	for _, record := range records {
		spec, err := apply.Parse(record.Name, record.Delivery)
		if err != nil {
			return fmt.Errorf("reading the stored work %s: %w", record.Name, err)
		}
		w := a.newWork(record.Name)
		w.latest, w.report = record.Delivery, &report{delivery: record.Delivery}
		w.progress = progress{record: record, stored: true}
		a.serial = max(a.serial, record.Delivery.Serial)
		a.takeUp(w, spec)
		a.toReconcile.Add(w.name)
	}
	a.config.Log.Info("applying works", "stored", len(records))
	return nil
}

// newWork needs a.mu.
func (a *Agent) newWork(name string) *work {
	w := &work{name: name, statusLimit: rate.NewLimiter(rate.Every(statusInterval), statusBurst)}
	a.works[name] = w
	return w
}

// sortedWorks needs a.mu.
func (a *Agent) sortedWorks() []*work {
	return slices.SortedFunc(maps.Values(a.works), func(x, y *work) int { return strings.Compare(x.name, y.name) })
}
