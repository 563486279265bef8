// Package agent is the edge's side of the registration topics. An Agent joins a
// hub, sends heartbeats, reports the cluster's status and mirrors its add-ons,
// with nothing but a connection to the broker. It applies no works.
//
// It compares what it wants with the hub's copy and sends only the difference,
// again and again until the hub's copy matches. So callers never retry, and
// need not care whether the broker is up.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Config describes an agent. Cluster and Broker are required.
type Config struct {
	Cluster string
	Source  string // the bridge's source id; "hub" if empty
	Broker  broker.Config

	// Annotations, under agent.open-cluster-management.io/, and ClientConfigs go on the ManagedCluster.
	Annotations   map[string]string
	ClientConfigs []clusterv1.ClientConfig

	// AddOnsOnly is for an add-on's own process, beside the agent that speaks for
	// the cluster. It does not join, send heartbeats or report the cluster's status.
	AddOnsOnly bool

	// OnRefusal, if set, is told why the hub refused a request. The error wraps a wire.Fault. It must not block.
	OnRefusal func(error)
	// OnCertificate, if set, gets every event about wire.Certificates, refusals included. It must not block.
	OnCertificate func(*wire.Event)

	Log *slog.Logger // nothing is logged if nil
}

// An Agent speaks for one cluster. Its methods are safe for concurrent use.
type Agent struct {
	config  Config
	topics  wire.Topics
	request *clusterv1.ManagedCluster // what we ask for in the cluster's metadata and spec
	wake    chan struct{}

	mu         sync.Mutex
	conn       *broker.Conn
	connection string // the source of our events; it tells this connection's will from an earlier one's
	status     clusterv1.ManagedClusterStatus
	cluster    *clusterv1.ManagedCluster // the hub's copy, or nil
	deleted    bool                      // the hub deleted the cluster during this connection
	synced     map[wire.Kind]time.Time   // when each kind's next resync is due
	joinAfter  time.Time
	nextBeat   time.Time
	sent       map[string]attempt
	addOns     addOnStore
}

// New checks the config and returns an agent that is not running yet.
func New(config Config) (*Agent, error) {
	config.Source = cmp.Or(config.Source, "hub")
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if err := wire.CheckName(config.Cluster); err != nil {
		return nil, fmt.Errorf("the cluster's name: %w", err)
	}
	if err := wire.CheckName(config.Source); err != nil {
		return nil, fmt.Errorf("the source id: %w", err)
	}
	a := &Agent{
		config: config,
		topics: wire.RegistrationTopics(config.Source),
		request: &clusterv1.ManagedCluster{
			TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1.GroupVersion.String(), Kind: "ManagedCluster"},
			ObjectMeta: metav1.ObjectMeta{Name: config.Cluster, Annotations: config.Annotations},
			Spec:       clusterv1.ManagedClusterSpec{ManagedClusterClientConfigs: config.ClientConfigs},
		},
		wake:   make(chan struct{}, 1),
		synced: map[wire.Kind]time.Time{},
		sent:   map[string]attempt{},
		addOns: newAddOnStore(),
	}
	a.request = a.request.DeepCopy()
	if _, err := cluster.MergeUpdate(&clusterv1.ManagedCluster{}, a.request); err != nil {
		return nil, fmt.Errorf("the hub would refuse the cluster: %w", err)
	}
	if err := cmp.Or(config.Broker.Validate(), a.SetStatus(clusterv1.ManagedClusterStatus{})); err != nil {
		return nil, err
	}
	return a, nil
}

// Run works until ctx ends, and then tells the hub that the cluster is offline.
// It waits for a broker that is down.
func (a *Agent) Run(ctx context.Context) error {
	log := a.config.Log
	options := broker.Options{
		Name:          "agent-" + a.config.Cluster,
		Subscriptions: []string{a.topics.SourceEvents.For(a.config.Cluster)},
		Frugal:        true,
		OnMessage:     a.receive,
		OnDown:        func(err error) { log.Warn("waiting for the broker", "error", err) },
		OnUp: func() {
			log.Info("connected to the broker")
			a.change(func() { a.deleted = false; a.startOver() })
		},
	}
	if !a.config.AddOnsOnly {
		options.Will = a.newConnection
	}
	// The connection outlives ctx, for the goodbye.
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	conn, err := broker.Connect(connected, a.config.Broker, options)
	if err != nil {
		return err
	}
	a.change(func() { a.conn = conn })
	a.converge(ctx, conn)

	leaving, cancel := context.WithTimeout(connected, 2*time.Second)
	defer cancel()
	if !a.config.AddOnsOnly && conn.Up() {
		_ = a.publish(leaving, goodbye()) // if it is lost, the hub notices the silence
	}
	_ = conn.Close(leaving)
	return nil
}

