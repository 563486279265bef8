package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// What users set to steer a template's rollout.
const (
	// GroupLabel on a ManagedCluster names its rollout group.
	GroupLabel = "bridge.open-cluster-management.io/group"
	// PausedAnnotation on a template, if "true", gives no further cluster its turn.
	PausedAnnotation = "bridge.open-cluster-management.io/paused"
	// UndoAnnotation on a template has the id of a revision. While that is the template's own, clusters get the last good one instead.
	UndoAnnotation = "bridge.open-cluster-management.io/undo"
	// SubstituteAnnotation on a template, if "true", puts each cluster's name, labels and annotations in its strings.
	SubstituteAnnotation = "bridge.open-cluster-management.io/substitute"
)

// Conditions that the bridge puts on templates and references for kstatus. Each is True or absent.
const (
	ConditionReconciling = "Reconciling"
	ConditionStalled     = "Stalled"
)

// Their reasons on a reference. On a template, the reason is the rollout's phase.
const (
	ReasonAwaitingEdge = "AwaitingEdge"
	ReasonWorkFailed   = "WorkFailed"
)

// Reasons of ConditionDelivered on a reference.
const (
	ReasonWaitingForTurn  = "WaitingForTurn"
	ReasonRevisionMissing = "RevisionMissing"
	ReasonValueMissing    = "ValueMissing"
)

// A Revision is one content of a template.
type Revision struct {
	// ID is a digest of the content.
	ID string `json:"id"`
	// Generation is a metadata.generation at which the template had it.
	Generation int64 `json:"generation"`
}

// A Pin keeps a reference on one revision of its template, whatever the template says now.
type Pin struct {
	Revision `json:",inline"`
	// Since is when the cluster got its turn, by the bridge's clock.
	// +optional
	Since metav1.Time `json:"since,omitzero"`
	// Previous is the revision that the edge had until then.
	// +optional
	Previous Revision `json:"previous,omitzero"`
	// Suspended is true if the cluster went offline before it confirmed the revision. Nothing is sent then.
	// +optional
	Suspended bool `json:"suspended,omitempty"`
}

// Equal reports whether two pins say the same. Either may be nil.
func (p *Pin) Equal(other *Pin) bool {
	if p == nil || other == nil {
		return p == other
	}
	return p.Revision == other.Revision && p.Since.Equal(&other.Since) && p.Previous == other.Previous && p.Suspended == other.Suspended
}
