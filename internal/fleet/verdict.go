package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
)

// A State is how far a work has come.
type State string

// The states.
const (
	Applied  State = "Applied"  // the edge has applied the current version
	Behind   State = "Behind"   // it has yet to
	Failed   State = "Failed"   // the bridge cannot send it, or the edge cannot apply it
	Deleting State = "Deleting" // it waits for the edge to confirm the delete
	Stuck    State = "Stuck"    // and has done so for over handlers.StuckAfter
)

// judge gives the state of a work, or of a reference and its template, and the reason for it.
func judge(cluster, work, template *object, now time.Time) (State, string) {
	applied, delivered := work.condition(workv1.WorkApplied), work.condition(v1alpha1.ConditionDelivered)
	has, wanted, unit := applied.ObservedGeneration, work.Generation, "generation"
	if work.Spec.WorkReference.Name != "" {
		has, wanted, unit = 0, -1, "template revision"
		if template != nil {
			wanted = template.Generation
			if work.Status.Binding.UID == template.UID {
				has = work.Status.TemplateGeneration
			}
		}
	}
	held := slices.Contains(work.Finalizers, v1alpha1.WorkFinalizer)
	var refusal string
	if delivered.Status == metav1.ConditionFalse {
		refusal = "not sent: " + delivered.Reason + ": " + delivered.Message
	}

	switch {
	case work.terminating():
		state := Deleting
		if now.Sub(work.DeletedAt) > handlers.StuckAfter {
			state = Stuck
		}
		if !held {
			return state, fmt.Sprintf("the bridge is done, and it waits for the finalizers %v", work.Finalizers)
		}
		return state, cmp.Or(obstacle(cluster), refusal, "the edge has not confirmed the delete")
	case delivered.Reason == v1alpha1.ReasonWaitingForPredecessor:
		return Behind, refusal
	case refusal != "":
		return Failed, refusal
	case has == wanted && applied.Status == metav1.ConditionFalse:
		return Failed, "the edge cannot apply it: " + cmp.Or(work.failure, applied.Message)
	case has == wanted && applied.Status == metav1.ConditionTrue:
		if available := work.condition(workv1.WorkAvailable); available.Status == metav1.ConditionFalse {
			return Applied, "not available: " + available.Message
		}
		return Applied, ""
	case wanted < 0:
		return Failed, "its template " + work.Spec.WorkReference.String() + " does not exist"
	case !held && cluster.Spec.HubAcceptsClient:
		return Behind, "no bridge has picked it up: is one running with --source-id " + cluster.source() + "?"
	case has == 0:
		return Behind, cmp.Or(obstacle(cluster), "the edge has not reported on it: is its work agent running?")
	default:
		return Behind, fmt.Sprintf("the edge has applied %s %d of %d: %s", unit, has, wanted, cmp.Or(obstacle(cluster), "waiting for its work agent"))
	}
}

// obstacle says what holds up all of a cluster's works, if anything does.
func obstacle(cluster *object) string {
	switch {
	case cluster.UID == "":
		return "the cluster no longer exists: bridge release " + cluster.Name
	case !cluster.Spec.HubAcceptsClient:
		return "the cluster is not accepted: bridge accept " + cluster.Name
	case cluster.condition(v1alpha1.ConditionConnected).Status == metav1.ConditionFalse:
		return "the cluster is offline"
	}
	return ""
}
