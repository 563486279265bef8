package handlers

import (
	"fmt"
	"slices"
	"strings"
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
