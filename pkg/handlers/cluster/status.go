package cluster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Limits on what an edge keeps in its cluster's status.
const (
	maxResourceNames     = 128
	maxKubernetesVersion = 128
)

// hubConditions are set by the bridge or by OCM's hub controllers.
var hubConditions = []string{
	v1alpha1.ConditionConnected,
	v1alpha1.ConditionWithinLimits,
	objects.ConditionNameAllowed,
	clusterv1.ManagedClusterConditionHubAccepted,
	clusterv1.ManagedClusterConditionHubDenied,
	clusterv1.ManagedClusterConditionClockSynced,
	clusterv1.ManagedClusterConditionDeleting,
	"Imported",
}

// MergeStatus returns the status held by the hub with an edge's report
// in it. Conditions merge by type and are stamped with the hub's clock.
func MergeStatus(held, report clusterv1.ManagedClusterStatus, now time.Time) (clusterv1.ManagedClusterStatus, error) {
	if len(report.Conditions) > objects.MaxConditions {
		return held, objects.CheckConditions(report.Conditions)
	}
	updated := report
	updated.Conditions, updated.ManagedNamespaces = held.Conditions, held.ManagedNamespaces
	for _, condition := range report.Conditions {
		if !slices.Contains(hubConditions, condition.Type) {
			updated.Conditions = objects.WithConditions(updated.Conditions, now, condition)
		} else if !meta.IsStatusConditionPresentAndEqual(held.Conditions, condition.Type, condition.Status) {
			return held, fmt.Errorf("%w: only the hub sets condition %s", wire.ErrForbidden, condition.Type)
		}
	}
	fromEdge := slices.DeleteFunc(slices.Clone(updated.Conditions), func(c metav1.Condition) bool { return slices.Contains(hubConditions, c.Type) })
	if err := objects.CheckConditions(fromEdge); err != nil {
		return held, err
	}
	if err := checkClusterFacts(report); err != nil {
		return held, err
	}
	return updated, nil
}

func checkClusterFacts(report clusterv1.ManagedClusterStatus) error {
	if len(report.ClusterClaims) > objects.MaxClaims || max(len(report.Capacity), len(report.Allocatable)) > maxResourceNames {
		return fmt.Errorf("%w: the limits are %d claims and %d resource names", wire.ErrOversize, objects.MaxClaims, maxResourceNames)
	}
	if version := report.Version.Kubernetes; len(version) > maxKubernetesVersion || !wire.SafeText(version) {
		return fmt.Errorf("%w: %.40q is not a Kubernetes version", wire.ErrMalformed, version)
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(report.Capacity)), maps.Keys(report.Allocatable)) {
		if len(validation.IsQualifiedName(string(name))) > 0 {
			return fmt.Errorf("%w: %.80q is not a resource name", wire.ErrMalformed, name)
		}
	}
	seen := map[string]bool{}
	for _, claim := range report.ClusterClaims {
		if !objects.ValidClaim(claim) || seen[claim.Name] {
			return fmt.Errorf("%w: claim %.80q needs a unique name of 1 to 253 bytes and a value of 1 to 1024", wire.ErrMalformed, claim.Name)
		}
		seen[claim.Name] = true
	}
	return nil
}
