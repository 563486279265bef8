package fleet

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// A State is how far a work has come.
type State string

// The states.
const (
	Applied   State = "Applied"   // the edge has applied the current version
	Unhealthy State = "Unhealthy" // it has, and reports Ready=False, or else Degraded=True
	Behind    State = "Behind"    // it has yet to apply it
	Failed    State = "Failed"    // the bridge cannot send it, the edge cannot apply it, or the hub refuses its status
	Deleting  State = "Deleting"  // it waits for the edge to confirm the delete
	Stuck     State = "Stuck"     // and has done so for over v1alpha1.StuckAfter
)

// judge gives the state of a work, or of a reference and its template, and the reason for it.
// Each reason is a fact that the hub holds, and is safe to print.
func judge(cluster, w, template *object, now time.Time) (State, string) {
	state, reason := stateOf(cluster, w, template, now)
	stored := w.complaint(v1alpha1.ConditionStatusStored)
	if stored == "" {
		return state, printable(reason)
	}
	// What the hub holds is then older than what the edge said, and waiting will not help.
	if w.condition(v1alpha1.ConditionStatusStored).Reason == v1alpha1.ReasonStatusRefused && !w.terminating() {
		state = Failed
	}
	return state, together(printable(reason), printable("the hub did not store its whole status: "+stored))
}

func stateOf(cluster, w, template *object, now time.Time) (State, string) {
	applied, delivered := w.condition(workv1.WorkApplied), w.condition(v1alpha1.ConditionDelivered)
	has, wanted, unit := applied.ObservedGeneration, w.Generation, "generation"
	var turn string // why a reference stands for an earlier revision than its rollout's
	if w.Spec.WorkReference.Name != "" {
		has, wanted, unit = 0, -1, "template revision"
		if template != nil {
			wanted, turn = stagedRevision(cluster, w, template)
			if w.Status.Binding.UID == template.UID {
				has = w.Status.TemplateGeneration
			}
		}
	}
	// A reference's conditions count versions on the wire, which rise in step with its template's revisions.
	progress := work.ProgressOf(w.Status.Conditions, applied.ObservedGeneration+wanted-has)
	held := heldByBridge(cluster, w)
	var refusal string
	if delivered.Status == metav1.ConditionFalse {
		refusal = "not sent: " + delivered.Reason + ": " + delivered.Message
	}

	switch {
	case w.terminating():
		state := Deleting
		if now.Sub(w.DeletedAt) > v1alpha1.StuckAfter {
			state = Stuck
		}
		if !held {
			return state, fmt.Sprintf("the bridge does not hold it, and it waits for the finalizers %v", w.Finalizers)
		}
		var onEdge string
		if deleting := w.condition(workv1.WorkDeleting); deleting.Status == metav1.ConditionTrue {
			onEdge = "the edge is deleting it: " + deleting.Message
		}
		return state, cmp.Or(together(obstacle(cluster), refusal, onEdge), "the edge has not confirmed the delete")
	case progress == work.NotSent:
		return Failed, refusal
	case refusal != "":
		return Behind, refusal
	case progress == work.ApplyFailed:
		return Failed, "the edge cannot apply it: " + cmp.Or(w.failure, applied.Message)
	case progress == work.Applied && turn != "":
		return Behind, together(turn, obstacle(cluster))
	case progress == work.Applied:
		return health(w)
	case wanted < 0:
		return Failed, "its template " + w.Spec.WorkReference.String() + " does not exist"
	case !held:
		return Behind, cmp.Or(unserved(cluster), "it is not sent, because no bridge of the source "+cluster.source()+" has stored its finalizer on it")
	case has == 0:
		return Behind, cmp.Or(obstacle(cluster), "the hub has no status from the edge for it")
	default:
		return Behind, fmt.Sprintf("the edge has applied %s %d of %d: %s", unit, has, wanted, cmp.Or(obstacle(cluster), "the hub has no newer status"))
	}
}

// stagedRevision returns the template's generation that a reference stands for. turn is set if its rollout has a later one for it.
func stagedRevision(cluster, w, template *object) (generation int64, turn string) {
	record := template.rollouts[cluster.source()]
	revision := record.Base
	if pin := w.Status.Binding.Pin; pin != nil && w.Status.Binding.UID == template.UID {
		revision = pin.Revision
	}
	if !record.Staged || revision.ID == "" {
		return template.Generation, ""
	} else if revision.ID != record.Target.ID {
		turn = fmt.Sprintf("it has template revision %d, and waits for its turn at %d in a rollout that is %s", revision.Generation, record.Target.Generation, record.Phase)
	}
	return revision.Generation, turn
}

// health judges a work that is applied.
func health(w *object) (State, string) {
	ready, degraded := w.readiness(), w.current(workv1.WorkDegraded)
	switch available := w.condition(workv1.WorkAvailable); {
	case ready.Status == metav1.ConditionFalse:
		return Unhealthy, cmp.Or(ready.Message, ready.Reason)
	case ready.Status == "" && degraded.Status == metav1.ConditionTrue: // as a rollout judges it
		return Unhealthy, cmp.Or(degraded.Message, degraded.Reason)
	case ready.Status == metav1.ConditionUnknown:
		return Applied, "not ready yet: " + ready.Message
	case available.Status == metav1.ConditionFalse:
		return Applied, "not available: " + available.Message
	}
	return Applied, ""
}

// readiness is zero for OCM's agent, which reports none.
func (o *object) readiness() metav1.Condition { return o.current(v1alpha1.ConditionReady) }

// current returns a condition if it is about the version that Applied is about.
func (o *object) current(kind string) metav1.Condition {
	if found := o.condition(kind); found.ObservedGeneration == o.condition(workv1.WorkApplied).ObservedGeneration {
		return found
	}
	return metav1.Condition{}
}

// obstacle says what holds up all of a cluster's works, if anything does.
func obstacle(cluster *object) string {
	var offline string
	if cluster.condition(v1alpha1.ConditionConnected).Status == metav1.ConditionFalse {
		offline = "the cluster is offline"
	}
	return cmp.Or(unserved(cluster), together(offline, cluster.complaint(v1alpha1.ConditionWithinLimits)))
}

// unserved says why no bridge serves a cluster, if none does.
func unserved(cluster *object) string {
	switch {
	case cluster.UID == "":
		return "the cluster no longer exists: ocm-bridge release " + cluster.Name
	case cluster.unlabelled():
		return "no bridge serves the cluster, which lacks the label " + v1alpha1.SourceLabel + ": label it, or drop the bridge's finalizers with ocm-bridge release " + cluster.Name
	case !cluster.Spec.HubAcceptsClient:
		return "the cluster is not accepted: ocm-bridge accept " + cluster.Name
	}
	return ""
}
