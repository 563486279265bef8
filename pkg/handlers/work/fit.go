package work

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
)

// What the ManifestWork CRD allows in a status. Lengths are in characters.
const (
	maxConditionType   = 316
	maxConditionReason = 1024
	maxWorkMessage     = 32768
	maxRawFeedback     = 1024
)

var (
	conditionTypePattern   = regexp.MustCompile(`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$`)
	conditionReasonPattern = regexp.MustCompile(`^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$`)

	conditionStatuses = []metav1.ConditionStatus{metav1.ConditionTrue, metav1.ConditionFalse, metav1.ConditionUnknown}
	feedbackTypes     = []workv1.ValueType{workv1.Integer, workv1.String, workv1.Boolean, workv1.JsonRaw}
	// decisiveConditions are those that delivery and deletion rest on.
	decisiveConditions = []string{workv1.WorkApplied, workv1.WorkAvailable, workv1.WorkComplete, workv1.WorkDeleting}
)

// A fitter makes a status valid for the hub, and notes what that cost.
type fitter struct {
	fixedTime metav1.Time // stands in for a bad one; the present would make the same report differ each time
	notes     []string
	unnoted   int
}

func (f *fitter) note(format string, args ...any) {
	const maxNotes = 5
	if len(f.notes) == maxNotes {
		f.unnoted++
		return
	}
	f.notes = append(f.notes, fmt.Sprintf(format, args...))
}

// losses says what was left out, or is empty.
func (f *fitter) losses() string {
	if f.unnoted > 0 {
		return fmt.Sprintf("%s There are %d more such faults.", strings.Join(f.notes, " "), f.unnoted)
	}
	return strings.Join(f.notes, " ")
}

func (f *fitter) fit(status *workv1.ManifestWorkStatus) {
	status.Conditions = f.conditions(status.Conditions, "the work")
	for i := range status.ResourceStatus.Manifests {
		manifest := &status.ResourceStatus.Manifests[i]
		owner := fmt.Sprint("manifest ", manifest.ResourceMeta.Ordinal)
		if manifest.Conditions == nil {
			f.note("The conditions of %s are missing.", owner)
			manifest.Conditions = []metav1.Condition{}
		}
		manifest.Conditions = f.conditions(manifest.Conditions, owner)
		manifest.StatusFeedbacks.Values = f.feedback(manifest.StatusFeedbacks.Values, owner)
	}
}

func (f *fitter) conditions(conditions []metav1.Condition, owner string) []metav1.Condition {
	kept, seen := conditions[:0], map[string]bool{}
	for _, c := range conditions {
		var fault string
		switch {
		case len(c.Type) > maxConditionType || !conditionTypePattern.MatchString(c.Type):
			fault = "its type is not a valid name"
		case !slices.Contains(conditionStatuses, c.Status):
			fault = "its status is not True, False or Unknown"
		case c.ObservedGeneration < 0:
			fault = "its generation is negative"
		case seen[c.Type]:
			fault = "it repeats an earlier one"
		default:
			kept, seen[c.Type] = append(kept, f.mend(c, owner)), true
			continue
		}
		f.note("Condition %.80q of %s is left out, because %s.", c.Type, owner, fault)
	}
	return kept
}

// mend keeps a condition whose verdict is sound and whose details are not.
func (f *fitter) mend(c metav1.Condition, owner string) metav1.Condition {
	if length := utf8.RuneCountInString(c.Message); length > maxWorkMessage {
		f.note("The message of condition %.80q of %s is cut from %d to %d characters.", c.Type, owner, length, maxWorkMessage)
		c.Message = firstCharacters(c.Message, maxWorkMessage)
	}
	if len(c.Reason) > maxConditionReason || !conditionReasonPattern.MatchString(c.Reason) {
		f.note("The reason %.80q of condition %.80q of %s is not valid, and is replaced.", c.Reason, c.Type, owner)
		c.Reason = "InvalidReason"
	}
	if c.LastTransitionTime.IsZero() || !objects.Storable(c.LastTransitionTime) {
		f.note("The time of condition %.80q of %s is not valid, and is replaced.", c.Type, owner)
		c.LastTransitionTime = f.fixedTime
	}
	return c
}

func (f *fitter) feedback(values []workv1.FeedbackValue, owner string) []workv1.FeedbackValue {
	kept, seen := values[:0], map[string]bool{}
	for _, v := range values {
		var fault string
		switch {
		case !slices.Contains(feedbackTypes, v.Value.Type):
			fault = "its type is unknown"
		case v.Value.JsonRaw != nil && utf8.RuneCountInString(*v.Value.JsonRaw) > maxRawFeedback:
			fault = fmt.Sprintf("it has over %d characters", maxRawFeedback)
		case seen[v.Name]:
			fault = "it repeats an earlier one"
		default:
			kept, seen[v.Name] = append(kept, v), true
			continue
		}
		f.note("Feedback value %.80q of %s is left out, because %s.", v.Name, owner, fault)
	}
	return kept
}

// An Extent is how much of a valid status goes to the hub. Each time the hub refuses one, the next is tried.
type Extent int

// The extents.
const (
	WholeStatus Extent = iota
	BriefStatus        // the work's conditions with short messages, and which manifests have finished
	BareStatus         // of that, only the decisive conditions, with no messages
	NoStatus
)

// reduce cuts a valid status down to BriefStatus or BareStatus, and says what is left out.
// Finished manifests always stay, since they would otherwise run again.
func (e Extent) reduce(status *workv1.ManifestWorkStatus) string {
	complete := meta.IsStatusConditionTrue(status.Conditions, workv1.WorkComplete)
	manifests := slices.DeleteFunc(status.ResourceStatus.Manifests, func(manifest workv1.ManifestCondition) bool {
		return !complete && !meta.IsStatusConditionTrue(manifest.Conditions, workv1.ManifestComplete)
	})
	for i := range manifests {
		manifests[i].Conditions, manifests[i].StatusFeedbacks.Values = bare(manifests[i].Conditions), nil
	}
	status.ResourceStatus.Manifests = manifests
	if e == BareStatus {
		status.Conditions = bare(status.Conditions)
		return "The details of the manifests, all messages and custom conditions are left out."
	}
	const briefMessage = 1024
	for i := range status.Conditions {
		status.Conditions[i].Message = firstCharacters(status.Conditions[i].Message, briefMessage)
	}
	return "The details of the manifests are left out, and long messages are cut."
}

func bare(conditions []metav1.Condition) []metav1.Condition {
	conditions = slices.DeleteFunc(conditions, func(c metav1.Condition) bool { return !slices.Contains(decisiveConditions, c.Type) })
	for i := range conditions {
		conditions[i].Message = ""
	}
	return conditions
}

func firstCharacters(text string, count int) string { return fmt.Sprintf("%.*s", count, text) }
