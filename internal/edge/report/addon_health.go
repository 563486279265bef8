package report

import (
	"cmp"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

// addOnLeaseNamespace returns the namespace on the edge whose lease of the add-on's name
// shows its health. It is empty if the add-on judges itself, or runs on another cluster.
func addOnLeaseNamespace(addOn *objects.AddOn) string {
	if addOn.Status.HealthCheck.Mode == addonv1alpha1.HealthCheckModeCustomized || addOn.Annotations[addonv1alpha1.HostingClusterNameAnnotationKey] != "" {
		return ""
	}
	return cmp.Or(addOn.Status.Namespace, addOn.Spec.InstallNamespace, "open-cluster-management-agent-addon") //nolint:staticcheck // stored objects still have it
}

// addOnHealth returns the Available condition that an add-on's lease on the edge, or nil, stands for.
func addOnHealth(lease *coordinationv1.Lease, now time.Time) metav1.Condition {
	const grace = 300 * time.Second
	health := metav1.Condition{Type: addonv1alpha1.ManagedClusterAddOnConditionAvailable}
	switch {
	case lease == nil:
		health.Status, health.Reason, health.Message = metav1.ConditionUnknown, addonv1alpha1.AddonAvailableReasonLeaseLeaseNotFound, "The add-on has no lease on the cluster."
	case now.Before(objects.LeaseRenewed(lease).Add(grace)):
		health.Status, health.Reason, health.Message = metav1.ConditionTrue, addonv1alpha1.AddonAvailableReasonLeaseLeaseUpdated, "The add-on renews its lease."
	default:
		health.Status, health.Reason, health.Message = metav1.ConditionFalse, addonv1alpha1.AddonAvailableReasonLeaseUpdateStopped, "The add-on has not renewed its lease for five minutes."
	}
	return health
}
