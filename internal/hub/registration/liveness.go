package registration

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

type presence struct {
	handlers.Presence
	connection uint64 // a hash of the last heartbeat's source, which names one MQTT connection
}

var connectionSeed = maphash.MakeSeed()

// presences is what this process has seen of each edge. A new leader starts with none, and asks.
type presences struct {
	mu        sync.Mutex
	listening time.Time
	stopped   bool
	byCluster map[string]presence
}

func (ps *presences) get(cluster string) handlers.Presence {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byCluster[cluster].Presence
	if !ps.stopped {
		p.Listening = ps.listening
	}
	return p
}

func (ps *presences) update(cluster string, change func(*presence)) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byCluster[cluster]
	change(&p)
	ps.byCluster[cluster] = p
}

func (ps *presences) forget(cluster string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.byCluster, cluster)
}

// listen starts an unbroken period of listening, or with a zero time ends one.
func (ps *presences) listen(since time.Time) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.listening = since
	for cluster, p := range ps.byCluster {
		ps.byCluster[cluster] = presence{handlers.Presence{Heard: p.Heard}, p.connection}
	}
}

// stop ends listening for good.
func (ps *presences) stop() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.stopped = true
}

// linkUp asks every edge to speak, since anything may have been lost in either direction.
func (s *Service) linkUp() {
	s.presences.listen(time.Now())
	for _, cluster := range s.config.Clusters.All() {
		if handlers.Ours(cluster, s.config.Source) {
			s.sendLane.Add(queue.Key{Cluster: cluster.Name, Name: askKey})
		}
	}
	for _, cluster := range s.mirrors.clusters() {
		s.sendLane.Add(queue.Key{Cluster: cluster, Name: mirrorKey})
	}
}

func (s *Service) receiveHeartbeat(event *wire.Event) error {
	if _, err := s.admit(event.Cluster, false); err != nil {
		return err
	}
	if expected := s.hear(event); !expected {
		s.clusterLane.Add(queue.Key{Cluster: event.Cluster, Name: statusKey})
	}
	return nil
}

// hear notes a sign of life, and reports whether the edge already counted as connected.
func (s *Service) hear(event *wire.Event) (expected bool) {
	s.presences.update(event.Cluster, func(p *presence) {
		expected = !p.Left && p.Asks == 0 && p.Heard.After(s.presences.listening)
		*p = presence{handlers.Presence{Heard: time.Now()}, maphash.String(connectionSeed, event.Source)}
	})
	s.leaseLane.Add(queue.Key{Cluster: event.Cluster})
	return expected
}

// receiveWill takes the end of a connection. The broker may notice that long after
// the edge has made its next one, so only the connection last heard counts.
func (s *Service) receiveWill(event *wire.Event) error {
	if s.served(event.Cluster) == nil {
		return nil
	}
	s.presences.update(event.Cluster, func(p *presence) {
		p.Left = p.Left || p.Heard.IsZero() || p.connection == maphash.String(connectionSeed, event.Source)
	})
	s.clusterLane.Add(queue.Key{Cluster: event.Cluster, Name: statusKey})
	s.sendLane.Add(queue.Key{Cluster: event.Cluster, Name: askKey}) // another connection may be alive
	return nil
}

// judge returns the conditions that a cluster's liveness calls for, and plans the next look at it.
func (s *Service) judge(cluster *clusterv1.ManagedCluster) []metav1.Condition {
	verdict := handlers.JudgeLiveness(cluster, s.leases.Get(cluster.Name, handlers.LeaseName), s.presences.get(cluster.Name), time.Now())
	if verdict.Ask {
		s.sendLane.Add(queue.Key{Cluster: cluster.Name, Name: askKey})
	}
	if verdict.Again > 0 {
		s.clusterLane.AddAfter(queue.Key{Cluster: cluster.Name, Name: statusKey}, verdict.Again)
	}
	return verdict.Conditions
}

// ask tells an edge to send a heartbeat and to resync. A question that the broker refuses
// counts as unanswered, or a dead edge would stay connected. One lost with our own link does not.
func (s *Service) ask(ctx context.Context, cluster string) error {
	if s.ours(cluster) == nil {
		return nil
	}
	started := time.Now()
	_, err := s.link.Send(ctx, &wire.Event{Kind: wire.Clusters, Action: wire.StatusResyncRequest, Cluster: cluster})
	if errors.Is(err, broker.ErrRefused) {
		s.config.Log.Warn("could not ask an edge for a heartbeat", "cluster", cluster, "error", err)
	} else if err != nil {
		return err
	}
	s.presences.update(cluster, func(p *presence) {
		if p.Heard.Before(started) { // the answer can beat the broker's acknowledgement
			p.Asks, p.Asked = p.Asks+1, time.Now()
		}
	})
	s.clusterLane.Add(queue.Key{Cluster: cluster, Name: statusKey})
	return nil
}

func (s *Service) syncLease(ctx context.Context, key queue.Key) error {
	cluster := s.served(key.Cluster)
	if cluster == nil || !s.serves[kube.Leases] {
		return nil
	}
	return s.leases.Apply(ctx, cluster.Name, handlers.LeaseName, func(lease *coordinationv1.Lease) *kube.Write[*coordinationv1.Lease] {
		renewed, again := handlers.RenewLease(cluster, lease, s.presences.get(cluster.Name).Heard, time.Now())
		if again > 0 {
			s.leaseLane.AddAfter(key, again)
		}
		switch {
		case renewed == nil:
			return nil
		case lease != nil:
			return &kube.Write[*coordinationv1.Lease]{Verb: kube.Patch, Body: renewed}
		case cluster.DeletionTimestamp != nil, s.serves[kube.Namespaces] && !usable(s.namespaces.Get("", cluster.Name)):
			return nil
		}
		return &kube.Write[*coordinationv1.Lease]{Verb: kube.Create, Body: renewed}
	})
}

func usable(namespace *metav1.PartialObjectMetadata) bool {
	return namespace != nil && namespace.DeletionTimestamp == nil
}

// awaitsLease reports whether a returning edge's report must wait for its lease.
// Until that is renewed, OCM's controller would set Available back to Unknown.
func (s *Service) awaitsLease(name string) bool {
	cluster, lease := s.served(name), s.leases.Get(name, handlers.LeaseName)
	if !handlers.ClusterUnknown(cluster) {
		return false
	}
	if lease == nil {
		return cluster.DeletionTimestamp != nil
	}
	return time.Since(handlers.LeaseRenewed(lease)) >= handlers.LeaseGrace(cluster)
}

func (s *Service) leaseChanged(change kube.Change[*coordinationv1.Lease]) {
	cluster := s.served(change.Object().Namespace)
	if cluster == nil {
		return
	}
	s.leaseLane.Add(queue.Key{Cluster: cluster.Name})
	if handlers.ClusterUnknown(cluster) {
		s.clusterLane.Add(queue.Key{Cluster: cluster.Name, Name: statusKey})
	}
}
