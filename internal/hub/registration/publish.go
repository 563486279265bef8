package registration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// The names of a cluster's keys in the send lane. Any other is a refusal's.
const (
	askKey    = "ask"
	mirrorKey = "mirror" // one key for all kinds keeps their events in order
)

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

func (s *Service) receiveResync(event *wire.Event) error {
	if _, err := s.admit(event.Cluster, event.Kind == wire.Clusters); err != nil {
		return err
	}
	if err := s.checkVersion(event.Kind); err != nil {
		return err
	}
	if len(event.Payload) > wire.MaxObjectBytes {
		return fmt.Errorf("%w: the list has %d bytes, and the limit is %d", wire.ErrOversize, len(event.Payload), wire.MaxObjectBytes)
	}
	held, err := wire.HoldingsOf(event.Payload)
	if err != nil {
		return err
	}
	for uid := range held {
		if uid == "" || len(uid) > 64 || !wire.SafeText(uid) {
			return fmt.Errorf("%w: %.80q is not a UID", wire.ErrMalformed, uid)
		}
	}
	s.resync(event.Cluster, event.Kind, held)
	return nil
}

func (s *Service) resync(cluster string, kind wire.Kind, held wire.Holdings) {
	s.mirrors.put(cluster, kind, &mirror{held: held, resync: true})
	s.sendLane.Add(queue.Key{Cluster: cluster, Name: mirrorKey})
}

func (s *Service) publishCluster(change kube.Change[*clusterv1.ManagedCluster]) {
	name := change.Object().Name
	if change.New == nil && !change.Deleted {
		// The hub may have been restored. An edge that is not told of a deletion joins again.
		s.mirrors.drop(name, func() bool { return true })
		return
	}
	if handlers.Ours(change.Old, s.config.Source) {
		s.publish(name, change.Old, wire.Clusters)
	} else {
		s.publish(name, nil, wire.Clusters)
	}
}

func (s *Service) publishAddOn(change kube.Change[*handlers.AddOn]) {
	var old metav1.Object
	if change.Old != nil {
		old = change.Old
	}
	s.publish(change.Object().Namespace, old, wire.AddOns, wire.AddOnsV1beta1)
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
	s.sendLane.Add(queue.Key{Cluster: cluster, Name: mirrorKey})
}

func (s *Service) send(ctx context.Context, key queue.Key) (err error) {
	switch key.Name {
	case askKey:
		err = s.ask(ctx, key.Cluster)
	case mirrorKey:
		err = s.sendMirrors(ctx, key.Cluster)
	default:
		if refusal := s.refusals.Get(key); refusal != nil {
			s.refusals.Done(key, refusal)
			_, err = s.link.Send(ctx, refusal)
		}
	}
	if errors.Is(err, broker.ErrDown) {
		return nil // linkUp starts over
	}
	return err
}

func (s *Service) sendMirrors(ctx context.Context, name string) error {
	cluster := s.ours(name)
	var clusters []metav1.Object
	if cluster != nil {
		clusters = append(clusters, cluster)
	}
	err := s.sendDifference(ctx, name, wire.Clusters, clusters)
	for _, kind := range []wire.Kind{wire.AddOns, wire.AddOnsV1beta1} {
		if err == nil && handlers.Served(cluster, s.config.Source) {
			var addOns []metav1.Object
			for _, addOn := range s.addOns.In(name) {
				addOns = append(addOns, addOn)
			}
			err = s.sendDifference(ctx, name, kind, addOns)
		}
	}
	if err == nil && cluster == nil {
		s.mirrors.drop(name, func() bool { return s.ours(name) == nil })
	}
	return err
}

// sendDifference makes the edge's mirror of one kind, if it has one, equal to objects.
func (s *Service) sendDifference(ctx context.Context, cluster string, kind wire.Kind, objects []metav1.Object) error {
	m := s.mirrors.get(cluster, kind)
	if m == nil {
		return nil
	}
	send := func(event wire.Event, payload any) (err error) {
		event.Kind, event.Cluster = kind, cluster
		if payload != nil {
			if event.Payload, err = json.Marshal(payload); err != nil {
				return err
			}
		}
		_, err = s.link.Send(ctx, &event)
		return err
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
		switch version, held := m.held[event.ResourceID]; {
		case version == event.ResourceVersion:
			continue
		case m.resync:
			event.Action = wire.SpecResyncResponse
		case !held:
			event.Action = wire.SpecCreate
		}
		var err error
		if addOn, ok := object.(*handlers.AddOn); ok {
			object, err = handlers.AddOnAs(kind, addOn)
		}
		if err == nil {
			err = send(event, object)
		}
		if errors.Is(err, broker.ErrTooLarge) {
			s.config.Log.Warn("an object cannot be sent to its cluster", "cluster", cluster, "kind", kind.Label(), "name", object.GetName(), "error", err)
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
