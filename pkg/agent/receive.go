package agent

import (
	"errors"
	"maps"
	"time"

	"github.com/eclipse/paho.golang/paho"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func (a *Agent) receive(message *paho.Publish) {
	event, err := wire.Decode(message)
	switch {
	case err != nil:
	case event.Kind == wire.Certificates:
		if a.config.OnCertificate != nil {
			a.config.OnCertificate(event)
		}
	case event.Action == wire.Refused:
		a.refused(event)
	case event.Kind == wire.Clusters || event.Kind == wire.AddOns:
		a.change(func() { err = a.take(event) })
	}
	if err != nil {
		a.config.Log.Warn("ignoring an event from the hub", "error", err)
	}
}

func (a *Agent) take(event *wire.Event) error {
	switch {
	case event.Action == wire.StatusResyncRequest:
		a.startOver()
	case event.Action == wire.SpecResyncDone:
		return a.finishResync(event)
	case !event.DeletedAt.IsZero() && event.Kind == wire.AddOns:
		a.addOns.remove(func(uid string) bool { return uid == event.ResourceID })
	case !event.DeletedAt.IsZero():
		if a.cluster == nil || string(a.cluster.UID) == event.ResourceID {
			// Joining again at once would undo the administrator's decision.
			a.config.Log.Warn("the hub has removed the cluster: the agent asks to join again when it next connects")
			a.cluster, a.deleted = nil, true
			a.addOns.remove(func(string) bool { return true })
		}
	case event.Kind == wire.AddOns:
		addOn := new(objects.AddOn)
		if err := wire.Unmarshal(event.Payload, addOn); err != nil {
			return err
		}
		a.addOns.put(addOn)
	default:
		cluster := new(clusterv1.ManagedCluster)
		if err := wire.Unmarshal(event.Payload, cluster); err != nil {
			return err
		}
		a.takeCluster(cluster)
	}
	return nil
}

func (a *Agent) takeCluster(cluster *clusterv1.ManagedCluster) {
	old := a.cluster
	a.cluster, a.deleted = cluster, false
	if old == nil || old.UID != cluster.UID || old.Spec.HubAcceptsClient != cluster.Spec.HubAcceptsClient {
		a.startOver()
		if a.accepted() {
			a.config.Log.Info("the hub accepts the cluster")
		} else {
			a.config.Log.Info("waiting for the hub to accept the cluster", "command", "ocm-bridge accept "+a.config.Cluster)
		}
	} else if objects.LeaseDuration(old) != objects.LeaseDuration(cluster) {
		a.nextBeat = time.Time{}
	}
	a.markSynced(wire.Clusters)
}

func (a *Agent) markSynced(kind wire.Kind) {
	interval := resyncInterval
	if !a.accepted() {
		interval = lastRetry // nothing else would reveal a lost acceptance
	}
	a.synced[kind] = time.Now().Add(early(interval))
}

// finishResync compares our holdings with the hub's list of them. If some were lost on the way, the request is repeated.
func (a *Agent) finishResync(event *wire.Event) error {
	listed, err := wire.HoldingsOf(event.Payload)
	if err != nil {
		return err
	}
	if event.Kind == wire.AddOns {
		a.addOns.remove(func(uid string) bool { return listed[uid] == "" })
	}
	if !maps.Equal(listed, a.holdings(event.Kind)) {
		delete(a.synced, event.Kind)
		return nil
	}
	a.markSynced(event.Kind)
	if event.Kind == wire.AddOns {
		a.addOns.markComplete()
	}
	return nil
}

func (a *Agent) refused(event *wire.Event) {
	err := event.Refused()
	aboutAddOn := event.Kind == wire.AddOns && event.ResourceID != ""
	a.change(func() {
		switch fault := wire.FaultOf(err); {
		case aboutAddOn && (fault == wire.ErrMalformed || fault == wire.ErrOversize):
			a.addOns.abandon(event.ResourceID)
		case aboutAddOn && fault == wire.ErrOutdated && a.holdings(wire.AddOns)[event.ResourceID] != event.ResourceVersion:
			// The newer version has arrived meanwhile.
		case aboutAddOn:
			delete(a.synced, wire.AddOns)
		case fault == wire.ErrNotFound && a.cluster != nil:
			// The hub has lost the cluster, or word of its deletion is on the way.
			a.cluster, a.joinAfter = nil, time.Now().Add(firstRetry)
		default:
			delete(a.synced, wire.Clusters)
		}
	})
	if !errors.Is(err, wire.ErrOutdated) {
		a.config.Log.Warn("the hub refused a request", "kind", event.Kind.Label(), "reason", err)
	}
	if a.config.OnRefusal != nil {
		a.config.OnRefusal(err)
	}
}
