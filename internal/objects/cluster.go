package objects

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	// AgentAnnotationPrefix starts the only annotations that an edge may set on its cluster.
	AgentAnnotationPrefix = "agent.open-cluster-management.io/"
	// MaxClaims is the most claims that an edge may report.
	MaxClaims = 128
)

// The bridge's namespaces, unless its flags or the Helm release name others.
const (
	DefaultNamespace         = "ocm-bridge"
	DefaultTemplateNamespace = "bridge-templates"
	DefaultProfileNamespace  = "bridge-inventory"
)

// ConditionNameAllowed is False on a ManagedCluster whose name fails CheckClusterName,
// and absent otherwise. It tells commands, which do not know the bridge's flags.
const ConditionNameAllowed = "BridgeNameAllowed"

// CheckClusterName refuses the name of a system namespace, or of one of the bridge's:
// its default ones, and those given. A cluster's name is its namespace, which goes with it.
func CheckClusterName(name string, bridgeNamespaces ...string) error {
	var owner string
	switch {
	case slices.Contains([]string{"default", "kube-system", "kube-public", "kube-node-lease"}, name), strings.HasPrefix(name, "open-cluster-management"):
		owner = "a system namespace"
	case slices.Contains([]string{DefaultNamespace, DefaultTemplateNamespace, DefaultProfileNamespace}, name), slices.Contains(bridgeNamespaces, name):
		owner = "a namespace of the bridge"
	default:
		return nil
	}
	return fmt.Errorf("a cluster cannot be named %s: that is %s, and removing the cluster would delete it", name, owner)
}

// ValidClaim reports whether a claim fits both a ManagedCluster and a ClusterProfile.
func ValidClaim(claim clusterv1.ManagedClusterClaim) bool {
	return claim.Name != "" && len(claim.Name) <= 253 && wire.SafeText(claim.Name) && claim.Value != "" && len(claim.Value) <= 1024
}

// ClusterUnknown reports whether the cluster's Available condition is Unknown.
func ClusterUnknown(cluster *clusterv1.ManagedCluster) bool {
	return cluster != nil && meta.IsStatusConditionPresentAndEqual(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown)
}
