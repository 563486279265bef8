package lease

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A silent edge is asked this many times, at most maxAskInterval apart, before it counts as gone.
const (
	asksBeforeGone = 3
	maxAskInterval = 15 * time.Second
)

// A Verdict is what a Presence calls for.
type Verdict struct {
	Conditions []metav1.Condition // to set on the cluster
	Ask        bool               // ask the edge to speak, and judge again once the broker has taken that
	Again      time.Duration      // if positive, judge again after this long
}

// Judge decides a cluster's BridgeConnected condition, and when Available turns Unknown.
//
// Silence counts only while we listen, and only once the edge has ignored questions
// that reached the broker. So an outage on the hub's side marks no cluster.
func Judge(cluster *clusterv1.ManagedCluster, lease *coordinationv1.Lease, p Presence, now time.Time) Verdict {
	// A cluster with only a stock work agent has never had heartbeats to miss.
	monitored := !p.Heard.IsZero() || meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionConnected) != nil
	if !monitored || p.Listening.IsZero() {
		return Verdict{}
	}
	connected := func(status metav1.ConditionStatus, reason, message string) []metav1.Condition {
		return []metav1.Condition{{Type: v1alpha1.ConditionConnected, Status: status, Reason: reason, Message: message}}
	}
	fresh := p.Heard.Add(2 * objects.LeaseDuration(cluster)).Sub(now)
	patience := p.Asked.Add(min(objects.LeaseDuration(cluster)/2, maxAskInterval)).Sub(now)
	verdict := Verdict{Conditions: connected(metav1.ConditionFalse, v1alpha1.ReasonDisconnected, "The cluster's agent is not connected to the broker.")}
	switch {
	case !cluster.Spec.HubAcceptsClient:
		verdict.Conditions = connected(metav1.ConditionFalse, v1alpha1.ReasonNotAccepted, "The hub does not accept the cluster.")
	case p.Left:
	case fresh > 0 && !p.Heard.Before(p.Listening):
		return Verdict{Conditions: connected(metav1.ConditionTrue, v1alpha1.ReasonConnected, "The cluster's agent is connected to the broker."), Again: fresh}
	case p.Asks > 0 && patience > 0:
		return Verdict{Again: patience}
	case p.Asks < asksBeforeGone:
		return Verdict{Ask: true}
	}
	for _, sign := range []time.Time{p.Heard, p.Listening, objects.LeaseRenewed(lease)} {
		verdict.Again = max(verdict.Again, sign.Add(gracePeriod(cluster)).Sub(now))
	}
	if verdict.Again == 0 && !objects.ClusterUnknown(cluster) {
		verdict.Conditions = append(verdict.Conditions, objects.LeaseStopped(clusterv1.ManagedClusterConditionAvailable))
	}
	return verdict
}
