package registration

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A feed is one kind of hub object of which edges hold a copy.
type feed struct {
	kind       wire.Kind
	pendingToo bool                                            // it also goes to a cluster that is not served
	objects    func(*clusterv1.ManagedCluster) []metav1.Object // what the edge of one of our clusters should hold
	convert    func(metav1.Object) (metav1.Object, error)      // optional; to the form on the wire
}

// A mirror is what an edge is believed to hold of one kind. Sending is the difference from the cache.
type mirror struct {
	held   wire.Holdings // once the mirror is stored, only the cluster's send worker touches its fields
	resync bool          // the edge waits for SpecResyncDone
}

type mirrors struct {
	mu        sync.Mutex
	byCluster map[string]map[wire.Kind]*mirror
}

// put stores m, unless the cluster has a mirror of one of the kinds in unless.
func (ms *mirrors) put(cluster string, kind wire.Kind, m *mirror, unless ...wire.Kind) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.byCluster[cluster] == nil {
		ms.byCluster[cluster] = map[wire.Kind]*mirror{}
	}
	if kinds := ms.byCluster[cluster]; !slices.ContainsFunc(unless, func(k wire.Kind) bool { return kinds[k] != nil }) {
		kinds[kind] = m
	}
}

func (ms *mirrors) get(cluster string, kind wire.Kind) *mirror {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.byCluster[cluster][kind]
}

// drop forgets a cluster's mirrors if unwanted still says so under the lock.
func (ms *mirrors) drop(cluster string, unwanted func() bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if unwanted() {
		delete(ms.byCluster, cluster)
	}
}

func (ms *mirrors) clusters() []string {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return slices.Collect(maps.Keys(ms.byCluster))
}

// resyncBy returns the receiver of a request in which an edge lists what it holds.
func resyncBy(handle func(handlers.Request) (wire.Holdings, error)) receiver {
	return func(s *Service, event *wire.Event) error {
		held, err := handle(s.request(event))
		if err == nil {
			s.resync(event.Cluster, event.Kind, held)
		}
		return err
	}
}

func (s *Service) resync(cluster string, kind wire.Kind, held wire.Holdings) {
	s.mirrors.put(cluster, kind, &mirror{held: held, resync: true})
	s.mirrorQueue.Add(cluster)
}

// publish queues a change for an edge. One that has asked for none of the versions
// gets the first, unless the link is down: then it is about to be asked anyway.
func (s *Service) publish(cluster string, old metav1.Object, versions ...wire.Kind) {
	if s.link.Up() {
		held := wire.Holdings{}
		if old != nil {
			held[string(old.GetUID())] = old.GetResourceVersion()
		}
		s.mirrors.put(cluster, versions[0], &mirror{held: held}, versions...)
	}
	s.mirrorQueue.Add(cluster)
}

// sendMirrors sends all kinds from one worker, which keeps their events in order.
func (s *Service) sendMirrors(ctx context.Context, cluster string) error {
	held := s.ours(cluster)
	for _, f := range s.parts.feeds {
		if f.pendingToo || handlers.Served(held, s.config.Source) {
			if err := s.sendDifference(ctx, cluster, held, f); err != nil {
				return err
			}
		}
	}
	if held == nil {
		s.mirrors.drop(cluster, func() bool { return s.ours(cluster) == nil })
	}
	return nil
}

// sendDifference makes the edge's mirror of one kind, if it has one, equal to the hub's objects.
// held is nil if the cluster is not ours, and then the edge should hold nothing.
func (s *Service) sendDifference(ctx context.Context, cluster string, held *clusterv1.ManagedCluster, f feed) error {
	m := s.mirrors.get(cluster, f.kind)
	if m == nil {
		return nil
	}
	send := func(event wire.Event, payload any) (err error) {
		event.Kind, event.Cluster = f.kind, cluster
		if payload != nil {
			if event.Payload, err = json.Marshal(payload); err != nil {
				return err
			}
		}
		_, err = s.link.Send(ctx, &event)
		return err
	}

	var objects []metav1.Object
	if held != nil {
		objects = f.objects(held)
	}
	gone := maps.Clone(m.held)
	for _, object := range objects {
		delete(gone, string(object.GetUID()))
	}
	for uid := range gone { // first, since a successor may have the same name
		if err := send(wire.Event{Action: wire.SpecDelete, ResourceID: uid, DeletedAt: time.Now()}, nil); err != nil {
			return err
		}
		delete(m.held, uid)
	}

	for _, object := range objects {
		event := wire.Event{Action: wire.SpecUpdate, ResourceID: string(object.GetUID()), ResourceVersion: object.GetResourceVersion()}
		switch version, known := m.held[event.ResourceID]; {
		case version == event.ResourceVersion:
			continue
		case m.resync:
			event.Action = wire.SpecResyncResponse
		case !known:
			event.Action = wire.SpecCreate
		}
		var err error
		if f.convert != nil {
			object, err = f.convert(object)
		}
		if err == nil {
			err = send(event, object)
		}
		if errors.Is(err, broker.ErrTooLarge) {
			s.config.Log.Warn("an object cannot be sent to its cluster", "cluster", cluster, "kind", f.kind.Label(), "name", object.GetName(), "error", err)
			continue
		} else if err != nil {
			return err
		}
		m.held[event.ResourceID] = event.ResourceVersion
	}

	if !m.resync {
		return nil
	}
	err := send(wire.Event{Action: wire.SpecResyncDone}, m.held.SpecResync())
	if errors.Is(err, broker.ErrTooLarge) {
		return queue.Permanent(err)
	}
	m.resync = err != nil
	return err
}
