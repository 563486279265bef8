package works

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// envelopeBytes bounds the size of an event without its payload.
const envelopeBytes = 1200

// fit encodes a status for a packet of at most limit bytes, since the broker would disconnect us for a larger one.
// It returns the status as it was encoded, which says so if anything is left out.
func fit(status wire.BundleStatus, limit int) ([]byte, wire.BundleStatus) {
	payload, _ := json.Marshal(status) // only API types are in it
	whole := len(payload)
	cuts := []struct {
		leftOut string
		drop    func(workv1.ManifestCondition) bool
	}{
		{"the feedback values", func(workv1.ManifestCondition) bool { return false }},
		{"the feedback values and the manifests that are applied", func(m workv1.ManifestCondition) bool {
			return meta.IsStatusConditionTrue(m.Conditions, workv1.ManifestApplied) && !meta.IsStatusConditionTrue(m.Conditions, workv1.ManifestComplete)
		}},
		{"all manifests", func(workv1.ManifestCondition) bool { return true }},
	}
	for ; len(cuts) > 0 && (len(payload) > limit-envelopeBytes || wire.CheckShape(payload) != nil); cuts = cuts[1:] {
		status.Conditions, status.ResourceStatus = slices.Clone(status.Conditions), slices.DeleteFunc(slices.Clone(status.ResourceStatus), cuts[0].drop)
		for i := range status.ResourceStatus {
			status.ResourceStatus[i].StatusFeedbacks.Values = nil
		}
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: v1alpha1.ConditionStatusSent, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonTooLarge,
			Message:            fmt.Sprintf("The status has %d KiB, and a packet holds %d, so it leaves out %s. Split the work, or ask for less feedback.", whole>>10, limit>>10, cuts[0].leftOut),
			ObservedGeneration: status.Conditions[0].ObservedGeneration, LastTransitionTime: status.Conditions[0].LastTransitionTime,
		})
		payload, _ = json.Marshal(status)
	}
	return payload, status
}
