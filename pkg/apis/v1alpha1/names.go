package v1alpha1

import workv1 "open-cluster-management.io/api/work/v1"

// Labels, annotations and finalizers on hub objects.
const (
	// SourceLabel on a ManagedCluster names the bridge that serves it.
	SourceLabel = "bridge.open-cluster-management.io/source"
	// ClusterSelectorAnnotation on a template asks for a reference in each matching cluster.
	ClusterSelectorAnnotation = "bridge.open-cluster-management.io/cluster-selector"
	// FanOutLabel marks the references that fan-out made. Its value is the source id.
	FanOutLabel = "bridge.open-cluster-management.io/fan-out"

	// WorkFinalizer holds a work or a reference until its edge confirms the delete.
	WorkFinalizer = workv1.ManifestWorkFinalizer
	// ReferencesFinalizer holds a ManagedCluster until the references that fan-out made in it are gone.
	ReferencesFinalizer = "bridge.open-cluster-management.io/references"
)

// TemplateFinalizer holds a template while references of one source use it.
func TemplateFinalizer(source string) string {
	return "templates.bridge.open-cluster-management.io/" + source
}

// What the bridge adds to a work's metadata on the wire. The edge echoes both in every status.
const (
	// RevisionLabel is a digest of the version, spec and metadata. The stock agent
	// applies a work again when its labels change, so Applied follows every version.
	RevisionLabel = "bridge.open-cluster-management.io/revision"
	// ClusterUIDAnnotation proves which hub's ManagedCluster a work was sent for.
	ClusterUIDAnnotation = "bridge.open-cluster-management.io/cluster-uid"
)

// Conditions that the bridge owns.
const (
	// ConditionDelivered is False on a work that is not being sent, and absent otherwise.
	ConditionDelivered = "Delivered"
	// ConditionConnected on a ManagedCluster says whether its edge is online now.
	ConditionConnected = "BridgeConnected"
)

// Reasons of ConditionDelivered.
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
	ReasonTemplatePlaced        = "TemplatePlacedByOCM"
)
