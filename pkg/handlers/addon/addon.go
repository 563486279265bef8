// Package addon decides what happens to a cluster's ManagedClusterAddOns. An edge may set only their status.
package addon

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// HandleStatus returns the add-on that the event names, with the status that its edge reported.
// find returns the hub's add-on, or nil.
func HandleStatus(r handlers.Request, find func(namespace, name string) *objects.AddOn) (*objects.AddOn, error) {
	if err := r.Admit(); err != nil {
		return nil, err
	}
	sent, err := objects.Decode[metav1.PartialObjectMetadata](r.Event.Payload)
	if err != nil {
		return nil, err
	}
	if err := objects.CheckOwner(r.Event, sent.Namespace); err != nil {
		return nil, err
	}
	held := find(r.Event.Cluster, sent.Name)
	if held == nil {
		return nil, fmt.Errorf("%w: the cluster has no add-on %.80q", wire.ErrNotFound, sent.Name)
	}
	return MergeStatus(held, r.Event.Kind, r.Event.Payload, r.Now)
}

// HandleResync returns the versions of its add-ons that an edge holds.
func HandleResync(r handlers.Request) (wire.Holdings, error) {
	if err := r.Admit(); err != nil {
		return nil, err
	}
	return objects.DecodeHoldings(r.Event.Payload)
}

// HandleClusterUnknown returns the add-on with Available Unknown if its cluster's is, and nil if nothing changes.
func HandleClusterUnknown(addOn *objects.AddOn, cluster *clusterv1.ManagedCluster, now time.Time) *objects.AddOn {
	const available = addonv1alpha1.ManagedClusterAddOnConditionAvailable
	// Only the status is compared: OCM's controller writes the same one in its own words.
	if !objects.ClusterUnknown(cluster) || meta.IsStatusConditionPresentAndEqual(addOn.Status.Conditions, available, metav1.ConditionUnknown) {
		return nil
	}
	updated := *addOn
	updated.Status.Conditions = objects.WithConditions(addOn.Status.Conditions, now, objects.LeaseStopped(available))
	return &updated
}

// MergeStatus returns held with the status of the add-on in payload, whose
// version kind names. The payload must be an edit of held's resourceVersion.
func MergeStatus(held *objects.AddOn, kind wire.Kind, payload []byte, now time.Time) (*objects.AddOn, error) {
	request, err := decodeAddOn(held, kind, payload)
	if err != nil {
		return nil, err
	}
	if request.ResourceVersion != held.ResourceVersion || cmp.Or(request.UID, held.UID) != held.UID {
		return nil, fmt.Errorf("%w: add-on %s has changed since resourceVersion %.40q", wire.ErrOutdated, held.Name, request.ResourceVersion)
	}
	updated := *held
	updated.Status = request.Status
	for i := range updated.Status.Conditions {
		if condition := &updated.Status.Conditions[i]; condition.LastTransitionTime.IsZero() {
			condition.LastTransitionTime = metav1.NewTime(now).Rfc3339Copy()
		}
	}
	return &updated, objects.CheckConditions(updated.Status.Conditions)
}

func decodeAddOn(held *objects.AddOn, kind wire.Kind, payload []byte) (*objects.AddOn, error) {
	if kind == wire.AddOns {
		return objects.Decode[objects.AddOn](payload)
	}
	beta, err := objects.Decode[addonv1beta1.ManagedClusterAddOn](payload)
	if err != nil {
		return nil, err
	}
	shown, err := objects.AddOnAs(kind, held)
	if err != nil {
		return nil, err
	}
	// v1beta1 lacks some fields. Taking only what the edge changed keeps them.
	var before, request objects.AddOn
	convert := addonv1beta1.Convert_v1beta1_ManagedClusterAddOn_To_v1alpha1_ManagedClusterAddOn
	if err := cmp.Or(convert(shown.(*addonv1beta1.ManagedClusterAddOn), &before, nil), convert(beta, &request, nil)); err != nil {
		return nil, err
	}
	change, err := objects.MergePatch(before.Status, request.Status)
	if err != nil {
		return nil, err
	}
	if request.Status, err = objects.ApplyMergePatch(held.Status, change); err != nil {
		return nil, fmt.Errorf("%w: %.200s", wire.ErrMalformed, err.Error())
	}
	return &request, nil
}
