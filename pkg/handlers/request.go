package handlers

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A Request is an event on the registration topics, with what the hub holds about its sender.
type Request struct {
	Event   *wire.Event
	Source  string                    // the bridge's source id
	Cluster *clusterv1.ManagedCluster // the one that the topic names, or nil if the hub has none
	SentBy  types.UID                 // that cluster's UID when the event arrived, which may be a while ago
	Now     time.Time
}

// Admit returns why the sender may not speak, or nil if the bridge serves its cluster.
func (r Request) Admit() error {
	if err := r.AdmitPending(); err != nil {
		return err
	}
	if !r.Cluster.Spec.HubAcceptsClient {
		return fmt.Errorf("%w: the hub has not accepted cluster %s", wire.ErrNotServed, r.Event.Cluster)
	}
	return nil
}

// AdmitPending is Admit for what a cluster may ask before it is accepted.
func (r Request) AdmitPending() error {
	switch name := r.Event.Cluster; {
	case r.Cluster == nil:
		return fmt.Errorf("%w: the hub has no cluster %s", wire.ErrNotFound, name)
	case !Ours(r.Cluster, r.Source):
		return fmt.Errorf("%w: cluster %s exists, and is not labelled for source %s", wire.ErrForbidden, name, r.Source)
	case r.SentBy != "" && r.SentBy != r.Cluster.UID:
		return fmt.Errorf("%w: cluster %s has been deleted and created again", wire.ErrOutdated, name)
	}
	return nil
}
