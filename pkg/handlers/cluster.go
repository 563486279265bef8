package handlers

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// AgentAnnotationPrefix starts the only annotations that an edge may set on its cluster.
const AgentAnnotationPrefix = "agent.open-cluster-management.io/"

// Limits on what an edge keeps in its ManagedCluster.
const (
	MaxClaims            = 128
	MaxResourceNames     = 128
	maxClientConfigs     = 4
	maxCABundle          = 32 << 10
	maxAgentAnnotations  = 16 << 10 // bytes, together
	maxKubernetesVersion = 128
)

// hubConditions are set by the bridge or by OCM's hub controllers.
var hubConditions = []string{
	v1alpha1.ConditionConnected,
	v1alpha1.ConditionWithinLimits,
	ConditionNameAllowed,
	clusterv1.ManagedClusterConditionHubAccepted,
	clusterv1.ManagedClusterConditionHubDenied,
	clusterv1.ManagedClusterConditionClockSynced,
	clusterv1.ManagedClusterConditionDeleting,
	"Imported",
}

// JoinCluster returns the pending cluster that a join request makes.
func JoinCluster(name, source string, request *clusterv1.ManagedCluster, bridgeNamespaces ...string) (*clusterv1.ManagedCluster, error) {
	if err := CheckClusterName(name, bridgeNamespaces...); err != nil {
		return nil, fmt.Errorf("%w: %w", wire.ErrForbidden, err)
	}
	return UpdateCluster(&clusterv1.ManagedCluster{
		TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1.GroupVersion.String(), Kind: "ManagedCluster"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.SourceLabel: source}},
		Spec:       clusterv1.ManagedClusterSpec{LeaseDurationSeconds: defaultLeaseSeconds},
	}, request)
}

// UpdateCluster returns cluster with the client configs and agent annotations of
// request. Whatever the request leaves out stays as it is. It may repeat the
// hub's other fields, since OCM's agents send the whole object, but not change them.
func UpdateCluster(cluster, request *clusterv1.ManagedCluster) (*clusterv1.ManagedCluster, error) {
	if changed := changedHubField(cluster, request); changed != "" {
		return nil, fmt.Errorf("%w: only the hub sets %s", wire.ErrForbidden, changed)
	}
	updated := cluster.DeepCopy()
	for key, value := range request.Annotations {
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, key, value)
	}
	if configs := request.Spec.ManagedClusterClientConfigs; len(configs) > 0 {
		updated.Spec.ManagedClusterClientConfigs = configs
		if err := checkClientConfigs(configs); err != nil {
			return nil, err
		}
	}
	size := 0
	for key, value := range updated.Annotations {
		if strings.HasPrefix(key, AgentAnnotationPrefix) {
			size += len(key) + len(value)
		}
	}
	if size > maxAgentAnnotations {
		return nil, fmt.Errorf("%w: the agent's annotations have %d bytes, and the limit is %d", wire.ErrOversize, size, maxAgentAnnotations)
	}
	return updated, invalidFields(apivalidation.ValidateAnnotations(updated.Annotations, field.NewPath("metadata", "annotations")))
}

func changedHubField(cluster, request *clusterv1.ManagedCluster) string {
	for key, value := range request.Labels {
		if held, found := cluster.Labels[key]; !found || held != value {
			return fmt.Sprintf("label %.80q", key)
		}
	}
	for key, value := range request.Annotations {
		if held, found := cluster.Annotations[key]; (!found || held != value) && !strings.HasPrefix(key, AgentAnnotationPrefix) {
			return fmt.Sprintf("annotation %.80q, which is not under %s", key, AgentAnnotationPrefix)
		}
	}
	switch spec := request.Spec; {
	case spec.HubAcceptsClient && !cluster.Spec.HubAcceptsClient:
		return "spec.hubAcceptsClient"
	case len(spec.Taints) > 0 && !equality.Semantic.DeepEqual(spec.Taints, cluster.Spec.Taints):
		return "spec.taints"
	case spec.LeaseDurationSeconds != 0 && LeaseDuration(request) != LeaseDuration(cluster):
		return "spec.leaseDurationSeconds"
	case len(request.Finalizers) > 0 && !slices.Equal(request.Finalizers, cluster.Finalizers):
		return "metadata.finalizers"
	case len(request.OwnerReferences) > 0 && !equality.Semantic.DeepEqual(request.OwnerReferences, cluster.OwnerReferences):
		return "metadata.ownerReferences"
	}
	return ""
}

func checkClientConfigs(configs []clusterv1.ClientConfig) error {
	if len(configs) > maxClientConfigs {
		return fmt.Errorf("%w: %d client configs, and the limit is %d", wire.ErrOversize, len(configs), maxClientConfigs)
	}
	for _, config := range configs {
		if len(config.URL) > 2048 || len(config.CABundle) > maxCABundle {
			return fmt.Errorf("%w: a client config's limits are 2048 bytes of URL and %d of CA bundle", wire.ErrOversize, maxCABundle)
		}
		if parsed, err := url.Parse(config.URL); err != nil || parsed.Scheme != "https" || parsed.Host == "" || !wire.SafeText(config.URL) {
			return fmt.Errorf("%w: the API server URL %.100q does not have the form https://HOST", wire.ErrMalformed, config.URL)
		}
	}
	return nil
}

// UpdateClusterStatus returns the status held by the hub with an edge's report
// in it. Conditions merge by type and are stamped with the hub's clock.
func UpdateClusterStatus(held, report clusterv1.ManagedClusterStatus, now time.Time) (clusterv1.ManagedClusterStatus, error) {
	if len(report.Conditions) > maxStoredConditions {
		return held, checkEdgeConditions(report.Conditions)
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
	if err := checkEdgeConditions(fromEdge); err != nil {
		return held, err
	}
	if err := checkClusterFacts(report); err != nil {
		return held, err
	}
	return updated, nil
}

func checkClusterFacts(report clusterv1.ManagedClusterStatus) error {
	if len(report.ClusterClaims) > MaxClaims || max(len(report.Capacity), len(report.Allocatable)) > MaxResourceNames {
		return fmt.Errorf("%w: the limits are %d claims and %d resource names", wire.ErrOversize, MaxClaims, MaxResourceNames)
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
		if !ValidClaim(claim) || seen[claim.Name] {
			return fmt.Errorf("%w: claim %.80q needs a unique name of 1 to 253 bytes and a value of 1 to 1024", wire.ErrMalformed, claim.Name)
		}
		seen[claim.Name] = true
	}
	return nil
}

// ValidClaim reports whether a claim fits both a ManagedCluster and a ClusterProfile.
func ValidClaim(claim clusterv1.ManagedClusterClaim) bool {
	return claim.Name != "" && len(claim.Name) <= 253 && wire.SafeText(claim.Name) && claim.Value != "" && len(claim.Value) <= 1024
}
