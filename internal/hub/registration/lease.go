package registration

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/writes"
	"github.com/ocm-mqtt-bridge/bridge/internal/kind"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/lease"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func leaseKind() declaration {
	return declaration{
		Kind: kind.Kind{Resource: kube.Leases, Need: kind.Incidental, Feature: "lease renewals", Rights: []kube.Access{
			{Name: objects.LeaseName, Verbs: []string{"get", "list", "watch", "patch"}},
			{Verbs: []string{"create"}}, // RBAC cannot limit this to a name
		}},
		routes: routes{
			{Kind: wire.Leases, Action: wire.SpecUpdate}: (*Service).receiveHeartbeat,
			{Kind: wire.Leases, Action: wire.SpecDelete}: (*Service).receiveWill,
		},
		setUp: func(s *Service) {
			s.presences.byCluster = map[string]lease.Presence{}
			s.leases = addCache(s, kube.Source[*coordinationv1.Lease]{Resource: kube.Leases, FieldSelector: "metadata.name=" + objects.LeaseName}, s.leaseChanged)
			s.leaseQueue = addTimedQueue(s, "leases", writes.PerLane, s.syncLease)
			s.askQueue = addSendQueue(s, "registration_asks", s.ask)
			addClusterListener(s, func(name string, _ clusterChange) { s.leaseQueue.Add(name) })
		},
	}
}

// lease returns the lease of a cluster, or nil.
func (s *Service) lease(cluster string) *coordinationv1.Lease {
	return s.leases.Get(cluster, objects.LeaseName)
}

func (s *Service) receiveHeartbeat(event *wire.Event) error {
	returned, err := s.hear(s.request(event))
	if returned {
		s.judgeSoon(event.Cluster)
	}
	if err == nil {
		s.nudgeIfOutdated(event.Cluster)
	}
	return err
}

// hear notes a sign of life, and reports whether the edge did not count as connected until now.
func (s *Service) hear(r handlers.Request) (returned bool, err error) {
	err = s.presences.update(r.Event.Cluster, func(p lease.Presence) (_ lease.Presence, err error) {
		p, returned, err = lease.HandleHeartbeat(r, p)
		return p, err
	})
	if err == nil {
		s.leaseQueue.Add(r.Event.Cluster)
	}
	return returned, err
}

// receiveWill refuses nothing, since the sender has gone.
func (s *Service) receiveWill(event *wire.Event) error {
	r := s.request(event)
	if s.presences.update(event.Cluster, func(p lease.Presence) (lease.Presence, error) { return lease.HandleWill(r, p) }) == nil {
		s.judgeSoon(event.Cluster)
		s.askQueue.Add(event.Cluster) // another connection may be alive
	}
	return nil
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
	s.presences.asked(cluster, started)
	s.judgeSoon(cluster)
	return nil
}

func (s *Service) syncLease(ctx context.Context, name string) (again time.Duration, err error) {
	cluster := s.served(name)
	if cluster == nil || !s.config.Hub.On(kube.Leases) {
		return 0, nil
	}
	err = s.leases.Apply(ctx, name, objects.LeaseName, func(held *coordinationv1.Lease) *kube.Write[*coordinationv1.Lease] {
		var renewed *coordinationv1.Lease
		switch renewed, again = lease.Renew(cluster, held, s.presences.get(name).Heard, time.Now()); {
		case renewed == nil:
			return nil
		case held != nil:
			return &kube.Write[*coordinationv1.Lease]{Verb: kube.Patch, Body: renewed}
		case cluster.DeletionTimestamp != nil, !s.canCreateIn(name):
			return nil
		}
		return &kube.Write[*coordinationv1.Lease]{Verb: kube.Create, Body: renewed}
	})
	return again, err
}

func (s *Service) leaseChanged(change kube.Change[*coordinationv1.Lease]) {
	cluster := s.served(change.Object().Namespace)
	if cluster == nil {
		return
	}
	s.leaseQueue.Add(cluster.Name)
	if objects.ClusterUnknown(cluster) {
		s.judgeSoon(cluster.Name) // a status may be held back
	}
}
