package fleet

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/removal"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A HeldRemoval is a removal of a template that waits for approval.
type HeldRemoval struct {
	Clusters []string

	client                    *kube.Client
	template                  v1alpha1.WorkReference
	approval, resourceVersion string
}

// FindHeldRemoval changes nothing. It fails if the template has no held removal.
func FindHeldRemoval(ctx context.Context, client *kube.Client, template v1alpha1.WorkReference) (*HeldRemoval, error) {
	data, err := client.Get(ctx, kube.Templates, template.Namespace, template.Name)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no template %s: ocm-bridge status lists them", template)
	} else if err != nil {
		return nil, err
	}
	stored, err := kube.JSON[object](data)
	if err != nil {
		return nil, err
	}
	clusters, approval := removal.Read(stored.Status.Conditions).Held()
	if len(clusters) == 0 {
		return nil, fmt.Errorf("no removal of %s is held: a hold begins %s after the edit, and ocm-bridge status shows it", template, removal.Wait)
	}
	for i, name := range clusters {
		clusters[i] = printable(name)
	}
	return &HeldRemoval{Clusters: clusters, client: client, template: template, approval: approval, resourceVersion: stored.ResourceVersion}, nil
}

// Approve lets the removal go ahead, unless it has come to cover other clusters.
func (r *HeldRemoval) Approve(ctx context.Context) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		current, err := FindHeldRemoval(ctx, r.client, r.template)
		if err != nil {
			return err
		}
		if current.approval != r.approval {
			return fmt.Errorf("the removal of %s has changed meanwhile, so nothing was approved: run the command again", r.template)
		}
		return r.client.Send(ctx, kube.Templates, r.template.Namespace, r.template.Name, kube.Patch, map[string]any{"metadata": map[string]any{
			"resourceVersion": current.resourceVersion,
			"annotations":     map[string]string{v1alpha1.ApproveRemovalAnnotation: r.approval},
		}})
	})
}
