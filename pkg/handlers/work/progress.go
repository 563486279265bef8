package work

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// Progress is how far a live work has come, by what the hub holds. The metrics and the status command both go by it.
type Progress int

// The states of progress.
const (
	Behind      Progress = iota // the edge has yet to try this version
	NotSent                     // the bridge cannot send it
	ApplyFailed                 // the edge has tried it, and failed
	Applied
)

// ProgressOf judges a work's stored conditions, given the version that its edge should have.
func ProgressOf(conditions []metav1.Condition, version int64) Progress {
	delivered, applied := meta.FindStatusCondition(conditions, v1alpha1.ConditionDelivered), meta.FindStatusCondition(conditions, workv1.WorkApplied)
	switch {
	case delivered != nil && endsByItself(delivered):
		return Behind
	case delivered != nil && delivered.Status == metav1.ConditionFalse:
		return NotSent
	case applied == nil || applied.ObservedGeneration != version || applied.Status == metav1.ConditionUnknown:
		return Behind
	case applied.Status == metav1.ConditionFalse:
		return ApplyFailed
	default:
		return Applied
	}
}
