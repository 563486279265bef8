package rules

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// conditionRulesValid is False if a rule cannot have the name that it asks for, and absent otherwise.
const conditionRulesValid = "ConditionRulesValid"

// What the hub's schema takes as a condition's type.
const maxConditionType = 316

var conditionType = regexp.MustCompile(`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$`)

var reserved = []string{
	workv1.WorkApplied, workv1.WorkAvailable, workv1.WorkDeleting, "Deleted", feedbackSynced, conditionRulesValid,
	v1alpha1.ConditionDelivered, v1alpha1.ConditionStatusStored, v1alpha1.ConditionStatusSent,
}

// wellKnownComplete is written in Go, so that an agent whose works have no CEL never sets it up.
var wellKnownComplete = map[schema.GroupKind]func(object map[string]any) (complete bool, message string){
	jobKind: func(job map[string]any) (bool, string) {
		field, _, _ := unstructured.NestedFieldNoCopy(job, "status", "conditions")
		conditions, _ := field.([]any)
		for _, entry := range conditions {
			if c, _ := entry.(map[string]any); c["status"] == "True" && (c["type"] == "Complete" || c["type"] == "Failed") {
				return true, "Job is finished"
			}
		}
		return false, "Job is not finished"
	},
	podKind: func(pod map[string]any) (bool, string) {
		phase, _, _ := unstructured.NestedString(pod, "status", "phase")
		return phase == "Succeeded" || phase == "Failed", "Pod is in phase " + cmp.Or(phase, "Pending")
	},
}

// Conditions returns the conditions that rules set on a resource, without times. object is nil if the resource does not exist.
func Conditions(rules []workv1.ConditionRule, kind schema.GroupVersionKind, object *unstructured.Unstructured) []metav1.Condition {
	var conditions []metav1.Condition
	var misnamed []string
	evaluator := evaluator{budget: resourceCostLimit}
	for _, rule := range rules {
		switch {
		case len(rule.Condition) > maxConditionType || !conditionType.MatchString(rule.Condition):
			misnamed = append(misnamed, fmt.Sprintf("%.64q is no valid condition type: use letters, digits, '-', '_' and '.', as in IsReady", rule.Condition))
		case slices.Contains(reserved, rule.Condition):
			misnamed = append(misnamed, fmt.Sprintf("%q is set by the agent or the hub: give the rule another name", rule.Condition))
		case meta.FindStatusCondition(conditions, rule.Condition) != nil: // the first rule of a name wins
		case rule.Type == workv1.WellKnownConditionsType && (rule.Condition != workv1.ManifestComplete || wellKnownComplete[kind.GroupKind()] == nil):
			// One rule with a wildcard may cover a work's Jobs along with its other kinds.
		default:
			conditions = append(conditions, evaluator.condition(rule, kind.GroupKind(), object))
		}
	}
	if len(misnamed) > 0 {
		conditions = append(conditions, metav1.Condition{
			Type: conditionRulesValid, Status: metav1.ConditionFalse, Reason: workv1.ConditionRuleInvalid, Message: strings.Join(misnamed, "; "),
		})
	}
	return conditions
}

func (e *evaluator) condition(rule workv1.ConditionRule, kind schema.GroupKind, object *unstructured.Unstructured) metav1.Condition {
	c := metav1.Condition{Type: rule.Condition, Status: metav1.ConditionFalse, Reason: workv1.ConditionRuleEvaluated}
	var holds bool
	var err error
	switch {
	case object == nil:
		c.Message = noResource
		return c
	case rule.Type == workv1.WellKnownConditionsType:
		holds, c.Message = wellKnownComplete[kind](object.Object)
	case rule.Type == workv1.CelConditionExpressionsType:
		if holds, err = e.all(rule.CelExpressions, object.Object); err != nil {
			c.Reason, c.Message = workv1.ConditionRuleExpressionError, err.Error()
			return c
		}
	default:
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, workv1.ConditionRuleInvalid, fmt.Sprintf("%q is no type of condition rule", rule.Type)
		return c
	}
	plain := "Manifest is not " + rule.Condition
	if holds {
		c.Status, plain = metav1.ConditionTrue, "Manifest is "+rule.Condition
	}
	computed, err := e.message(rule.MessageExpression, object.Object, holds)
	if err != nil {
		computed = "messageExpression: " + err.Error()
	}
	c.Message = cmp.Or(computed, rule.Message, c.Message, plain)
	return c
}

var ruleReasons = []string{workv1.ConditionRuleEvaluated, workv1.ConditionRuleInvalid, workv1.ConditionRuleExpressionError, workv1.ConditionRuleInternalError}

// Aggregate returns a work's conditions, sorted by type, from those that rules set on its manifests.
// One is True if it is True on every manifest that has it. Progressing is True if it is on any.
func Aggregate(manifests []workv1.ManifestCondition) []metav1.Condition {
	type vote struct {
		*metav1.Condition
		of *workv1.ManifestResourceMeta
	}
	votes := map[string][]vote{}
	for i := range manifests {
		for j := range manifests[i].Conditions {
			if c := &manifests[i].Conditions[j]; slices.Contains(ruleReasons, c.Reason) {
				votes[c.Type] = append(votes[c.Type], vote{c, &manifests[i].ResourceMeta})
			}
		}
	}
	var conditions []metav1.Condition
	for _, name := range slices.Sorted(maps.Keys(votes)) {
		precedence := []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionUnknown, metav1.ConditionTrue}
		if name == workv1.WorkProgressing {
			slices.Reverse(precedence)
		}
		deciding := slices.MinFunc(votes[name], func(a, b vote) int {
			return cmp.Compare(slices.Index(precedence, a.Status), slices.Index(precedence, b.Status))
		})
		message := deciding.Message
		if count := len(votes[name]); count > 1 && deciding.Status == precedence[2] {
			message = fmt.Sprintf("It is %s on all %d resources", deciding.Status, count)
		} else if count > 1 {
			message = fmt.Sprintf("%s %s: %s", deciding.of.Kind, path.Join(deciding.of.Namespace, deciding.of.Name), message)
		}
		conditions = append(conditions, metav1.Condition{Type: name, Status: deciding.Status, Reason: "ConditionRulesAggregated", Message: message})
	}
	return conditions
}
