// Package profile decides the ClusterProfile of a cluster. Edges send no events about profiles.
package profile

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

// Manager is the cluster manager of the bridge's ClusterProfiles. OCM deletes unexpected ones under its own name.
const Manager = "ocm-mqtt-bridge"

// A Reason says why a profile is wanted as it is.
type Reason string

// The reasons.
const (
	NotWanted   Reason = "the cluster is not served"
	Missing     Reason = "a served cluster has no profile"
	NameTaken   Reason = "another manager's profile has the name of a served cluster"
	LeftAlone   Reason = "the profile is not ours to change"
	ClusterGone Reason = "the cluster is gone, or no longer ours"
	Follows     Reason = "the profile follows its cluster"
)

// HandleChange returns what the profile of a cluster should be: nil for none, and
// held itself to leave it alone. Either object may be nil.
//
// The manager's name, which is immutable, says whether a profile is a bridge's.
// The cluster's label says which bridge keeps it, and its own label which one deletes it.
func HandleChange(held *inventory.ClusterProfile, cluster *clusterv1.ManagedCluster, source, namespace string, now time.Time) (*inventory.ClusterProfile, Reason) {
	switch {
	case held == nil && (!handlers.Served(cluster, source) || cluster.DeletionTimestamp != nil):
		return nil, NotWanted
	case held == nil:
		return describe(&inventory.ClusterProfile{
			TypeMeta:   metav1.TypeMeta{APIVersion: inventory.GroupVersion.String(), Kind: "ClusterProfile"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cluster.Name},
			Spec:       inventory.ClusterProfileSpec{ClusterManager: inventory.ClusterManager{Name: Manager}},
		}, cluster, source, now), Missing
	case held.Spec.ClusterManager.Name != Manager && handlers.Served(cluster, source):
		return held, NameTaken
	case held.Spec.ClusterManager.Name != Manager, held.DeletionTimestamp != nil:
		return held, LeftAlone
	case handlers.Ours(cluster, source):
		return describe(held, cluster, source, now), Follows
	case held.Labels[v1alpha1.SourceLabel] == source:
		return nil, ClusterGone
	default:
		return held, LeftAlone
	}
}

// describe returns a copy of held with the cluster's facts. Whatever others have added stays.
func describe(held *inventory.ClusterProfile, cluster *clusterv1.ManagedCluster, source string, now time.Time) *inventory.ClusterProfile {
	wanted := held.DeepCopy()
	wanted.Spec.DisplayName = cluster.Name
	metav1.SetMetaDataLabel(&wanted.ObjectMeta, inventory.LabelClusterManagerKey, Manager)
	wanted.Labels[v1alpha1.SourceLabel] = source
	wanted.Labels[clusterv1.ClusterNameLabelKey] = cluster.Name
	delete(wanted.Labels, inventory.LabelClusterSetKey)
	if set := cluster.Labels[clusterv1beta2.ClusterSetLabel]; set != "" {
		wanted.Labels[inventory.LabelClusterSetKey] = set
	}

	status := &wanted.Status
	status.Version.Kubernetes = cluster.Status.Version.Kubernetes
	status.Properties = nil
	for _, claim := range cluster.Status.ClusterClaims {
		if objects.ValidClaim(claim) && !slices.ContainsFunc(status.Properties, func(p inventory.Property) bool { return p.Name == claim.Name }) {
			status.Properties = append(status.Properties, inventory.Property{Name: claim.Name, Value: claim.Value})
		}
	}
	for _, names := range []struct{ from, to string }{
		{clusterv1.ManagedClusterConditionAvailable, inventory.ClusterConditionControlPlaneHealthy},
		{clusterv1.ManagedClusterConditionJoined, "Joined"},
	} {
		if c := meta.FindStatusCondition(cluster.Status.Conditions, names.from); c != nil {
			status.Conditions = objects.WithConditions(status.Conditions, now, metav1.Condition{Type: names.to, Status: c.Status, Reason: c.Reason, Message: c.Message})
		} else {
			meta.RemoveStatusCondition(&status.Conditions, names.to)
		}
	}
	return wanted
}
