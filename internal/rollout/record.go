package rollout

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// recordPrefix and a source id make the type of the template's condition that holds a Record, as JSON in its message.
const recordPrefix = "rollout.bridge.open-cluster-management.io/"

// A Record is how far one source's clusters have come with a template. Later releases must read its JSON.
type Record struct {
	History
	Progress
	// Retired is true while the source has no clusters. Any bridge sets it, since the source's own may be gone.
	Retired bool `json:"retired,omitempty"`
}

// History is the part of a record that cannot be worked out again.
type History struct {
	UID types.UID `json:"uid"`
	// Base is the last revision that went to all clusters at once. Once Staged, references without a pin stay on it.
	Base   v1alpha1.Revision `json:"base,omitzero"`
	Staged bool              `json:"staged,omitempty"`
	// Good has the last revisions that succeeded, and Tried the ids of those that have not, or were undone. The newest come last.
	Good  []v1alpha1.Revision `json:"good,omitempty"`
	Tried []string            `json:"tried,omitempty"`
}

// Equal reports whether two histories are the same.
func (h History) Equal(other History) bool {
	return h.UID == other.UID && h.Base == other.Base && h.Staged == other.Staged && slices.Equal(h.Good, other.Good) && slices.Equal(h.Tried, other.Tried)
}

// LastGood is zero if no revision has succeeded yet.
func (h History) LastGood() (last v1alpha1.Revision) {
	if len(h.Good) > 0 {
		last = h.Good[len(h.Good)-1]
	}
	return last
}

// Before returns the revision that an undo of head goes back to, which is zero if there is none.
func (h History) Before(head v1alpha1.Revision) v1alpha1.Revision {
	return History{Good: without(h.Good, head)}.LastGood()
}

func without(revisions []v1alpha1.Revision, other v1alpha1.Revision) []v1alpha1.Revision {
	return slices.DeleteFunc(slices.Clone(revisions), func(r v1alpha1.Revision) bool { return r.ID == other.ID })
}

// Revisions returns the ids of all that the history names.
func (h History) Revisions() []string {
	ids := append([]string{h.Base.ID}, h.Tried...)
	for _, good := range h.Good {
		ids = append(ids, good.ID)
	}
	return ids
}

// Progress is what a record says to users.
type Progress struct {
	Intent string            `json:"intent"` // the Digest of the one that this is about
	Target v1alpha1.Revision `json:"target"`
	Phase  Phase             `json:"phase"`
	Why    string            `json:"why,omitempty"`
	Counts Counts            `json:"counts"`
}

// A Phase is where a rollout stands. It is the reason of the template's conditions.
type Phase string

// The phases.
const (
	PhaseComplete    Phase = "Complete"    // every online cluster has the revision, and few enough have failed
	PhaseUndone      Phase = "Undone"      // the same for the revision that an undo went back to
	PhaseProgressing Phase = "Progressing" // clusters are getting it
	PhaseWaiting     Phase = "Waiting"     // no cluster is online that could prove it
	PhasePaused      Phase = "Paused"
	PhaseFailed      Phase = "Failed"  // too many have failed, and no cluster is left to spare
	PhaseStopped     Phase = "Stopped" // too many have failed, so the others keep what they have
	PhaseRefused     Phase = "Refused" // the template asks for something that cannot be done
)

// Phases lists them from the best news to the worst.
var Phases = []Phase{PhaseComplete, PhaseUndone, PhaseProgressing, PhaseWaiting, PhasePaused, PhaseFailed, PhaseStopped, PhaseRefused}

// Stalled reports whether the template's own revision will not be complete unless someone acts.
func (p Phase) Stalled() bool {
	return p == PhaseUndone || p == PhaseFailed || p == PhaseStopped || p == PhaseRefused
}

// Counts sorts a template's clusters by how they stand with the target.
type Counts struct {
	Succeeded  int `json:"succeeded"`
	InProgress int `json:"inProgress"`
	Failed     int `json:"failed"`
	Waiting    int `json:"waiting"`
	Offline    int `json:"offline"`
}