// newConnection names the next connection and returns its will.
func (a *Agent) newConnection() *paho.Publish {
	a.change(func() { a.connection = "-" + rand.Text() })
	return must(a.encode(goodbye())) // New has checked its names
}

// goodbye has a payload because some brokers refuse a will without one.
func goodbye() wire.Event {
	return wire.Event{Kind: wire.Leases, Action: wire.SpecDelete, Payload: []byte("{}")}
}

func (a *Agent) encode(event wire.Event) (*paho.Publish, error) {
	a.mu.Lock()
	event.Source = a.config.Cluster + "-agent" + a.connection
	a.mu.Unlock()
	event.Cluster = a.config.Cluster
	return event.Encode(a.topics.AgentEvents.For(a.config.Cluster))
}

// change makes a change under the lock, and has Run look at the result.
func (a *Agent) change(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// SetStatus sets what the agent reports about the cluster. A nil field or an empty
// version keeps the hub's value. The agent adds the condition Joined, and Available
// unless status has it. The error is the refusal that the hub would give.
func (a *Agent) SetStatus(status clusterv1.ManagedClusterStatus) error {
	status = *status.DeepCopy()
	for _, c := range []metav1.Condition{
		{Type: clusterv1.ManagedClusterConditionJoined, Reason: "ManagedClusterJoined", Message: "The cluster's agent has joined."},
		{Type: clusterv1.ManagedClusterConditionAvailable, Reason: "ManagedClusterAvailable", Message: "The cluster is available."},
	} {
		if c.Status = metav1.ConditionTrue; meta.FindStatusCondition(status.Conditions, c.Type) == nil {
			status.Conditions = append(status.Conditions, c)
		}
	}
	// The hub judges the status as it arrives, in JSON.
	payload, err := json.Marshal(clusterv1.ManagedCluster{Status: status})
	if err != nil {
		return err
	}
	arrived, err := objects.Decode[clusterv1.ManagedCluster](payload)
	if err == nil {
		_, err = cluster.MergeStatus(clusterv1.ManagedClusterStatus{}, arrived.Status, time.Now())
	}
	if err == nil {
		a.change(func() { a.status = status })
	}
	return err
}

// Cluster returns the ManagedCluster as the hub last sent it, or nil.
func (a *Agent) Cluster() *clusterv1.ManagedCluster {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.cluster.DeepCopy()
}

// Accepted reports whether the hub last said that it accepts the cluster.
func (a *Agent) Accepted() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.accepted()
}

func (a *Agent) accepted() bool { return a.cluster != nil && a.cluster.Spec.HubAcceptsClient }

// Connected reports whether the connection to the broker is up.
func (a *Agent) Connected() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.conn != nil && a.conn.Up()
}

// Send publishes one event on the cluster's registration topic, and does not repeat it. unheard is true if the broker says that no bridge listens.
func (a *Agent) Send(ctx context.Context, event wire.Event) (unheard bool, err error) {
	a.mu.Lock()
	conn := a.conn
	a.mu.Unlock()
	if conn == nil {
		return false, broker.ErrDown
	}
	message, err := a.encode(event)
	if err != nil {
		return false, err
	}
	return conn.Publish(ctx, message)
}

func (a *Agent) publish(ctx context.Context, event wire.Event) error {
	_, err := a.Send(ctx, event)
	if err != nil && ctx.Err() == nil && !errors.Is(err, broker.ErrDown) {
		a.config.Log.Warn("publishing failed", "topic", a.topics.AgentEvents.For(a.config.Cluster), "kind", event.Kind.Label(), "error", err)
	}
	return err
}
