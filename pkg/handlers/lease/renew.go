package lease

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

// Renew returns the lease to write for a heartbeat heard at the given time
// of the hub's clock, or nil and how long to wait before asking again, if at all.
//
// Every third heartbeat is written. The last one of an edge that fell silent is
// written before the lease can run out, so that it gets the whole grace period.
func Renew(cluster *clusterv1.ManagedCluster, lease *coordinationv1.Lease, heard, now time.Time) (*coordinationv1.Lease, time.Duration) {
	heard = heard.Truncate(time.Microsecond) // as stored
	renewed, grace := objects.LeaseRenewed(lease), gracePeriod(cluster)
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
	return objects.NewLease(cluster.Name, heard), 0
}

// HoldsBackStatus reports whether a returning edge's status must wait for its lease.
// Until that is renewed, OCM's controller would set Available back to Unknown.
func HoldsBackStatus(cluster *clusterv1.ManagedCluster, lease *coordinationv1.Lease, now time.Time) bool {
	if !objects.ClusterUnknown(cluster) {
		return false
	}
	if lease == nil {
		return cluster.DeletionTimestamp != nil
	}
	return now.Sub(objects.LeaseRenewed(lease)) >= gracePeriod(cluster)
}

// gracePeriod returns how long a lease outlives its last renewal. The factor is OCM's.
func gracePeriod(cluster *clusterv1.ManagedCluster) time.Duration {
	const factor, longest = 5, 10 * 365 * 24 * time.Hour // more would overflow
	return factor * min(objects.LeaseDuration(cluster), longest)
}
