package registration

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/clustername"
	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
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

func (s *Service) seatCluster(change clusterChange) {
	s.waiting.mu.Lock()
	defer s.waiting.mu.Unlock()
	if name := change.Object().Name; handlers.Ours(change.New, s.config.Source) && !change.New.Spec.HubAcceptsClient {
		s.waiting.names[name] = true
	} else {
		delete(s.waiting.names, name)
	}
}

func (s *Service) setUpJoins() {
	s.waiting = waitingRoom{limit: s.config.MaxPendingClusters, names: map[string]bool{}}
	s.config.Clusters.OnChange(s.seatCluster) // at once, since a work agent may be heard before Serve
	s.joins = newInbox(s)
	s.joins.queue = addQueue(s, "joins", writes.PerLane, func(ctx context.Context, key queue.Key) error {
		return s.joins.settle(key, func(request *admitted) error { return s.join(ctx, request.Request) })
	})
}

// HeardWorkAgent makes a pending cluster for a stock work agent, which never
// sends a join request, if the hub has none of that name. It does not block.
func (s *Service) HeardWorkAgent(name string) {
	r := s.request(&wire.Event{Kind: wire.Clusters, Action: wire.SpecCreate, Cluster: name, Payload: []byte("{}")})
	if r.Cluster != nil || s.joins.waiting.Get(clusterKey(name)) != nil {
		return
	}
	if err := s.admitJoin(r); err != nil {
		s.link.Refuse(wire.Clusters, name, err)
	}
}

func (s *Service) receiveJoin(event *wire.Event) error { return s.admitJoin(s.request(event)) }

func (s *Service) admitJoin(r handlers.Request) error {
	pending, err := cluster.HandleJoin(r, s.bridgeNamespaces()...)
	if err != nil {
		return err
	}
	if pending == nil {
		s.resync(r.Event.Cluster, wire.Clusters, wire.Holdings{})
		return nil
	}
	if err := s.waiting.reserve(pending.Name); err != nil {
		return err
	}
	return s.joins.put(&admitted{Request: r, name: pending.Name})
}

func (s *Service) bridgeNamespaces() []string {
	return append([]string{s.config.ProfileNamespace}, s.config.OtherNamespaces...)
}

// join creates the cluster of a request, which found none when it arrived.
func (s *Service) join(ctx context.Context, r handlers.Request) error {
	name := r.Event.Cluster
	pending, err := cluster.HandleJoin(r, s.bridgeNamespaces()...)
	if err == nil && s.config.Clusters.Get("", name) == nil {
		err = clustername.CheckNamespace(ctx, s.config.Client, s.namespaces.Get("", name))
	}
	if err == nil {
		err = create(ctx, s.config.Clusters, pending)
	}
	switch {
	case errors.Is(err, clustername.ErrTaken):
		err = fmt.Errorf("%w: %w", wire.ErrForbidden, err)
	case err == nil && s.ours(name) != nil:
		s.config.Log.Info("a cluster asks to join", "cluster", name)
	case err == nil:
		err = s.request(r.Event).AdmitPending()
	case apierrors.IsAlreadyExists(err):
		err = s.admitUnseen(ctx, r)
	case apierrors.IsForbidden(err):
		// A stock work agent asks only once, so the request stays queued.
		s.tell(r.Event, fmt.Errorf("%w: the hub does not let the bridge create the cluster: see the bridge's log", wire.ErrForbidden))
		return err
	case !queue.IsPermanent(err):
		return err
	}
	s.waiting.release(name)
	return err
}

// admitUnseen settles a join for a cluster that the watch has yet to bring.
// Trying again instead could create the cluster after someone has deleted it.
func (s *Service) admitUnseen(ctx context.Context, r handlers.Request) error {
	if data, err := s.config.Client.Get(ctx, kube.Clusters, "", r.Event.Cluster); err == nil {
		r.Cluster, _ = kube.JSON[clusterv1.ManagedCluster](data) // one that cannot be read is not ours
	}
	return r.AdmitPending()
}
