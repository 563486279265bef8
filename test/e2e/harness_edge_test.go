package e2e

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"go.yaml.in/yaml/v3"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A workAgent is the simulator, OCM's stock agent or our own, with the cluster under it.
// A workload is a ConfigMap in the namespace that has the cluster's name.
type workAgent interface {
	start(brokerHost string)
	kill()
	// workload returns the ConfigMap's data, or nil if it does not exist.
	workload(name string) map[string]string
	// removed names every workload that has ever gone, in order.
	removed() []string
	// removeByHand deletes a workload behind the agent's back.
	removeByHand(name string)
}

// An edge is a cluster with its work agent. The agent reaches the broker through link and then the tap.
type edge struct {
	workAgent
	*tap
	f    *fleet
	name string
	link *testbed.Proxy // Cut, Blackhole, Restore
	own  *ownAgent      // nil unless the agent is ours

	evictAfter time.Duration // the stock agent's eviction grace period; set it before connect
}

// addEdge creates a served cluster and connects its agent.
func (f *fleet) addEdge() *edge {
	f.t.Helper()
	return f.newEdge(f.clusterName()).add()
}

// add creates the edge's cluster on the hub and connects its agent.
func (e *edge) add() *edge {
	e.f.t.Helper()
	e.f.createCluster(e.name)
	e.connect()
	return e
}

// newEdge creates nothing on the hub, and does not start the agent.
func (f *fleet) newEdge(name string) *edge {
	f.t.Helper()
	switch {
	case ownAgents:
		return f.newOwnEdge(name, nil)
	case stockAgent != "":
		return f.newEdgeWith(name, newStockAgent)
	}
	return f.newEdgeWith(name, newSimulatedAgent)
}

func (f *fleet) newEdgeWith(name string, newAgent func(*edge) workAgent) *edge {
	f.t.Helper()
	// Our agent also joins and sends heartbeats, which other tests are about.
	other := wire.RegistrationTopics(f.source)
	e := &edge{f: f, name: name, tap: f.startTap(other.SourceEvents.For(name), other.AgentEvents.For(name)), evictAfter: time.Hour}
	e.link = f.proxy(e.tap.Addr().String())
	e.workAgent = newAgent(e)
	f.t.Cleanup(func() {
		e.kill()
		if f.t.Failed() {
			var lines []string
			for _, m := range e.messages() {
				lines = append(lines, m.String())
			}
			f.t.Logf("the last messages of %s:\n%s", name, strings.Join(lines[max(0, len(lines)-30):], "\n"))
		}
	})
	return e
}

// connect starts the agent, or kills and restarts it, and waits until it has subscribed.
func (e *edge) connect() {
	e.f.t.Helper()
	e.kill()
	started := time.Now()
	e.start(e.link.Addr)
	e.await("the agent has started", isSpecRequest, since(started))
}

// mqttConfig writes the file that tells an agent its broker and topics, and returns its path.
func (e *edge) mqttConfig(brokerHost string) string {
	e.f.t.Helper()
	all, own := e.f.topics, func(topic wire.Topic) wire.Topic { return wire.Topic(topic.For(e.name)) }
	config, err := yaml.Marshal(broker.File{BrokerHost: brokerHost, Topics: wire.Topics{
		SourceEvents: own(all.SourceEvents), AgentEvents: own(all.AgentEvents),
		SourceBroadcast: all.SourceBroadcast, AgentBroadcast: own(all.AgentBroadcast),
	}})
	must(e.f.t, err)
	return e.f.file("mqtt.yaml", string(config))
}

// await returns the first message that matches, whenever it passed or passes.
func (e *edge) await(what string, matches ...match) message {
	e.f.t.Helper()
	return e.awaitCount(1, what, matches...)[0]
}

func (e *edge) awaitCount(count int, what string, matches ...match) (found []message) {
	e.f.t.Helper()
	eventually(e.f.t, what, func() error {
		found = e.messages(matches...)
		return expect(len(found) >= count, "%s saw %d such messages of %d", e.name, len(found), count)
	})
	return found
}

// requireNo fails if a matching message has passed.
func (e *edge) requireNo(what string, matches ...match) {
	e.f.t.Helper()
	if found := e.messages(matches...); len(found) > 0 {
		e.f.t.Fatalf("expected no %s, but %s saw %v", what, e.name, found[0])
	}
}

// awaitWorkload waits until the ConfigMap name holds value.
func (e *edge) awaitWorkload(name, value string) {
	e.f.t.Helper()
	eventually(e.f.t, "the workload "+name+" is on "+e.name, func() error { return e.runs(name, value) })
}

func (e *edge) runs(name, value string) error {
	data := e.workload(name)
	return expect(data != nil && data["value"] == value, "workload %s holds %.80q, want the value %.80q", name, data, value)
}

// requireRemoved checks that exactly these workloads have ever gone from the edge, each as often as it is named.
func (e *edge) requireRemoved(names ...string) {
	e.f.t.Helper()
	got := e.removed()
	slices.Sort(got)
	if slices.Sort(names); !slices.Equal(got, names) {
		e.f.t.Fatalf("%s has lost the workloads %q, want %q", e.name, got, names)
	}
}

// say publishes an event on the edge's topic, as if its agent had. It does not pass the tap.
func (e *edge) say(event *wire.Event) {
	e.f.t.Helper()
	e.f.publishEvents(e.f.topics.AgentEvents.For(e.name), event)
}

// tell sends the agent an event, as if a source had.
func (e *edge) tell(event *wire.Event) {
	e.f.t.Helper()
	e.f.publishEvents(e.f.topics.SourceEvents.For(e.name), event)
}

func (f *fleet) publishEvents(topic string, events ...*wire.Event) {
	f.t.Helper()
	var packets []*paho.Publish
	for _, event := range events {
		packet, err := event.Encode(topic)
		must(f.t, err)
		packets = append(packets, packet)
	}
	f.publish(packets...)
}

// publish sends messages in order, on a new plaintext connection.
func (f *fleet) publish(packets ...*paho.Publish) {
	f.t.Helper()
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	conn := f.dial(ctx, broker.Options{})
	for _, packet := range packets {
		_, err := conn.Publish(ctx, packet)
		must(f.t, err)
	}
}

// dial returns a plaintext MQTT client that is connected and subscribed, until ctx ends.
func (f *fleet) dial(ctx context.Context, options broker.Options) *broker.Conn {
	f.t.Helper()
	options.Name = "test"
	conn, err := broker.Connect(ctx, broker.Config{URL: f.broker.URL}, options)
	must(f.t, err)
	eventually(f.t, "the test's client is connected", func() error { return expect(conn.Up(), "it is not") })
	return conn
}
