// Package prepare makes an edge ready for the agent that is about to apply its works.
package prepare

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/deploy/edge"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// CRD returns once the edge serves AppliedManifestWorks. It creates their CRD if there is none,
// and needs no right to do so if there is one, such as a klusterlet's.
func CRD(ctx context.Context, client *kube.Client) error {
	if served, err := client.Serves(ctx, kube.AppliedWorks); served || err != nil {
		return err
	}
	var definition map[string]any
	if err := yaml.Unmarshal(edge.AppliedWorkCRD, &definition); err != nil {
		return err
	}
	if err := client.Send(ctx, kube.Definitions, "", "", kube.Create, definition); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating the AppliedManifestWork CRD: %w", err)
	}
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		return client.Serves(ctx, kube.AppliedWorks)
	})
	if err != nil {
		return fmt.Errorf("waiting for the API server to serve AppliedManifestWorks: %w", err)
	}
	return nil
}
