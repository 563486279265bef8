package fleet

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// complaint returns the reason and message of a condition that is False, and otherwise nothing.
func (o *object) complaint(kind string) string {
	if found := o.condition(kind); found.Status == metav1.ConditionFalse {
		return found.Reason + ": " + found.Message
	}
	return ""
}

// together joins the facts that are not empty.
func together(facts ...string) string {
	return strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), "; ")
}

// clusterProblem says what is wrong with the cluster itself.
func clusterProblem(cluster *object, works Counts) string {
	var unlabelled, deleting, strays string
	if cluster.unlabelled() {
		unlabelled = unserved(cluster)
	}
	if cluster.terminating() {
		deleting = fmt.Sprintf("it is being deleted, and waits for the finalizers %v", cluster.Finalizers)
		if count := works.Deleting + works.Stuck; count > 0 {
			deleting += fmt.Sprintf(", with %d of its works still being deleted", count)
		}
	}
	if _, err := cluster.strays(); err != nil {
		strays = err.Error()
	}
	return together(printable(unlabelled), printable(deleting), printable(strays),
		printable(cluster.complaint(v1alpha1.ConditionWithinLimits)), printable(cluster.complaint(objects.ConditionNameAllowed)))
}

// templateProblem says why a template's references do not follow its selector or its spec, and what its delete waits for.
func templateProblem(template *object, references *cache) string {
	held := printable(template.complaint(v1alpha1.ConditionFannedOut))
	// The counts already show a rollout that is under way, or that has reached every cluster and failed on some.
	switch ready := template.condition(v1alpha1.ConditionReady); rollout.Phase(ready.Reason) {
	case rollout.PhaseWaiting, rollout.PhasePaused, rollout.PhaseStopped, rollout.PhaseUndone, rollout.PhaseRefused:
		held = together(held, printable(ready.Reason+": "+ready.Message))
	}
	if !template.terminating() {
		return held
	}
	name := v1alpha1.WorkReference{Namespace: template.Namespace, Name: template.Name}
	var users []string
	for _, reference := range references.All() {
		if reference.Spec.WorkReference == name || reference.Status.Binding.WorkReference == name {
			users = append(users, reference.Namespace+"/"+reference.Name)
		}
	}
	deleting := fmt.Sprintf("it is being deleted, and waits for the finalizers %v", template.Finalizers)
	if len(users) > 0 && slices.Contains(template.Finalizers, v1alpha1.ReferencesFinalizer) {
		slices.Sort(users)
		const named = 3
		deleting = "it is being deleted, and waits until these references are gone: " + strings.Join(users[:min(named, len(users))], ", ")
		if len(users) > named {
			deleting += fmt.Sprintf(" and %d more", len(users)-named)
		}
	}
	return together(printable(deleting), held)
}
