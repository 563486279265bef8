// Package health says whether a resource works, and if it does not, why.
package health

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A Result has a Status, a Reason and a Message. The message stays the same for as long as a fault does.
type Result = metav1.Condition

// Kinds that run pods, as GroupKind prints them.
const (
	kindPod         = "Pod"
	kindDeployment  = "Deployment.apps"
	kindReplicaSet  = "ReplicaSet.apps"
	kindStatefulSet = "StatefulSet.apps"
	kindDaemonSet   = "DaemonSet.apps"
	kindJob         = "Job.batch"
)

func kindOf(object *unstructured.Unstructured) string {
	return object.GroupVersionKind().GroupKind().String()
}

func progressing(message string) Result {
	return Result{Status: metav1.ConditionUnknown, Reason: v1alpha1.ReasonProgressing, Message: message}
}

func unhealthy(message string) Result {
	return Result{Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonUnhealthy, Message: message}
}

// judge goes by the object alone. It is final if no pod could add to it.
func judge(object *unstructured.Unstructured) (result Result, final bool) {
	computed, err := status.Compute(object)
	if err != nil {
		return progressing("its status cannot be read: " + err.Error()), true
	}
	observed, hasObserved, _ := unstructured.NestedInt64(object.Object, "status", "observedGeneration")
	switch {
	case computed.Status == status.TerminatingStatus:
		return progressing("it is being deleted"), true
	case hasObserved && observed != object.GetGeneration():
		return progressing("its controller has not yet seen the latest change"), true
	case computed.Status == status.CurrentStatus:
		result = Result{Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonReady, Message: "it is ready"}
	case computed.Status == status.FailedStatus:
		result = unhealthy(cmp.Or(computed.Message, "it is stalled"))
	default:
		result = progressing(cmp.Or(computed.Message, "it is not ready yet"))
	}
	switch kindOf(object) {
	case kindJob:
		return judgeJob(object, result)
	case kindDeployment, kindReplicaSet:
		if refusal := refusalOfPods(object); refusal != "" && result.Status != metav1.ConditionTrue {
			return unhealthy("its pods cannot be created: " + refusal), true
		}
		return result, false
	case kindPod, kindStatefulSet, kindDaemonSet:
		return result, false
	default:
		return result, true
	}
}

// judgeJob differs from kstatus, for which a Job is ready once it has started.
func judgeJob(job *unstructured.Unstructured, computed Result) (result Result, final bool) {
	switch failed := trueCondition(job, "Failed"); {
	case failed != nil:
		return unhealthy(because("it failed", cmp.Or(job.GetAnnotations()[v1alpha1.FailureAnnotation], failed.Message, failed.Reason))), true
	case trueCondition(job, "Complete") != nil:
		return computed, true
	case trueCondition(job, "Suspended") != nil:
		return progressing("it is suspended"), true
	default:
		return progressing("it has not finished"), false
	}
}

var (
	refusedPod = regexp.MustCompile(`^[Pp]ods? "([^"]*)-[^"-]*" is (?:forbidden|invalid): `)
	quotaUsed  = regexp.MustCompile(`, used: \S+,`)
	newestSet  = regexp.MustCompile(`(?i)replica ?set "([^"]+)"`)
)

// refusalOfPods returns why the API server refuses a Deployment's or ReplicaSet's pods, without the words that change.
func refusalOfPods(object *unstructured.Unstructured) string {
	failure := trueCondition(object, "ReplicaFailure")
	if failure == nil || failure.Reason != "FailedCreate" {
		return ""
	}
	// A Deployment also repeats the failures of its old ReplicaSets.
	if progress := trueCondition(object, "Progressing"); progress != nil {
		pod, set := refusedPod.FindStringSubmatch(failure.Message), newestSet.FindStringSubmatch(progress.Message)
		if pod != nil && set != nil && !strings.HasPrefix(set[1], pod[1]) {
			return ""
		}
	}
	return quotaUsed.ReplaceAllString(refusedPod.ReplaceAllString(failure.Message, ""), ",")
}

func trueCondition(object *unstructured.Unstructured, name string) *status.BasicCondition {
	if read, err := status.GetObjectWithConditions(object.Object); err == nil {
		for _, condition := range read.Status.Conditions {
			if condition.Type == name && condition.Status == "True" {
				return &condition
			}
		}
	}
	return nil
}

func because(what, why string) string {
	if why == "" {
		return what
	}
	return fmt.Sprintf("%s: %s", what, why)
}