// Total is the number of clusters.
func (c Counts) Total() int { return c.Succeeded + c.InProgress + c.Failed + c.Waiting + c.Offline }

func (c Counts) plus(d Counts) Counts {
	return Counts{c.Succeeded + d.Succeeded, c.InProgress + d.InProgress, c.Failed + d.Failed, c.Waiting + d.Waiting, c.Offline + d.Offline}
}

func (p Progress) String() string {
	c := p.Counts
	return strings.TrimSpace(fmt.Sprintf("Revision %d has succeeded on %d of %d clusters: %d in progress, %d failed, %d waiting, %d offline. %s",
		p.Target.Generation, c.Succeeded, c.Total(), c.InProgress, c.Failed, c.Waiting, c.Offline, p.Why))
}

// Records are those of one template, by source.
type Records map[string]Record

// Read returns the records in a template's conditions. One that was restored from another template is left out, as its revisions are gone.
func Read(uid types.UID, conditions []metav1.Condition) Records {
	records := Records{}
	for _, condition := range conditions {
		var record Record
		if source, found := strings.CutPrefix(condition.Type, recordPrefix); found && json.Unmarshal([]byte(condition.Message), &record) == nil && record.UID == uid {
			records[source] = record
		}
	}
	return records
}

// Progress sums up all sources. Its Phase is empty if no bridge has had anything to do with the template.
func (all Records) Progress(intent Intent) Progress {
	sum := Progress{Intent: intent.Digest(), Target: intent.Head}
	if intent.Problem != "" {
		sum.Phase, sum.Why = PhaseRefused, refusal(intent.Problem)
	} else if len(all) > 0 {
		sum.Phase = PhaseComplete
	}
	for _, source := range slices.Sorted(maps.Keys(all)) {
		part := all[source].Progress
		if all[source].Retired {
			continue
		} else if part.Intent != sum.Intent {
			part = Progress{
				Target: intent.Head, Phase: PhaseProgressing, Counts: Counts{Waiting: part.Counts.Total()},
				Why: "The bridge of the source " + source + " has yet to take up the change.",
			}
		}
		if slices.Index(Phases, part.Phase) >= slices.Index(Phases, sum.Phase) {
			sum.Target, sum.Phase, sum.Why = part.Target, part.Phase, part.Why
		}
		sum.Counts = sum.Counts.plus(part.Counts)
	}
	return sum
}

func refusal(problem string) string { return "Nothing is rolled out, because " + problem + "." }

// IsRecord reports whether a condition holds a record.
func IsRecord(condition metav1.Condition) bool {
	return strings.HasPrefix(condition.Type, recordPrefix)
}

// Owns reports whether Conditions decides on a template's condition.
func Owns(condition metav1.Condition) bool {
	return IsRecord(condition) ||
		slices.Contains([]string{v1alpha1.ConditionReady, v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled}, condition.Type)
}

// Conditions rests on the template alone, so all the bridges that share one agree on every word.
func (all Records) Conditions(intent Intent) (conditions []metav1.Condition) {
	if progress := all.Progress(intent); progress.Phase != "" {
		ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: string(progress.Phase), Message: progress.String()}
		cause := ready
		switch {
		case progress.Phase.Stalled():
			ready.Status, cause.Type = metav1.ConditionFalse, v1alpha1.ConditionStalled
		case progress.Phase != PhaseComplete:
			ready.Status, cause.Type = metav1.ConditionUnknown, v1alpha1.ConditionReconciling
		}
		conditions = slices.Compact([]metav1.Condition{ready, cause})
	}
	for _, source := range slices.Sorted(maps.Keys(all)) {
		text, _ := json.Marshal(all[source]) // its types always encode
		conditions = append(conditions, metav1.Condition{Type: recordPrefix + source, Status: metav1.ConditionTrue, Reason: "Recorded", Message: string(text)})
	}
	return conditions
}
