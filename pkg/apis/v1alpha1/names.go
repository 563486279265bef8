package v1alpha1

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

// Labels, annotations and finalizers on hub objects.
const (
	// SourceLabel on a ManagedCluster names the bridge that serves it.
	SourceLabel = "bridge.open-cluster-management.io/source"
	// ClusterSelectorAnnotation on a template asks for a reference in each matching cluster.
	ClusterSelectorAnnotation = "bridge.open-cluster-management.io/cluster-selector"
	// FanOutLabel marks the references that fan-out made. Its value is the cluster's
	// name, so that a copy made by a user in another cluster is the user's.
	FanOutLabel = "bridge.open-cluster-management.io/fan-out"
	// ApproveRemovalAnnotation on a template lets one held removal go ahead. Its value is that removal's id.
	ApproveRemovalAnnotation = "bridge.open-cluster-management.io/approve-removal"
	// DeleteSentAnnotation goes on a terminating work just before its delete is first sent. Its value is
	// the work's UID. From then on no spec is sent, also by a restarted bridge and whatever is edited.
	DeleteSentAnnotation = "bridge.open-cluster-management.io/delete-sent"

	// WorkFinalizer holds a work or a reference until its edge confirms the delete.
	WorkFinalizer = workv1.ManifestWorkFinalizer
	// ReferencesFinalizer holds a template while references use it, and a
	// ManagedCluster until fan-out's references and the deleted works in it are gone.
	ReferencesFinalizer = "bridge.open-cluster-management.io/references"
)

// What the bridge adds to a work's metadata on the wire. The edge echoes both in every status.
const (
	// RevisionLabel is a digest of the version, spec and metadata. The stock agent
	// applies a work again when its labels change, so Applied follows every version.
	RevisionLabel = "bridge.open-cluster-management.io/revision"
	// ClusterUIDAnnotation proves which hub's ManagedCluster a work was sent for.
	ClusterUIDAnnotation = "bridge.open-cluster-management.io/cluster-uid"
)

// FailureAnnotation on a Job on an edge says why it has failed. The Job's own program sets it, and Ready repeats it.
const FailureAnnotation = "bridge.open-cluster-management.io/failure"

// Conditions that the bridge owns.
const (
	// ConditionDelivered is False on a work that is not being sent, and absent otherwise.
	ConditionDelivered = "Delivered"
	// ConditionStatusStored is False on a work whose edge sent a status that the hub could not take whole, and absent otherwise.
	ConditionStatusStored = "StatusStored"
	// ConditionFannedOut is False on a template whose references do not follow its cluster selector, and absent otherwise.
	ConditionFannedOut = "FannedOut"
	// ConditionConnected on a ManagedCluster says whether its edge is online now.
	ConditionConnected = "BridgeConnected"
	// ConditionWithinLimits is False on a ManagedCluster that has more works than its agent can list in one packet, and absent otherwise.
	ConditionWithinLimits = "BridgeWithinLimits"
)

// Conditions that our agent sets on a work, besides OCM's.
const (
	// ConditionReady is the health of the work's resources: True, False, or Unknown while they progress.
	ConditionReady = "Ready"
	// ConditionStatusSent is False if the status was too large for a packet, and absent otherwise.
	ConditionStatusSent = "StatusSent"
)

// Reasons of ConditionReady.
const (
	ReasonReady       = "Ready"
	ReasonProgressing = "Progressing"
	ReasonUnhealthy   = "Unhealthy"
	ReasonApplyFailed = "ApplyFailed"
)

// Reasons of ConditionConnected.
const (
	ReasonConnected    = "Connected"
	ReasonDisconnected = "Disconnected"
	ReasonNotAccepted  = "NotAccepted"
)

// Reasons of ConditionDelivered and ConditionFannedOut.
const (
	ReasonTooLarge              = "TooLarge"
	ReasonNoManifests           = "NoManifests"
	ReasonInvalidManifest       = "InvalidManifest"
	ReasonNameTooLong           = "NameTooLong"
	ReasonVersionTooHigh        = "VersionTooHigh"
	ReasonNameConflict          = "NameConflict"
	ReasonWaitingForPredecessor = "WaitingForPredecessor"
	ReasonTemplateNotFound      = "TemplateNotFound"
	ReasonTemplateNotAllowed    = "TemplateNotAllowed"
	ReasonInvalidSelector       = "InvalidSelector"
	ReasonTemplatePlaced        = "TemplatePlacedByOCM"
	ReasonRemovalHeld           = "RemovalHeld"
	ReasonRemovalWaiting        = "RemovalWaiting"
	ReasonFinalizerRefused      = "FinalizerRefused"
)

// Reasons of ConditionStatusStored.
const (
	ReasonPartlyStored  = "PartlyStored"
	ReasonStatusRefused = "StatusRefused"
)

// ReasonTooManyWorks is the reason of ConditionWithinLimits.
const ReasonTooManyWorks = "TooManyWorks"

// StuckAfter is how long a delete may go unconfirmed before it is reported as stuck.
const StuckAfter = 5 * time.Minute

// NotDelivered returns the condition that says why a work is not sent.
func NotDelivered(reason, format string, args ...any) *metav1.Condition {
	return &metav1.Condition{Type: ConditionDelivered, Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, args...)}
}
