package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/go-json-experiment/json"
	"k8s.io/client-go/util/workqueue"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Past this many clusters, work agents share connections. Each cluster's own
// agent has one too, and two each would exceed the usual limits on open files.
const maxWorkLinks = 1000

// edges is load in the shape of stock work agents: two statuses for each spec,
// and both kinds of resync. Unlike internal/testing/simedge it models none of their
// faults and takes no time, so that the hub's side is what gets measured.
type edges struct {
	topics   wire.Topics
	clusters map[string]*edge

	unchangedSpecs atomic.Int64 // specs received that the edge already held
	sequence       atomic.Int64
	connected      atomic.Pointer[goal] // counts each link that comes up
	onSpec         atomic.Pointer[func(key)]
	fault          *firstFault
}

type edge struct {
	name   string
	outbox *workqueue.Typed[*outgoing] // its link's

	mu    sync.Mutex
	works map[string]*heldWork // by name
	uids  map[string]*heldWork
}

type heldWork struct {
	workState
	spec *wire.Event
}

// outgoing is rendered when its turn comes, which keeps a backlog small.
type outgoing struct {
	cluster string
	action  wire.Action
	work    heldWork        // of a status
	held    wire.SpecResync // of a resync request
}

func (r *rig) connectEdges(ctx context.Context) error {
	e := &edges{topics: wire.WorkTopics(source), clusters: map[string]*edge{}, fault: &r.fault}
	r.edges = e
	e.sequence.Store(time.Now().UnixNano())
	links := make([][]*edge, min(r.size.clusters, maxWorkLinks))
	for i := range r.size.clusters {
		c := &edge{name: clusterName(i), works: map[string]*heldWork{}, uids: map[string]*heldWork{}}
		e.clusters[c.name] = c
		links[i%len(links)] = append(links[i%len(links)], c)
	}
	connected := e.expectConnections()
	for _, clusters := range links {
		if err := e.connect(ctx, r.mqtt, clusters); err != nil {
			return err
		}
	}
	return r.await(ctx, "work agents connected", connected)
}

// expectConnections returns the goal that every cluster connects from now on.
func (e *edges) expectConnections() *goal {
	g := newGoal(len(e.clusters))
	e.connected.Store(g)
	return g
}

func (e *edges) connect(ctx context.Context, config broker.Config, clusters []*edge) error {
	outbox := workqueue.NewTyped[*outgoing]()
	context.AfterFunc(ctx, outbox.ShutDown)
	var subscriptions []string
	for _, c := range clusters {
		c.outbox = outbox
		subscriptions = append(subscriptions, e.topics.SourceEvents.For(c.name))
	}
	conn, err := broker.Connect(ctx, config, broker.Options{
		Name: "bench", Subscriptions: subscriptions,
		OnMessage: func(message *paho.Publish) { e.fault.note(e.receive(message)) },
		OnUp: func() {
			for _, c := range clusters {
				c.requestSpecs()
				e.connected.Load().set(key{name: c.name}, true)
			}
		},
	})
	if err != nil {
		return err
	}
	go func() {
		for ctx.Err() == nil {
			item, closed := outbox.Get()
			if closed {
				return
			}
			message, err := e.render(item)
			if e.fault.note(err); err == nil {
				_, _ = conn.Publish(ctx, message) // lost while the link is down, as on a real edge
			}
			outbox.Done(item)
		}
	}()
	return nil
}

func (e *edges) render(item *outgoing) (*paho.Publish, error) {
	event := wire.Event{Kind: wire.Works, Action: item.action, Source: item.cluster + "-work-agent", Cluster: item.cluster}
	var payload any = item.held
	if spec := item.work.spec; spec != nil {
		payload = item.work.status()
		event.OriginalSource, event.ResourceID, event.ResourceVersion, event.Metadata = source, spec.ResourceID, spec.ResourceVersion, spec.Metadata
		event.SequenceID = e.sequence.Add(1)
	}
	var err error
	if event.Payload, err = json.Marshal(payload); err != nil {
		return nil, err
	}
	return event.Encode(e.topics.AgentEvents.For(item.cluster))
}

func (e *edges) receive(message *paho.Publish) error {
	event, err := wire.Decode(message)
	if err != nil {
		return err
	}
	name, _ := e.topics.SourceEvents.Cluster(message.Topic)
	c := e.clusters[name]
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case event.Action == wire.StatusResyncRequest:
		return c.resendStatuses(event)
	case !event.DeletedAt.IsZero():
		return fmt.Errorf("%s was told to delete %s, and no scenario deletes a work", name, event.ResourceID)
	}
	return e.apply(c, event)
}

func (e *edges) apply(c *edge, spec *wire.Event) error {
	version, err := strconv.ParseInt(spec.ResourceVersion, 10, 32)
	if err != nil {
		return err
	}
	old := c.uids[spec.ResourceID]
	if old != nil && version <= old.version {
		if bytes.Equal(spec.Payload, old.spec.Payload) {
			e.unchangedSpecs.Add(1)
		}
		return nil
	}
	var metadata struct {
		Name string `json:"name"`
	}
	if err := json.Unmarshal([]byte(spec.Metadata), &metadata); err != nil {
		return err
	}
	if onSpec := e.onSpec.Load(); onSpec != nil {
		(*onSpec)(key{c.name, metadata.Name})
	}
	work := &heldWork{spec: spec, workState: workState{version: version, manifests: bytes.Count(spec.Payload, []byte(`"apiVersion"`))}}
	c.works[metadata.Name], c.uids[spec.ResourceID] = work, work
	c.send(wire.StatusUpdate, work)
	work.available = true
	c.send(wire.StatusUpdate, work)
	return nil
}

// expectSpec returns the goal that a new version of k reaches its edge.
func (e *edges) expectSpec(k key) *goal {
	g := newGoal(1)
	e.onSpec.Store(new(func(got key) { g.set(got, got == k) }))
	return g
}

// report sends a new status for a work that its edge holds.
func (e *edges) report(k key, note string) {
	c := e.clusters[k.namespace]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.works[k.name].note = note
	c.send(wire.StatusUpdate, c.works[k.name])
}

func (c *edge) send(action wire.Action, work *heldWork) {
	c.outbox.Add(&outgoing{cluster: c.name, action: action, work: *work})
}

func (c *edge) requestSpecs() {
	c.mu.Lock()
	defer c.mu.Unlock()
	request := &outgoing{cluster: c.name, action: wire.SpecResyncRequest}
	for uid, work := range c.uids {
		request.held.Versions = append(request.held.Versions, wire.ResourceVersion{ResourceID: uid, Version: work.version})
	}
	c.outbox.Add(request)
}

func (c *edge) resendStatuses(event *wire.Event) error {
	var request wire.StatusResync
	if err := wire.Unmarshal(event.Payload, &request); err != nil {
		return err
	}
	if len(request.Hashes) == 0 {
		for _, uid := range slices.Sorted(maps.Keys(c.uids)) {
			c.send(wire.StatusResyncResponse, c.uids[uid])
		}
	}
	for _, known := range request.Hashes {
		work := c.uids[known.ResourceID]
		if work == nil {
			continue
		}
		hash, err := wire.StatusHash(work.status().WorkStatus())
		if err != nil {
			return err
		}
		if hash != known.Hash {
			c.send(wire.StatusResyncResponse, work)
		}
	}
	return nil
}
