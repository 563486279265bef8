// Package handlers is the map of what the bridge does when something happens.
// Each kind has a package, and each event a function there. A handler is given the event
// and what the hub holds. It returns the object that the hub should hold, or the reason to refuse.
//
// From an edge:
//
//	the status of a work         work.HandleStatus
//	a request to join            cluster.HandleJoin
//	annotations, client configs  cluster.HandleUpdate
//	the status of the cluster    cluster.HandleStatus
//	a heartbeat                  lease.HandleHeartbeat
//	a will or a goodbye          lease.HandleWill
//	the status of an add-on      addon.HandleStatus
//	a request for a certificate  certificate.HandleRequest
//	a list of what it holds      cluster.HandleResync, addon.HandleResync
//
// From the hub, or from the clock:
//
//	a heartbeat may be due for storing  lease.Renew
//	an edge may have fallen silent      lease.Judge
//	a cluster has turned Unknown        addon.HandleClusterUnknown
//	a cluster or its profile changed    profile.HandleChange
//
// Handlers do no I/O and never modify their arguments, so the bridge can ask one again after a conflict.
package handlers

import (
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// Ours reports whether the cluster exists and is labelled for this source.
func Ours(cluster *clusterv1.ManagedCluster, source string) bool {
	return cluster != nil && cluster.Labels[v1alpha1.SourceLabel] == source
}

// Served reports whether this source exchanges works with the cluster. It reads
// the spec, because OCM's HubAccepted condition lags behind an un-acceptance.
func Served(cluster *clusterv1.ManagedCluster, source string) bool {
	return Ours(cluster, source) && cluster.Spec.HubAcceptsClient
}
