package work

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A Work is what the bridge keeps of a ManifestWork or a ReferenceWork.
type Work struct {
	// ObjectMeta has only the labels and annotations that are safe to send.
	metav1.ObjectMeta
	metadataDigest string
	metadataBytes  int
	completedAt    string // the value of CompletedAtAnnotation

	// Spec is nil for a reference, and while the cluster is not served.
	Spec *Spec
	// Template is nil for a ManifestWork.
	Template *v1alpha1.WorkReference
	Binding  *v1alpha1.Binding
	// ObservedGeneration is that of a reference's status. It is 0 if that has none.
	ObservedGeneration int64

	Status Summary
	// DeleteSent is true once the delete of a terminating work may have reached its edge.
	DeleteSent bool
}

// A Summary is all that decisions need of a stored status. The per-manifest
// part is most of a status' size, and its hash is enough.
type Summary struct {
	Conditions []metav1.Condition // the edge's
	Refusal    *metav1.Condition  // ours: Delivered=False
	Shortfall  *metav1.Condition  // ours: StatusStored=False
	// Hash is that of the edge's status as the edge has it. It is empty if the edge should send it again.
	Hash       string
	storedHash string // of what the hub has of it
	Finished   []Finished
}

// Finalized reports whether the work carries our finalizer.
func (w *Work) Finalized() bool { return slices.Contains(w.Finalizers, v1alpha1.WorkFinalizer) }

// Terminating reports whether the user has deleted the work.
func (w *Work) Terminating() bool { return w.DeletionTimestamp != nil }

// A Decoder reads works from the hub's JSON.
type Decoder struct {
	Specs *Specs
	// Served says for which namespaces specs are kept.
	Served func(cluster string) bool
	// Cached spares decoding the echo of our own write a second time.
	Cached func(namespace, name string) *Work
}

// objectJSON is a hub object with its large parts unparsed.
type objectJSON struct {
	Metadata struct {
		metav1.ObjectMeta
		ManagedFields skipped `json:"managedFields"`
	} `json:"metadata"`
	Spec   jsontext.Value `json:"spec"`
	Status jsontext.Value `json:"status"`
}

type skipped struct{}

func (*skipped) UnmarshalJSONFrom(decoder *jsontext.Decoder) error { return decoder.SkipValue() }

// ManifestWork decodes a ManifestWork.
func (d Decoder) ManifestWork(data []byte) (*Work, error) {
	object, work, err := d.start(data)
	if err != nil || work.Spec != nil || !d.Served(work.Namespace) {
		return work, err
	}
	withSpec := *work
	withSpec.Spec = d.Specs.Of(object.Spec)
	return &withSpec, nil
}

// ReferenceWork decodes a ReferenceWork.
func (d Decoder) ReferenceWork(data []byte) (*Work, error) {
	object, work, err := d.start(data)
	if err != nil || work.Template != nil {
		return work, err
	}
	var spec v1alpha1.ReferenceWorkSpec
	err = json.Unmarshal(object.Spec, &spec)
	work.Template = &spec.WorkReference
	return work, err
}

func (d Decoder) start(data []byte) (*objectJSON, *Work, error) {
	var object objectJSON
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, nil, err
	}
	metadata := object.Metadata.ObjectMeta
	if cached := d.Cached(metadata.Namespace, metadata.Name); cached != nil &&
		cached.UID == metadata.UID && cached.ResourceVersion == metadata.ResourceVersion {
		return &object, cached, nil
	}
	var status v1alpha1.ReferenceWorkStatus
	if json.Unmarshal(object.Status, &status) != nil {
		status = v1alpha1.ReferenceWorkStatus{} // absent or unreadable: the edge's next report replaces it
	}
	work := New(metadata)
	work.Binding, work.ObservedGeneration = status.Binding, status.ObservedGeneration
	work.Status = Summarize(workv1.ManifestWorkStatus{Conditions: status.Conditions, ResourceStatus: status.ResourceStatus})
	return &object, work, nil
}

// New returns a work with no spec and no status.
func New(metadata metav1.ObjectMeta) *Work {
	work := &Work{ObjectMeta: metadata}
	work.ManagedFields, work.OwnerReferences = nil, nil
	work.DeleteSent = work.Terminating() && work.Annotations[v1alpha1.DeleteSentAnnotation] == string(work.UID)
	work.completedAt = work.Annotations[v1alpha1.CompletedAtAnnotation]
	work.trimMetadata()
	return work
}

// Summarize reduces a status. It leaves our own conditions out of the hash, as the edge never sees them.
func Summarize(status workv1.ManifestWorkStatus) Summary {
	refusal := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionDelivered)
	shortfall := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionStatusStored)
	status.Conditions = edgeConditions(status.Conditions)
	var hash string
	if len(status.Conditions) > 0 {
		hash, _ = wire.StatusHash(status) // an empty hash only makes the edge send the status again
	}
	summary := summarize(status, hash)
	if summary.Refusal, summary.Shortfall = refusal, shortfall; shortfall != nil {
		summary.Hash = edgeHash(shortfall)
	}
	return summary
}

func summarize(status workv1.ManifestWorkStatus, hash string) Summary {
	return Summary{Conditions: status.Conditions, Hash: hash, storedHash: hash, Finished: finishedManifests(status)}
}

// edgeConditions returns a copy of conditions without those that are ours alone.
func edgeConditions(conditions []metav1.Condition) []metav1.Condition {
	return slices.DeleteFunc(slices.Clone(conditions), func(c metav1.Condition) bool {
		return c.Type == v1alpha1.ConditionDelivered || c.Type == v1alpha1.ConditionStatusStored || isStanding(c)
	})
}

// AllConditions returns the edge's conditions and ours.
func (s Summary) AllConditions() []metav1.Condition {
	all := slices.Clip(s.Conditions)
	for _, ours := range [...]*metav1.Condition{s.Refusal, s.Shortfall} {
		if ours != nil {
			all = append(all, *ours)
		}
	}
	return all
}

// Shows reports whether the edge wrote the status while it held version.
func (s Summary) Shows(version int64) bool {
	return slices.ContainsFunc(s.Conditions, func(c metav1.Condition) bool { return c.ObservedGeneration == version })
}

// trueAt returns the version at which a condition is True, or 0.
func trueAt(conditions []metav1.Condition, conditionType string) int64 {
	if condition := meta.FindStatusCondition(conditions, conditionType); condition != nil && condition.Status == metav1.ConditionTrue {
		return condition.ObservedGeneration
	}
	return 0
}
