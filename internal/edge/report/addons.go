package report

import (
	"context"
	"encoding/json"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	addonclient "open-cluster-management.io/api/client/addon/clientset/versioned/typed/addon/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

// followAddOns keeps each add-on's Available condition in line with its lease on this cluster.
func (r *Reporter) followAddOns(ctx context.Context) {
	client := r.Agent.AddOns().AddonV1alpha1()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		list, err := client.ManagedClusterAddOns(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return // the hub has not sent them yet
		}
		for _, addOn := range list.Items {
			if err := r.checkAddOn(ctx, client, &addOn); err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
				r.Log.Warn("cannot report an add-on's health", "addon", addOn.Name, "error", err)
			}
		}
	}, interval)
}

func (r *Reporter) checkAddOn(ctx context.Context, client addonclient.ManagedClusterAddOnsGetter, addOn *objects.AddOn) error {
	namespace := addOnLeaseNamespace(addOn)
	if namespace == "" {
		return nil
	}
	var lease *coordinationv1.Lease
	reply, err := r.Client.Get(ctx, kube.Leases, namespace, addOn.Name)
	if err == nil {
		lease, err = kube.JSON[coordinationv1.Lease](reply)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	now := time.Now()
	conditions := objects.WithConditions(addOn.Status.Conditions, now, addOnHealth(lease, now))
	if equality.Semantic.DeepEqual(conditions, addOn.Status.Conditions) {
		return nil
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": addOn.ResourceVersion},
		"status":   map[string]any{"conditions": conditions},
	})
	if err == nil {
		_, err = client.ManagedClusterAddOns(addOn.Namespace).Patch(ctx, addOn.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
