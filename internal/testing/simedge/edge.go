package simedge

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A Direction says which way an event travels.
type Direction int

// The two directions.
const (
	ToEdge Direction = iota
	FromEdge
)

// Options describe an Edge. Cluster and Broker are required.
type Options struct {
	Config
	Broker broker.Config
	Source string      // "hub" if empty
	Topics wire.Topics // the two event topics of Source if zero
	// Intercept sees every event, and drops it by returning false. It must not
	// block, and the two directions call it concurrently.
	Intercept func(Direction, *wire.Event) (pass bool)
}

// An Edge is an Agent on an MQTT broker, in real time. It is safe for concurrent use.
// Unlike the stock agent, it waits for a broker that is down and reconnects within seconds.
type Edge struct {
	options Options
	ctx     context.Context

	mu      sync.Mutex
	agent   *Agent
	timer   *time.Timer
	session *session // nil while killed
}

// A session is the MQTT client of one agent process.
type session struct {
	conn    *broker.Conn
	ctx     context.Context
	cancel  context.CancelFunc
	online  bool
	unsent  []*wire.Event
	sending bool // a goroutine is draining unsent
}

// Start returns at once, and connects in the background. The edge runs until ctx ends or Kill is called.
func Start(ctx context.Context, options Options) (*Edge, error) {
	if options.Topics == (wire.Topics{}) {
		all := wire.WorkTopics(cmp.Or(options.Source, "hub"))
		options.Topics = wire.Topics{SourceEvents: all.SourceEvents, AgentEvents: all.AgentEvents}
	}
	e := &Edge{options: options, ctx: ctx, agent: NewAgent(options.Config, time.Now())}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer = time.AfterFunc(time.Hour, func() { e.Do(func(*Agent) {}) })
	e.timer.Stop()
	return e, e.dial()
}

// Do runs f on the agent at the present time, and sends what the agent has to say.
// Use it to inspect the agent or to disturb it. f must not call the Edge.
func (e *Edge) Do(f func(*Agent)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.agent.Advance(time.Now())
	f(e.agent)
	e.agent.Advance(time.Now())
	if next, busy := e.agent.Next(); busy && e.ctx.Err() == nil {
		e.timer.Reset(time.Until(next))
	} else {
		e.timer.Stop()
	}
	sent, s := e.agent.Outbox(), e.session
	if s == nil {
		return
	}
	if s.unsent = append(s.unsent, sent...); len(s.unsent) > 0 && !s.sending {
		s.sending = true
		go e.drain(s)
	}
	if s.online && !e.agent.Connected() {
		e.redialLater(s)
	}
}

// Connected reports whether the edge is connected and subscribed.
func (e *Edge) Connected() (connected bool) {
	e.Do(func(a *Agent) { connected = a.Connected() })
	return connected
}

// Unsent returns how many events wait for the broker, so that a load generator can hold back.
func (e *Edge) Unsent() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.session == nil {
		return 0
	}
	return len(e.session.unsent)
}

// Kill ends the agent's process. The simulated cluster stays, and can be inspected.
func (e *Edge) Kill() {
	e.Do(func(a *Agent) {
		e.hangUp()
		a.Kill()
	})
}

// Restart kills the agent if it runs, and starts it again with an empty memory.
func (e *Edge) Restart() (err error) {
	e.Do(func(a *Agent) {
		e.hangUp()
		a.Restart()
		err = e.dial()
	})
	return err
}

// MoveBroker restarts the agent with another broker address, as Agent.MoveBroker does.
func (e *Edge) MoveBroker(config broker.Config) (err error) {
	e.Do(func(a *Agent) {
		e.hangUp()
		a.MoveBroker()
		e.options.Broker = config
		err = e.dial()
	})
	return err
}

// Publish sends any event on the edge's topic, past the agent and Intercept.
func (e *Edge) Publish(ctx context.Context, event *wire.Event) error {
	e.mu.Lock()
	s := e.session
	e.mu.Unlock()
	if s == nil {
		return broker.ErrDown
	}
	return e.publish(ctx, s, event)
}

func (e *Edge) publish(ctx context.Context, s *session, event *wire.Event) error {
	topic := e.options.Topics.AgentEvents
	if event.Action == wire.SpecResyncRequest {
		topic = cmp.Or(e.options.Topics.AgentBroadcast, topic)
	}
	message, err := event.Encode(topic.For(e.options.Cluster))
	if err == nil {
		_, err = s.conn.Publish(ctx, message)
	}
	return err
}

func (e *Edge) drain(s *session) {
	for {
		e.mu.Lock()
		if s.sending = len(s.unsent) > 0 && s.ctx.Err() == nil; !s.sending {
			s.unsent = nil
			e.mu.Unlock()
			return
		}
		event := s.unsent[0]
		s.unsent = s.unsent[1:]
		e.mu.Unlock()
		if e.passes(FromEdge, event) {
			_ = e.publish(s.ctx, s, event) // lost, as MQTT may lose any message
		}
	}
}

func (e *Edge) passes(direction Direction, event *wire.Event) bool {
	return e.options.Intercept == nil || e.options.Intercept(direction, event)
}

// dial, hangUp and redialLater need the lock.
func (e *Edge) dial() (err error) {
	s := &session{}
	s.ctx, s.cancel = context.WithCancel(e.ctx)
	handle := func(online bool, event *wire.Event) {
		e.Do(func(a *Agent) {
			if e.session != s || s.ctx.Err() != nil {
				return
			}
			if s.online = online; !online {
				a.Disconnect()
				return
			}
			a.Connect() // a message can overtake OnUp
			if event != nil {
				a.Receive(event)
			}
		})
	}
	subscriptions := []string{e.options.Topics.SourceEvents.For(e.options.Cluster)}
	if broadcast := e.options.Topics.SourceBroadcast; broadcast != "" {
		subscriptions = append(subscriptions, string(broadcast))
	}
	s.conn, err = broker.Connect(s.ctx, e.options.Broker, broker.Options{
		Name:          e.options.Cluster + "-work-agent",
		Subscriptions: subscriptions,
		OnUp:          func() { handle(true, nil) },
		OnDown:        func(error) { handle(false, nil) },
		OnMessage: func(message *paho.Publish) {
			if event, err := wire.Decode(message); err == nil && e.passes(ToEdge, event) {
				handle(true, event)
			}
		},
	})
	if err != nil {
		s.cancel()
		return err
	}
	e.session = s
	return nil
}

func (e *Edge) hangUp() {
	if e.session != nil {
		e.session.cancel()
		e.session = nil
	}
}

// redialLater follows an agent that the broker has thrown out.
func (e *Edge) redialLater(s *session) {
	s.online = false
	s.cancel()
	time.AfterFunc(time.Second, func() {
		e.Do(func(*Agent) {
			if e.session == s {
				_ = e.dial() // the config has worked before
			}
		})
	})
}
