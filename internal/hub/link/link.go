// Package link carries one family of topics between the bridge and its edges.
// It finds an event's cluster, applies the limits, routes it by type and counts it.
package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A Route is the type of an inbound event.
type Route struct {
	Kind   wire.Kind
	Action wire.Action
}

// A Handler takes an event whose Cluster is that of its topic. It runs on the
// connection's goroutine, so it must only decide and queue. An error refuses
// the event, and is counted under its wire.Fault.
type Handler func(*wire.Event) error

// Config describes a link.
type Config struct {
	Name   string // in client ids and metrics
	Broker broker.Config
	Source string
	Topics wire.Topics
	Routes map[Route]Handler

	// Known tells real clusters, which each get a rate limit, from other names, which share one.
	Known func(cluster string) bool
	Quota Quota // of each; that of a cluster if zero
	// Fence, if set, is asked before every publish. An error stops it.
	Fence func() error

	// The callbacks are optional and must not block.
	OnUp   func()               // events flow both ways again; some may have been lost
	OnDown func()               // they stopped
	OnDrop func(cluster string) // a limit dropped an event that may have been valid
}

// A Link is two connections. On a single one, our publishes would wait behind
// a flood of inbound events, and behind Nagle's algorithm in the broker.
type Link struct {
	config  Config
	in, out *broker.Conn
	opened  chan struct{} // closed once in and out are set
	deaf    atomic.Bool
	limits  limits
	metrics *metrics.Metrics
	log     *slog.Logger
}

// New returns a link that is not connected yet.
func New(config Config, m *metrics.Metrics, log *slog.Logger) *Link {
	return &Link{config: config, opened: make(chan struct{}), limits: limits{Quota: cmp.Or(config.Quota, clusterQuota)}, metrics: m, log: log}
}

// Open connects in the background, and keeps reconnecting until ctx ends.
func (l *Link) Open(ctx context.Context) error {
	var inErr, outErr error
	l.in, inErr = l.connect(ctx, "in", broker.Options{Subscriptions: subscriptions(l.config.Topics), ReceiveMaximum: math.MaxUint16, OnMessage: l.receive})
	l.out, outErr = l.connect(ctx, "out", broker.Options{})
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	close(l.opened)
	return nil
}

func (l *Link) connect(ctx context.Context, direction string, options broker.Options) (*broker.Conn, error) {
	name := l.config.Name + "_" + direction
	connected := l.metrics.Connected.WithLabelValues(name)
	options.Name = "bridge-" + l.config.Source + "-" + name
	options.OnUp = func() {
		<-l.opened
		connected.Set(1)
		l.log.Info("connected to the broker", "connection", name)
		if l.Up() && l.config.OnUp != nil {
			l.config.OnUp()
		}
	}
	options.OnDown = func(err error) {
		connected.Set(0)
		l.log.Warn("waiting for the broker", "connection", name, "error", err)
		if l.config.OnDown != nil {
			l.config.OnDown()
		}
	}
	return broker.Connect(ctx, l.config.Broker, options)
}

// Up reports whether events flow both ways.
func (l *Link) Up() bool {
	select {
	case <-l.opened:
		return l.in.Up() && l.out.Up()
	default:
		return false
	}
}

// StopReceiving ignores further events, so that the queues can drain.
func (l *Link) StopReceiving() { l.deaf.Store(true) }

// Close disconnects an opened link cleanly.
func (l *Link) Close(ctx context.Context) error {
	return errors.Join(l.in.Close(ctx), l.out.Close(ctx))
}

// MaxPacketSize returns the size of the largest packet that Send takes. The link must be open.
func (l *Link) MaxPacketSize() int { return l.out.MaxPacketSize() }

// Send publishes an event to its cluster. unheard is true if the broker says that nobody subscribes.
// While the link is down it returns broker.ErrDown, since the reply would be lost.
func (l *Link) Send(ctx context.Context, event *wire.Event) (unheard bool, err error) {
	if !l.Up() {
		return false, broker.ErrDown
	}
	event.Source = l.config.Source
	message, err := event.Encode(l.config.Topics.SourceEvents.For(event.Cluster))
	if err == nil && l.config.Fence != nil {
		err = l.config.Fence()
	}
	if err == nil {
		unheard, err = l.out.Publish(ctx, message)
	}
	outcome := "ok"
	if err != nil {
		outcome = "error"
	} else if unheard {
		outcome = "no_subscriber"
	}
	l.metrics.Events.WithLabelValues(event.Kind.Label(), metrics.Out, outcome).Inc()
	return unheard, err
}

func (l *Link) receive(message *paho.Publish) {
	if l.deaf.Load() {
		return
	}
	cluster, named := l.config.Topics.AgentEvents.Cluster(message.Topic)
	if !named {
		cluster, named = l.config.Topics.AgentBroadcast.Cluster(message.Topic)
	}
	var kind wire.Kind
	err := error(wire.ErrNotServed)
	if named {
		kind, err = l.route(cluster, message)
	}
	if err != nil {
		l.Refuse(kind, cluster, err)
		return
	}
	l.metrics.Events.WithLabelValues(kind.Label(), metrics.In, "ok").Inc()
}

func (l *Link) route(cluster string, message *paho.Publish) (wire.Kind, error) {
	payer := cluster
	if !l.config.Known(cluster) {
		payer = strangers
	}
	if !l.limits.allow(payer, wire.PacketSize(message)) {
		return "", wire.ErrRateLimited
	}
	event, err := wire.DecodeFromEdge(cluster, message)
	if err != nil {
		return "", err
	}
	handle := l.config.Routes[Route{event.Kind, event.Action}]
	if handle == nil {
		return event.Kind, fmt.Errorf("%w: %.100s.%.40s", wire.ErrUnknownType, event.Kind, event.Action)
	}
	return event.Kind, handle(event)
}

// Refuse counts and logs an inbound event that was not taken. Workers call it for faults that they find later.
func (l *Link) Refuse(kind wire.Kind, cluster string, err error) {
	fault := wire.FaultOf(err)
	l.metrics.Events.WithLabelValues(kind.Label(), metrics.In, string(fault)).Inc()
	l.log.Warn("refused an event: "+string(fault), "cluster", cluster, "kind", kind.Label(), "error", err)
	if (fault == wire.ErrRateLimited || fault == wire.ErrBacklogFull) && l.config.OnDrop != nil {
		l.config.OnDrop(cluster)
	}
}
