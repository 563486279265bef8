package cluster

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// Limits on what an edge keeps in its cluster's spec and metadata.
const (
	maxClientConfigs    = 4
	maxCABundle         = 32 << 10
	maxAgentAnnotations = 16 << 10 // bytes, together
)

// MergeUpdate returns cluster with the client configs and agent annotations of
// request. Whatever the request leaves out stays as it is. It may repeat the
// hub's other fields, since OCM's agents send the whole object, but not change them.
func MergeUpdate(cluster, request *clusterv1.ManagedCluster) (*clusterv1.ManagedCluster, error) {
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
		if strings.HasPrefix(key, objects.AgentAnnotationPrefix) {
			size += len(key) + len(value)
		}
	}
	if size > maxAgentAnnotations {
		return nil, fmt.Errorf("%w: the agent's annotations have %d bytes, and the limit is %d", wire.ErrOversize, size, maxAgentAnnotations)
	}
	return updated, objects.InvalidFields(apivalidation.ValidateAnnotations(updated.Annotations, field.NewPath("metadata", "annotations")))
}

func changedHubField(cluster, request *clusterv1.ManagedCluster) string {
	for key, value := range request.Labels {
		if held, found := cluster.Labels[key]; !found || held != value {
			return fmt.Sprintf("label %.80q", key)
		}
	}
	for key, value := range request.Annotations {
		if held, found := cluster.Annotations[key]; (!found || held != value) && !strings.HasPrefix(key, objects.AgentAnnotationPrefix) {
			return fmt.Sprintf("annotation %.80q, which is not under %s", key, objects.AgentAnnotationPrefix)
		}
	}
	switch spec := request.Spec; {
	case spec.HubAcceptsClient && !cluster.Spec.HubAcceptsClient:
		return "spec.hubAcceptsClient"
	case len(spec.Taints) > 0 && !equality.Semantic.DeepEqual(spec.Taints, cluster.Spec.Taints):
		return "spec.taints"
	case spec.LeaseDurationSeconds != 0 && objects.LeaseDuration(request) != objects.LeaseDuration(cluster):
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
