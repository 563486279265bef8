package handlers

import (
	"cmp"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// An AddOn is a ManagedClusterAddOn in the version that hubs store. v1beta1
// exists only on the wire, by the conversions that OCM publishes with its API.
type AddOn = addonv1alpha1.ManagedClusterAddOn

// AddOnAs returns the add-on in the version that kind names. The result shares memory with it.
func AddOnAs(kind wire.Kind, addOn *AddOn) (metav1.Object, error) {
	if kind == wire.AddOns {
		alpha := *addOn
		alpha.TypeMeta = metav1.TypeMeta{APIVersion: addonv1alpha1.GroupVersion.String(), Kind: "ManagedClusterAddOn"}
		return &alpha, nil
	}
	beta := &addonv1beta1.ManagedClusterAddOn{TypeMeta: metav1.TypeMeta{APIVersion: addonv1beta1.GroupVersion.String(), Kind: "ManagedClusterAddOn"}}
	err := addonv1beta1.Convert_v1alpha1_ManagedClusterAddOn_To_v1beta1_ManagedClusterAddOn(addOn.DeepCopy(), beta, nil)
	if namespace := addOn.Spec.InstallNamespace; namespace != "" { //nolint:staticcheck // stored objects still have it
		metav1.SetMetaDataAnnotation(&beta.ObjectMeta, addonv1beta1.InstallNamespaceAnnotation, namespace)
	}
	return beta, err
}

// UpdateAddOnStatus returns held with the status of the add-on in payload, whose
// version kind names. The payload must be an edit of held's resourceVersion.
func UpdateAddOnStatus(held *AddOn, kind wire.Kind, payload []byte, now time.Time) (*AddOn, error) {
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
	return &updated, checkEdgeConditions(updated.Status.Conditions)
}

func decodeAddOn(held *AddOn, kind wire.Kind, payload []byte) (*AddOn, error) {
	if kind == wire.AddOns {
		return DecodeObject[AddOn](payload)
	}
	beta, err := DecodeObject[addonv1beta1.ManagedClusterAddOn](payload)
	if err != nil {
		return nil, err
	}
	shown, err := AddOnAs(kind, held)
	if err != nil {
		return nil, err
	}
	// v1beta1 lacks some fields. Taking only what the edge changed keeps them.
	var before, request AddOn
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

// AddOnOfUnknownCluster returns the add-on with Available Unknown if its cluster's is, and nil if nothing changes.
func AddOnOfUnknownCluster(addOn *AddOn, cluster *clusterv1.ManagedCluster, now time.Time) *AddOn {
	const available = addonv1alpha1.ManagedClusterAddOnConditionAvailable
	// Only the status is compared: OCM's controller writes the same one in its own words.
	if !ClusterUnknown(cluster) || meta.IsStatusConditionPresentAndEqual(addOn.Status.Conditions, available, metav1.ConditionUnknown) {
		return nil
	}
	updated := *addOn
	updated.Status.Conditions = objects.WithConditions(addOn.Status.Conditions, now, leaseStopped(available))
	return &updated
}

// AddOnLeaseNamespace returns the namespace on the edge whose lease of the add-on's name
// shows its health. It is empty if the add-on judges itself, or runs on another cluster.
func AddOnLeaseNamespace(addOn *AddOn) string {
	if addOn.Status.HealthCheck.Mode == addonv1alpha1.HealthCheckModeCustomized || addOn.Annotations[addonv1alpha1.HostingClusterNameAnnotationKey] != "" {
		return ""
	}
	return cmp.Or(addOn.Status.Namespace, addOn.Spec.InstallNamespace, "open-cluster-management-agent-addon") //nolint:staticcheck // stored objects still have it
}

// AddOnHealth returns the Available condition that an add-on's lease on the edge, or nil, stands for.
func AddOnHealth(lease *coordinationv1.Lease, now time.Time) metav1.Condition {
	const grace = 300 * time.Second
	health := metav1.Condition{Type: addonv1alpha1.ManagedClusterAddOnConditionAvailable}
	switch {
	case lease == nil:
		health.Status, health.Reason, health.Message = metav1.ConditionUnknown, addonv1alpha1.AddonAvailableReasonLeaseLeaseNotFound, "The add-on has no lease on the cluster."
	case now.Before(LeaseRenewed(lease).Add(grace)):
		health.Status, health.Reason, health.Message = metav1.ConditionTrue, addonv1alpha1.AddonAvailableReasonLeaseLeaseUpdated, "The add-on renews its lease."
	default:
		health.Status, health.Reason, health.Message = metav1.ConditionFalse, addonv1alpha1.AddonAvailableReasonLeaseUpdateStopped, "The add-on has not renewed its lease for five minutes."
	}
	return health
}
