package registration

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/lease"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func clusterKind() declaration {
	return declaration{
		Kind: kind.Kind{Resource: kube.Clusters, Need: kind.Required, Rights: []kube.Access{
			{Verbs: []string{"get", "list", "watch", "create", "patch"}},
			{Subresource: "status", Verbs: []string{"patch"}},
		}},
		routes: routes{
			{Kind: wire.Clusters, Action: wire.SpecCreate}:        (*Service).receiveJoin,
			{Kind: wire.Clusters, Action: wire.SpecUpdate}:        func(s *Service, event *wire.Event) error { return s.clusterUpdates.receive(event) },
			{Kind: wire.Clusters, Action: wire.StatusUpdate}:      (*Service).receiveClusterStatus,
			{Kind: wire.Clusters, Action: wire.SpecResyncRequest}: resyncBy(cluster.HandleResync),
			{Kind: wire.Clusters, Action: wire.SpecDelete}:        forbid("only the hub deletes a cluster"),
		},
		setUp: func(s *Service) {
			s.setUpJoins()
			s.clusterUpdates = newEditor(s, s.config.Clusters, kube.Patch, ofOwnCluster(cluster.HandleUpdate))
			s.clusterUpdates.queue = addQueue(s, "cluster_updates", writes.PerLane, s.clusterUpdates.store)
			s.clusterStatuses = newEditor(s, s.config.Clusters, kube.PatchStatus, ofOwnCluster(cluster.HandleStatus))
			s.clusterStatuses.queue = addTimedQueue(s, "clusters", writes.PerLane, s.syncClusterStatus)
			addListener(s, s.config.Clusters, s.countClusters())
			addClusterListener(s, s.clusterChanged)
			addFeed(s, feed{kind: wire.Clusters, pendingToo: true, objects: func(held *clusterv1.ManagedCluster) []metav1.Object {
				return []metav1.Object{held}
			}})
		},
	}
}

// ofOwnCluster adapts a handler whose object is the sender's cluster itself.
func ofOwnCluster(handle func(handlers.Request) (*clusterv1.ManagedCluster, error)) handler[*clusterv1.ManagedCluster] {
	return func(r handlers.Request, find func(namespace, name string) *clusterv1.ManagedCluster) (*clusterv1.ManagedCluster, error) {
		r.Cluster = find("", r.Event.Cluster)
		return handle(r)
	}
}

// clusterKey is the key of a cluster's own ManagedCluster in an inbox.
func clusterKey(name string) queue.Key { return queue.Key{Cluster: name, Name: name} }

// receiveClusterStatus takes a status as a heartbeat too, before a worker can judge the edge.
func (s *Service) receiveClusterStatus(event *wire.Event) error {
	request, err := s.clusterStatuses.admit(event)
	if err != nil {
		return err
	}
	if _, err := s.hear(request.Request); err != nil {
		return err
	}
	return s.clusterStatuses.put(request)
}

// judgeSoon queues a look at the conditions that the bridge sets on a cluster.
func (s *Service) judgeSoon(name string) { s.clusterStatuses.queue.Add(clusterKey(name)) }

// syncClusterStatus stores the status that an edge has reported, if one waits, and the bridge's own conditions. One write does both.
func (s *Service) syncClusterStatus(ctx context.Context, key queue.Key) (again time.Duration, err error) {
	name := key.Cluster
	var verdict lease.Verdict
	judged := func(held *clusterv1.ManagedCluster) *clusterv1.ManagedCluster {
		presence, now, wanted := s.presences.get(name), time.Now(), *held
		verdict = lease.Judge(held, s.lease(name), presence, now)
		wanted.Status.Conditions = objects.WithConditions(held.Status.Conditions, now, verdict.Conditions...)
		wanted.Status.Conditions = cluster.JudgeName(name, wanted.Status.Conditions, now, s.bridgeNamespaces()...)
		return &wanted
	}
	if !lease.HoldsBackStatus(s.served(name), s.lease(name), time.Now()) {
		err = s.clusterStatuses.storeAmended(ctx, key, judged)
	}
	if err == nil { // without a status, or after a refused one, our conditions are still to be written
		err = edit(ctx, s.config.Clusters, kube.PatchStatus, "", name, func(held *clusterv1.ManagedCluster) (*clusterv1.ManagedCluster, error) {
			if !handlers.Ours(held, s.config.Source) {
				return nil, nil
			}
			if wanted := judged(held); !slices.Equal(wanted.Status.Conditions, held.Status.Conditions) {
				return wanted, nil
			}
			return nil, nil // the usual outcome, and far cheaper than comparing whole clusters
		})
	}
	if verdict.Ask {
		s.askQueue.Add(name)
	}
	return verdict.Again, err
}

func (s *Service) clusterChanged(name string, change clusterChange) {
	source := s.config.Source
	if !handlers.Ours(change.New, source) || change.Old != nil && change.Old.UID != change.New.UID {
		s.presences.forget(name)
	}
	if handlers.Served(change.New, source) && !handlers.Served(change.Old, source) {
		s.presences.askAfresh(name)
	}
	s.judgeSoon(name)

	switch {
	case change.New == nil && !change.Deleted:
		// The hub may have been restored. An edge that is not told of a deletion joins again.
		s.mirrors.drop(name, func() bool { return true })
	case handlers.Ours(change.Old, source):
		s.publish(name, change.Old, wire.Clusters)
	default:
		s.publish(name, nil, wire.Clusters)
	}
}

// countClusters returns the listener that keeps the gauge of clusters by state.
func (s *Service) countClusters() func(clusterChange) {
	gauge := s.config.Metrics.Clusters.WithLabelValues
	pending, unmonitored, connected, offline := gauge("pending"), gauge("unmonitored"), gauge("connected"), gauge("offline")
	count := func(held *clusterv1.ManagedCluster, delta float64) {
		if !handlers.Ours(held, s.config.Source) {
			return
		}
		switch condition := meta.FindStatusCondition(held.Status.Conditions, v1alpha1.ConditionConnected); {
		case !held.Spec.HubAcceptsClient:
			pending.Add(delta)
		case condition == nil:
			unmonitored.Add(delta)
		case condition.Status == metav1.ConditionTrue:
			connected.Add(delta)
		default:
			offline.Add(delta)
		}
	}
	// Removal reports the object's last state, which we may not have counted.
	counted := map[string]*clusterv1.ManagedCluster{}
	return func(change clusterChange) {
		name := change.Object().Name
		count(change.New, 1)
		count(counted[name], -1)
		if counted[name] = change.New; change.New == nil {
			delete(counted, name)
		}
	}
}
