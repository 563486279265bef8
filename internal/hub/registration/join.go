package registration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/clustername"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// The waitingRoom holds our pending clusters and those that are being created,
// so that joins in flight cannot together pass the limit.
type waitingRoom struct {
	limit int

	mu    sync.Mutex
	names map[string]bool // true once the cluster exists
}

func (w *waitingRoom) reserve(name string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, seated := w.names[name]; seated {
		return nil
	}
	if len(w.names) >= w.limit {
		return fmt.Errorf("%w: %d clusters wait for acceptance, and --max-pending-clusters is %d", wire.ErrTooManyPending, len(w.names), w.limit)
	}
	w.names[name] = false
	return nil
}

// release ends a reservation that did not become a pending cluster.
func (w *waitingRoom) release(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.names[name] {
		delete(w.names, name)
	}
}

func (s *Service) seatCluster(change kube.Change[*clusterv1.ManagedCluster]) {
	s.waiting.mu.Lock()
	defer s.waiting.mu.Unlock()
	if name := change.Object().Name; handlers.Ours(change.New, s.config.Source) && !change.New.Spec.HubAcceptsClient {
		s.waiting.names[name] = true
	} else {
		delete(s.waiting.names, name)
	}
}

// HeardWorkAgent makes a pending cluster for a stock work agent, which never
// sends a join request, if the hub has none of that name. It does not block.
func (s *Service) HeardWorkAgent(cluster string) {
	if s.config.Clusters.Get("", cluster) != nil || s.clusterRequests.Get(queue.Key{Cluster: cluster, Name: joinKey}) != nil {
		return
	}
	event := &wire.Event{Kind: wire.Clusters, Action: wire.SpecCreate, Cluster: cluster}
	if err := s.queueJoin(event, &clusterv1.ManagedCluster{}); err != nil {
		s.link.Refuse(wire.Clusters, cluster, err)
	}
}

func (s *Service) receiveJoin(event *wire.Event) error {
	request, err := decodeCluster(event)
	if err != nil {
		return err
	}
	if s.config.Clusters.Get("", event.Cluster) == nil {
		return s.queueJoin(event, request)
	}
	// An agent that has restarted joins again, and is sent what the hub holds.
	cluster, err := s.admit(event.Cluster, true)
	if err == nil {
		_, err = handlers.UpdateCluster(cluster, request)
	}
	if err == nil {
		s.resync(event.Cluster, wire.Clusters, wire.Holdings{})
	}
	return err
}

func (s *Service) bridgeNamespaces() []string {
	return append([]string{s.config.ProfileNamespace}, s.config.OtherNamespaces...)
}

// withNameVerdict marks a cluster that was made, by hand or by a command, with a name that no join would get.
func (s *Service) withNameVerdict(name string, conditions []metav1.Condition) []metav1.Condition {
	if err := handlers.CheckClusterName(name, s.bridgeNamespaces()...); err != nil {
		return objects.WithConditions(conditions, time.Now(), metav1.Condition{
			Type: handlers.ConditionNameAllowed, Status: metav1.ConditionFalse, Reason: "ReservedNamespace", Message: err.Error(),
		})
	}
	meta.RemoveStatusCondition(&conditions, handlers.ConditionNameAllowed)
	return conditions
}

func (s *Service) queueJoin(event *wire.Event, request *clusterv1.ManagedCluster) error {
	pending, err := handlers.JoinCluster(event.Cluster, s.config.Source, request, s.bridgeNamespaces()...)
	if err == nil {
		err = s.waiting.reserve(event.Cluster)
	}
	if err != nil {
		return err
	}
	return s.queueClusterRequest(joinKey, event, pending)
}

func (s *Service) join(ctx context.Context, request *clusterRequest) error {
	name := request.event.Cluster
	var err error
	if s.config.Clusters.Get("", name) == nil {
		err = clustername.CheckNamespace(ctx, s.config.Client, s.namespaces.Get("", name))
	}
	if err == nil {
		err = create(ctx, s.config.Clusters, request.object)
	}
	switch {
	case errors.Is(err, clustername.ErrTaken):
		err = fmt.Errorf("%w: %w", wire.ErrForbidden, err)
	case err == nil && s.ours(name) != nil:
		s.config.Log.Info("a cluster asks to join", "cluster", name)
	case err == nil:
		_, err = s.admit(name, true)
	case apierrors.IsAlreadyExists(err):
		err = s.admitUnseen(ctx, name)
	case apierrors.IsForbidden(err):
		// A stock work agent asks only once, so the request stays queued.
		s.tell(request.event, fmt.Errorf("%w: the hub does not let the bridge create the cluster: see the bridge's log", wire.ErrForbidden))
		return err
	case !queue.IsPermanent(err):
		return err
	}
	s.waiting.release(name)
	return err
}

// admitUnseen settles a join for a cluster that the watch has yet to bring.
// Trying again instead could create the cluster after someone has deleted it.
func (s *Service) admitUnseen(ctx context.Context, name string) error {
	var cluster *clusterv1.ManagedCluster
	if data, err := s.config.Client.Get(ctx, kube.Clusters, "", name); err == nil {
		cluster, _ = kube.JSON[clusterv1.ManagedCluster](data) // one that cannot be read is not ours
	}
	_, err := s.admitAs(cluster, name, true)
	return err
}
