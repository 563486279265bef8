package enroll

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

var definitions = kube.Resource{
	GroupVersionResource: schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
}

// PrepareEdge creates the CRD that the stock work agent needs. It leaves an existing one, such as a klusterlet's, alone.
// It also takes from the agent a role that the edge's YAML could not.
func PrepareEdge(ctx context.Context, client *kube.Client) error {
	var definition map[string]any
	if err := yaml.Unmarshal(edge.AppliedWorkCRD, &definition); err != nil {
		return err
	}
	if err := client.Send(ctx, definitions, "", "", kube.Create, definition); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating the AppliedManifestWork CRD: %w", err)
	}
	return retirePlainBinding(ctx, client)
}
