package registration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// The names of a cluster's keys in its lane.
const (
	joinKey      = "join"
	specKey      = "spec"
	statusKey    = "status" // the edge's report and our verdict on its liveness, in one write
	namespaceKey = "namespace"
)

type clusterRequest struct {
	event  *wire.Event
	object *clusterv1.ManagedCluster
}

func decodeCluster(event *wire.Event) (*clusterv1.ManagedCluster, error) {
	request, err := handlers.DecodeObject[clusterv1.ManagedCluster](event.Payload)
	if err != nil {
		return nil, err
	}
	return request, checkOwner(event, request.Name)
}

func (s *Service) receiveClusterUpdate(event *wire.Event) error {
	cluster, err := s.admit(event.Cluster, false)
	if err != nil {
		return err
	}
	request, err := decodeCluster(event)
	if err != nil {
		return err
	}
	request.UID = cmp.Or(request.UID, cluster.UID)
	// A request is tried now as well, so that a bad one cannot displace a good one that waits.
	if _, err := s.grant(cluster, &clusterRequest{event, request}); err != nil {
		return err
	}
	if event.Action == wire.SpecUpdate {
		return s.queueClusterRequest(specKey, event, request)
	}
	s.hear(event)
	return s.queueClusterRequest(statusKey, event, request)
}

func (s *Service) queueClusterRequest(name string, event *wire.Event, object *clusterv1.ManagedCluster) error {
	key := queue.Key{Cluster: event.Cluster, Name: name}
	if !s.clusterRequests.Put(key, &clusterRequest{event, object}, len(event.Payload)) {
		return wire.ErrBacklogFull
	}
	s.clusterLane.Add(key)
	return nil
}

// grant returns cluster as an update or a status update would leave it.
func (s *Service) grant(cluster *clusterv1.ManagedCluster, request *clusterRequest) (*clusterv1.ManagedCluster, error) {
	switch {
	case !handlers.Served(cluster, s.config.Source):
		return nil, fmt.Errorf("%w: the hub no longer accepts cluster %s", wire.ErrNotServed, cluster.Name)
	case request.object.UID != cluster.UID:
		return nil, fmt.Errorf("%w: cluster %s has been deleted and created again", wire.ErrOutdated, cluster.Name)
	case request.event.Action == wire.SpecUpdate:
		return handlers.UpdateCluster(cluster, request.object)
	}
	updated := *cluster
	var err error
	updated.Status, err = handlers.UpdateClusterStatus(cluster.Status, request.object.Status, time.Now())
	return &updated, err
}

func (s *Service) syncCluster(ctx context.Context, key queue.Key) error {
	request := s.clusterRequests.Get(key)
	var err error
	switch {
	case key.Name == namespaceKey:
		if cluster := s.served(key.Cluster); cluster != nil && cluster.DeletionTimestamp == nil {
			return s.ensureNamespace(ctx, key.Cluster, map[string]string{clusterv1.ClusterNameLabelKey: key.Cluster})
		}
	case key.Name == statusKey && (request == nil || s.awaitsLease(key.Cluster)):
		return s.writeClusterStatus(ctx, key.Cluster, nil)
	case key.Name == statusKey:
		if err = s.writeClusterStatus(ctx, key.Cluster, request); err != nil {
			s.clusterLane.AddAfter(key, time.Second) // if the report is refused, the verdict is still to be written
		}
	case request == nil:
	case key.Name == joinKey:
		err = s.join(ctx, request)
	case key.Name == specKey:
		err = edit(ctx, s.config.Clusters, kube.Patch, "", key.Cluster, func(held *clusterv1.ManagedCluster) (*clusterv1.ManagedCluster, error) {
			return s.grant(held, request)
		})
	}
	if request == nil {
		return nil
	}
	if err = s.settle(request.event, err); err == nil {
		s.clusterRequests.Done(key, request)
	}
	return err
}

func (s *Service) writeClusterStatus(ctx context.Context, name string, report *clusterRequest) error {
	return edit(ctx, s.config.Clusters, kube.PatchStatus, "", name, func(cluster *clusterv1.ManagedCluster) (_ *clusterv1.ManagedCluster, err error) {
		if !handlers.Ours(cluster, s.config.Source) {
			return nil, nil
		}
		if report != nil {
			if cluster, err = s.grant(cluster, report); err != nil {
				return nil, err
			}
		}
		wanted := *cluster
		wanted.Status.Conditions = objects.WithConditions(cluster.Status.Conditions, time.Now(), s.judge(cluster)...)
		wanted.Status.Conditions = s.withNameVerdict(name, wanted.Status.Conditions)
		if report == nil && slices.Equal(wanted.Status.Conditions, cluster.Status.Conditions) {
			return nil, nil // the usual outcome, and far cheaper than comparing whole clusters
		}
		return &wanted, nil
	})
}

func (s *Service) ensureNamespace(ctx context.Context, name string, labels map[string]string) error {
	if !s.serves[kube.Namespaces] {
		return nil
	}
	return create(ctx, s.namespaces, &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: kube.Namespaces.APIVersion(), Kind: kube.Namespaces.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
	})
}

func (s *Service) namespaceChanged(change kube.Change[*metav1.PartialObjectMetadata]) {
	if name := change.Object().Name; s.served(name) != nil {
		s.clusterLane.Add(queue.Key{Cluster: name, Name: namespaceKey})
		s.leaseLane.Add(queue.Key{Cluster: name})
	}
}

func (s *Service) clusterChanged(change kube.Change[*clusterv1.ManagedCluster]) {
	source, name := s.config.Source, change.Object().Name
	if !handlers.Ours(change.Old, source) && !handlers.Ours(change.New, source) {
		return
	}
	if !handlers.Ours(change.New, source) || change.Old != nil && change.Old.UID != change.New.UID {
		s.presences.forget(name)
	}
	if handlers.Served(change.New, source) && !handlers.Served(change.Old, source) {
		s.presences.update(name, func(p *presence) { p.Asks = 0 })
	}
	s.clusterLane.Add(queue.Key{Cluster: name, Name: statusKey})
	if s.serves[kube.Namespaces] && s.namespaces.Get("", name) == nil {
		s.clusterLane.Add(queue.Key{Cluster: name, Name: namespaceKey})
	}
	s.leaseLane.Add(queue.Key{Cluster: name})
	s.profileLane.Add(queue.Key{Cluster: name})
	if handlers.ClusterUnknown(change.New) {
		s.addOnLane.Add(queue.Key{Cluster: name})
	}
	s.publishCluster(change)
}

// countClusters returns the listener that keeps the gauge of clusters by state.
func (s *Service) countClusters() func(kube.Change[*clusterv1.ManagedCluster]) {
	gauge := s.config.Metrics.Clusters.WithLabelValues
	pending, unmonitored, connected, offline := gauge("pending"), gauge("unmonitored"), gauge("connected"), gauge("offline")
	count := func(cluster *clusterv1.ManagedCluster, delta float64) {
		if !handlers.Ours(cluster, s.config.Source) {
			return
		}
		switch condition := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionConnected); {
		case !cluster.Spec.HubAcceptsClient:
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
	return func(change kube.Change[*clusterv1.ManagedCluster]) {
		name := change.Object().Name
		count(change.New, 1)
		count(counted[name], -1)
		if counted[name] = change.New; change.New == nil {
			delete(counted, name)
		}
	}
}
