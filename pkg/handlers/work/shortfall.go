package work

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// HubRefusals is what the hub has just refused to do to a work, in its own words.
type HubRefusals struct {
	Metadata string
	Status   string
	// Extent is how much of the edge's status to try next.
	Extent Extent
	// Final is true if the hub would refuse the same status again. A webhook may change its mind.
	Final bool
}

// hashLead ends the message of a StatusStored condition with the hash of the status as the edge has it.
// Audits quote that hash, so the edge does not send the same status for ever, also to a restarted bridge.
// Where the hub may yet take the status there is no hash, and so each audit fetches it for another try.
const hashLead = " The edge's status has the hash "

func edgeHash(shortfall *metav1.Condition) string {
	const digits = 64
	message := shortfall.Message
	if start := len(message) - digits; start > 0 && strings.HasSuffix(message[:start], hashLead) {
		return message[start:]
	}
	return ""
}

// storable returns what the hub should hold of a report. The status is nil if the stored one stays.
func (o *Offer) storable(report *Report, refused HubRefusals, now metav1.Time) (_ Summary, _ *workv1.ManifestWorkStatus, malformed error) {
	fitter := fitter{fixedTime: o.CreationTimestamp}
	status, malformed := report.status()
	if malformed != nil {
		fitter.note("The statuses of the manifests are left out, because they cannot be read: %q.", malformed)
	}
	o.keepComplete(&status)
	hash, _ := wire.StatusHash(status) // an empty hash only makes the edge send the status again
	fitter.fit(&status)
	if len(status.Conditions) == 0 {
		fitter.note("No condition of the work can be stored.")
	}
	if refused.Extent == WholeStatus && fitter.losses() == "" {
		return summarize(status, hash), &status, nil
	}

	message := fitter.losses()
	if refused.Extent != WholeStatus {
		leftOut := "Nothing of it is stored."
		if refused.Extent != NoStatus {
			leftOut = refused.Extent.reduce(&status)
		}
		message = strings.TrimSpace(fmt.Sprintf("The hub refused the edge's status: %.1000s. %s %s", strings.TrimSuffix(refused.Status, "."), leftOut, message))
	}
	if hash != "" && (refused.Extent == WholeStatus || refused.Final) {
		message += hashLead + hash
	}
	summary, stored, reason := o.Status, (*workv1.ManifestWorkStatus)(nil), v1alpha1.ReasonStatusRefused
	// Conditions are never erased, and neither is the record of what has finished.
	if refused.Extent != NoStatus && len(status.Conditions) > 0 && (malformed == nil || !o.finished()) {
		summary, stored, reason = Summarize(status), &status, v1alpha1.ReasonPartlyStored
	}
	summary.Shortfall = objects.Stamped(&metav1.Condition{
		Type: v1alpha1.ConditionStatusStored, Status: metav1.ConditionFalse, Reason: reason, Message: message,
	}, o.Status.Shortfall, o.Version, now)
	summary.Hash = edgeHash(summary.Shortfall)
	return summary, stored, malformed
}

// metadataRefusal returns the condition that says why the finalizer cannot be added or removed, or the delete be recorded.
func (o *Offer) metadataRefusal(part Part, words string, now metav1.Time) *metav1.Condition {
	effect := "The work is not sent, because the hub refuses to add the finalizer " + v1alpha1.WorkFinalizer
	if part == DeleteRecord {
		effect = "The delete is not sent, because the hub refuses to add the annotation " + v1alpha1.DeleteSentAnnotation
	} else if o.Terminating() {
		effect = "The work has left the edge, but the hub refuses to remove the finalizer " + v1alpha1.WorkFinalizer
	}
	// Each write of the condition brings another attempt, so words that differ every time would make a loop.
	stored := o.Status.Refusal
	if stored != nil && strings.HasPrefix(stored.Message, effect) && now.Sub(stored.LastTransitionTime.Time) < time.Minute {
		return stored
	}
	refusal := objects.Stamped(v1alpha1.NotDelivered(v1alpha1.ReasonFinalizerRefused, "%s: %.1000s", effect, words), stored, o.Generation, now)
	if refusal != stored {
		refusal.LastTransitionTime = now
	}
	return refusal
}
