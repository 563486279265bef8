package handlers

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

const (
	// LeaseName is the lease in a cluster's namespace by which OCM judges that the cluster is alive.
	LeaseName = "managed-cluster-lease"
	// ReasonLeaseStopped is OCM's reason for an Available condition that is Unknown for lack of heartbeats.
	ReasonLeaseStopped = "ManagedClusterLeaseUpdateStopped"

	defaultLeaseSeconds = 60
	// A silent edge is asked this many times, at most maxAskInterval apart, before it counts as gone.
	asksBeforeGone = 3
	maxAskInterval = 15 * time.Second
)

// LeaseDuration returns the interval between a cluster's heartbeats.
func LeaseDuration(cluster *clusterv1.ManagedCluster) time.Duration {
	if cluster.Spec.LeaseDurationSeconds <= 0 {
		return defaultLeaseSeconds * time.Second
	}
	return time.Duration(cluster.Spec.LeaseDurationSeconds) * time.Second
}

// LeaseGrace returns how long a lease outlives its last renewal. The factor is OCM's.
func LeaseGrace(cluster *clusterv1.ManagedCluster) time.Duration {
	const factor, longest = 5, 10 * 365 * 24 * time.Hour // more would overflow
	return factor * min(LeaseDuration(cluster), longest)
}

// LeaseRenewed returns when a lease, which may be nil, was last renewed.
func LeaseRenewed(lease *coordinationv1.Lease) time.Time {
	if lease == nil || lease.Spec.RenewTime == nil {
		return time.Time{}
	}
	return lease.Spec.RenewTime.Time
}

// RenewLease returns the lease to write for a heartbeat heard at the given time
// of the hub's clock, or nil and how long to wait before asking again, if at all.
//
// Every third heartbeat is written. The last one of an edge that fell silent is
// written before the lease can run out, so that it gets the whole grace period.
func RenewLease(cluster *clusterv1.ManagedCluster, lease *coordinationv1.Lease, heard, now time.Time) (*coordinationv1.Lease, time.Duration) {
	heard = heard.Truncate(time.Microsecond) // as stored
	renewed, grace := LeaseRenewed(lease), LeaseGrace(cluster)
	wait := renewed.Add(grace / 10 * 7).Sub(now)
	switch {
	case heard.IsZero():
		return nil, 0
	case lease == nil, lease.Labels[clusterv1.ClusterNameLabelKey] != cluster.Name, renewed.After(now.Add(grace)):
	case !heard.After(renewed):
		return nil, 0
	case heard.Sub(renewed) < grace/2 && wait > 0:
		return nil, wait
	}
	return &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: LeaseName, Namespace: cluster.Name, Labels: map[string]string{clusterv1.ClusterNameLabelKey: cluster.Name}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(LeaseName), RenewTime: &metav1.MicroTime{Time: heard}},
	}, 0
}

// Presence is what this process has seen of an edge.
type Presence struct {
	Listening time.Time // since when we could have heard it without a break; zero while we cannot
	Heard     time.Time // its last heartbeat
	Left      bool      // the connection that sent that heartbeat has ended
	Asks      int       // questions that the broker has taken since Heard and Listening
	Asked     time.Time // the last of them
}

// Liveness is a verdict on a Presence.
type Liveness struct {
	Conditions []metav1.Condition // to set on the cluster
	Ask        bool               // ask the edge to speak, and judge again once the broker has taken that
	Again      time.Duration      // if positive, judge again after this long
}

// JudgeLiveness decides a cluster's BridgeConnected condition, and when Available turns Unknown.
//
// Silence counts only while we listen, and only once the edge has ignored questions
// that reached the broker. So an outage on the hub's side marks no cluster.
func JudgeLiveness(cluster *clusterv1.ManagedCluster, lease *coordinationv1.Lease, p Presence, now time.Time) Liveness {
	// A cluster with only a stock work agent has never had heartbeats to miss.
	monitored := !p.Heard.IsZero() || meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionConnected) != nil
	if !monitored || p.Listening.IsZero() {
		return Liveness{}
	}
	connected := func(status metav1.ConditionStatus, reason, message string) []metav1.Condition {
		return []metav1.Condition{{Type: v1alpha1.ConditionConnected, Status: status, Reason: reason, Message: message}}
	}
	fresh := p.Heard.Add(2 * LeaseDuration(cluster)).Sub(now)
	patience := p.Asked.Add(min(LeaseDuration(cluster)/2, maxAskInterval)).Sub(now)
	verdict := Liveness{Conditions: connected(metav1.ConditionFalse, v1alpha1.ReasonDisconnected, "The cluster's agent is not connected to the broker.")}
	switch {
	case !cluster.Spec.HubAcceptsClient:
		verdict.Conditions = connected(metav1.ConditionFalse, v1alpha1.ReasonNotAccepted, "The hub does not accept the cluster.")
	case p.Left:
	case fresh > 0 && !p.Heard.Before(p.Listening):
		return Liveness{Conditions: connected(metav1.ConditionTrue, v1alpha1.ReasonConnected, "The cluster's agent is connected to the broker."), Again: fresh}
	case p.Asks > 0 && patience > 0:
		return Liveness{Again: patience}
	case p.Asks < asksBeforeGone:
		return Liveness{Ask: true}
	}
	for _, sign := range []time.Time{p.Heard, p.Listening, LeaseRenewed(lease)} {
		verdict.Again = max(verdict.Again, sign.Add(LeaseGrace(cluster)).Sub(now))
	}
	if verdict.Again == 0 && !ClusterUnknown(cluster) {
		verdict.Conditions = append(verdict.Conditions, leaseStopped(clusterv1.ManagedClusterConditionAvailable))
	}
	return verdict
}

// ClusterUnknown reports whether the cluster's Available condition is Unknown.
func ClusterUnknown(cluster *clusterv1.ManagedCluster) bool {
	return cluster != nil && meta.IsStatusConditionPresentAndEqual(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown)
}

func leaseStopped(conditionType string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionUnknown, Reason: ReasonLeaseStopped,
		Message: "The cluster's agent has sent no heartbeat for the lease's grace period."}
}
