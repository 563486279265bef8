package objects

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

const (
	// LeaseName is the lease in a cluster's namespace by which OCM judges that the cluster is alive.
	LeaseName = "managed-cluster-lease"
	// DefaultLeaseSeconds is OCM's interval between heartbeats.
	DefaultLeaseSeconds = 60
	// ReasonLeaseStopped is OCM's reason for an Available condition that is Unknown for lack of heartbeats.
	ReasonLeaseStopped = "ManagedClusterLeaseUpdateStopped"
)

// NewLease returns the lease of a cluster, as renewed at the given time.
func NewLease(cluster string, renewed time.Time) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: LeaseName, Namespace: cluster, Labels: map[string]string{clusterv1.ClusterNameLabelKey: cluster}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(LeaseName), RenewTime: &metav1.MicroTime{Time: renewed}},
	}
}

// LeaseDuration returns the interval between a cluster's heartbeats.
func LeaseDuration(cluster *clusterv1.ManagedCluster) time.Duration {
	if cluster.Spec.LeaseDurationSeconds <= 0 {
		return DefaultLeaseSeconds * time.Second
	}
	return time.Duration(cluster.Spec.LeaseDurationSeconds) * time.Second
}

// LeaseRenewed returns when a lease, which may be nil, was last renewed.
func LeaseRenewed(lease *coordinationv1.Lease) time.Time {
	if lease == nil || lease.Spec.RenewTime == nil {
		return time.Time{}
	}
	return lease.Spec.RenewTime.Time
}

// LeaseStopped returns the Available condition of a cluster, or of its add-on, after the grace period.
func LeaseStopped(conditionType string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionUnknown, Reason: ReasonLeaseStopped,
		Message: "The cluster's agent has sent no heartbeat for the lease's grace period."}
}
