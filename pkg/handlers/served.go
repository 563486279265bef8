// Package handlers decides what an edge should hold, and what an edge's event
// means for the hub. Its functions do no I/O, and never modify their arguments.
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
