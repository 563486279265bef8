package registration

import (
	"cmp"
	"errors"
	"fmt"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/link"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// routes lists all that an edge can ask for. Each refusal goes back to it.
func (s *Service) routes() map[link.Route]link.Handler {
	routes := map[link.Route]link.Handler{}
	route := func(kind wire.Kind, action wire.Action, handle link.Handler) {
		routes[link.Route{Kind: kind, Action: action}] = func(event *wire.Event) error {
			err := handle(event)
			if err != nil {
				s.tell(event, err)
			}
			return err
		}
	}
	forbid := func(rule string) link.Handler {
		return func(*wire.Event) error { return fmt.Errorf("%w: %s", wire.ErrForbidden, rule) }
	}
	route(wire.Clusters, wire.SpecCreate, s.receiveJoin)
	route(wire.Clusters, wire.SpecUpdate, s.receiveClusterUpdate)
	route(wire.Clusters, wire.StatusUpdate, s.receiveClusterUpdate)
	route(wire.Clusters, wire.SpecResyncRequest, s.receiveResync)
	route(wire.Clusters, wire.SpecDelete, forbid("only the hub deletes a cluster"))
	route(wire.Leases, wire.SpecUpdate, s.receiveHeartbeat)
	route(wire.Leases, wire.SpecDelete, s.receiveWill)
	for _, kind := range []wire.Kind{wire.AddOns, wire.AddOnsV1beta1} {
		route(kind, wire.StatusUpdate, s.receiveAddOnStatus)
		route(kind, wire.SpecResyncRequest, s.receiveResync)
		for _, action := range []wire.Action{wire.SpecCreate, wire.SpecUpdate, wire.SpecDelete} {
			route(kind, action, forbid("an edge sets only the status of an add-on"))
		}
	}
	return routes
}

// admit returns the cluster of an event, or why it may not speak. A pending one may only if pendingToo.
func (s *Service) admit(name string, pendingToo bool) (*clusterv1.ManagedCluster, error) {
	return s.admitAs(s.config.Clusters.Get("", name), name, pendingToo)
}

func (s *Service) admitAs(cluster *clusterv1.ManagedCluster, name string, pendingToo bool) (*clusterv1.ManagedCluster, error) {
	switch {
	case cluster == nil:
		return nil, fmt.Errorf("%w: the hub has no cluster %s", wire.ErrNotFound, name)
	case !handlers.Ours(cluster, s.config.Source):
		return nil, fmt.Errorf("%w: cluster %s exists, and is not labelled for source %s", wire.ErrForbidden, name, s.config.Source)
	case !cluster.Spec.HubAcceptsClient && !pendingToo:
		return nil, fmt.Errorf("%w: the hub has not accepted cluster %s", wire.ErrNotServed, name)
	default:
		return cluster, nil
	}
}

// checkOwner refuses an object that names, if anything, another cluster than its event's topic.
func checkOwner(event *wire.Event, named string) error {
	if cmp.Or(named, event.Cluster) != event.Cluster {
		return fmt.Errorf("%w: the object belongs to %.80q", wire.ErrWrongCluster, named)
	}
	return nil
}

// tell queues a refusal. A cluster has at most one waiting for each type of request.
func (s *Service) tell(request *wire.Event, err error) {
	key := queue.Key{Cluster: request.Cluster, Name: string(request.Kind) + "." + string(request.Action)}
	refusal := wire.RefusalOf(request, err)
	if s.link.Up() && s.refusals.Put(key, refusal, len(refusal.Refusal)) {
		s.sendLane.Add(key)
	}
}

// settle takes the result of storing an edge's request. It refuses a request that
// is at fault, and returns only an error that is worth another attempt.
func (s *Service) settle(request *wire.Event, err error) error {
	if _, faulty := errors.AsType[wire.Fault](err); !faulty && !queue.IsPermanent(err) {
		return err
	}
	s.link.Refuse(request.Kind, request.Cluster, err)
	s.tell(request, err)
	return nil
}
