package work

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// Outcome says how the offer's version has done on its edge, by what the hub holds, and why if it has failed.
func (o *Offer) Outcome() (rollout.Outcome, string) {
	refusal := o.Refusal
	// Any other stored refusal is from an earlier offer.
	if stored := o.Status.Refusal; stored != nil && (stored.Reason == v1alpha1.ReasonNameConflict || stored.Reason == v1alpha1.ReasonFinalizerRefused) {
		refusal = cmp.Or(refusal, stored)
	}
	return o.outcome(o.Status.Conditions, refusal)
}

func (o *Offer) outcome(conditions []metav1.Condition, refusal *metav1.Condition) (rollout.Outcome, string) {
	current := func(kind string) metav1.Condition {
		if found := meta.FindStatusCondition(conditions, kind); found != nil && found.ObservedGeneration == o.Version {
			return *found
		}
		return metav1.Condition{}
	}
	switch applied := current(workv1.WorkApplied); {
	case refusal != nil && !endsByItself(refusal):
		return rollout.Failed, refusal.Message
	case applied.Status == metav1.ConditionFalse:
		return rollout.Failed, applied.Message
	case applied.Status != metav1.ConditionTrue || o.Spec == nil:
		return rollout.Undecided, ""
	}

	// OCM's agent reports on rules a moment after Applied, so it is the spec that says what to wait for.
	ruled := func(kind string) bool { return slices.Contains(o.Spec.rules, kind) }
	ready, progressing, degraded := current(v1alpha1.ConditionReady), current(workv1.WorkProgressing), current(workv1.WorkDegraded)
	switch {
	case ready.Status == metav1.ConditionTrue:
		return rollout.Succeeded, ""
	case ready.Status == metav1.ConditionFalse:
		return rollout.Failed, ready.Message
	case ready.Status != "" || ruled(v1alpha1.ConditionReady):
		return rollout.Undecided, ""
	case degraded.Status == metav1.ConditionTrue:
		return rollout.Failed, degraded.Message
	case ruled(workv1.WorkProgressing) && progressing.Status != metav1.ConditionFalse, ruled(workv1.WorkDegraded) && degraded.Status == "":
		return rollout.Undecided, ""
	}
	return rollout.Succeeded, ""
}

func endsByItself(refusal *metav1.Condition) bool {
	return refusal.Reason == v1alpha1.ReasonWaitingForPredecessor || refusal.Reason == v1alpha1.ReasonWaitingForTurn
}

// standing returns the condition by which kstatus knows that a reference is not there yet, or nil.
func (o *Offer) standing(status Summary, now metav1.Time) *metav1.Condition {
	condition := &metav1.Condition{
		Type: v1alpha1.ConditionReconciling, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonAwaitingEdge,
		Message: "The edge has yet to report success", ObservedGeneration: o.Version, LastTransitionTime: now,
	}
	outcome, why := o.outcome(status.Conditions, status.Refusal)
	if outcome == rollout.Failed {
		condition.Type, condition.Reason, condition.Message = v1alpha1.ConditionStalled, v1alpha1.ReasonWorkFailed, fmt.Sprintf("%.1024s", why)
	}
	if o.Terminating() || outcome == rollout.Succeeded || meta.FindStatusCondition(status.Conditions, condition.Type) != nil {
		return nil // a user's own rule of that name wins
	}
	return condition
}

func isStanding(c metav1.Condition) bool {
	return c.Type == v1alpha1.ConditionReconciling && c.Reason == v1alpha1.ReasonAwaitingEdge ||
		c.Type == v1alpha1.ConditionStalled && c.Reason == v1alpha1.ReasonWorkFailed
}
