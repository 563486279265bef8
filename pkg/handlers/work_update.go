package handlers

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A Part is the piece of a work that one write changes.
type Part int

// The parts.
const (
	Finalizers Part = iota + 1
	OwnStatus       // our condition and the binding; the edge's status stays
	EdgeStatus      // the whole status
)

// A WorkUpdate is the next write to a work on the hub.
type WorkUpdate struct {
	Part Part
	// Want is the work after the write.
	Want *Work
	// Manifests goes with EdgeStatus. Want has only its hash.
	Manifests workv1.ManifestResourceStatus
}

// EdgeFacts is what is known of a work from its edge.
type EdgeFacts struct {
	Report   *Report           // the newest status that is not stored yet
	Gone     bool              // the edge has confirmed that it does not hold the work
	Obstacle *metav1.Condition // something else has the work's name there
}

// NextUpdate returns the next write that the hub needs, or nil. An error means that the report is malformed.
func (o *Offer) NextUpdate(edge EdgeFacts, now metav1.Time) (*WorkUpdate, error) {
	want := *o.Work
	switch {
	case o.Terminating() && !o.Finalized():
		return nil, nil
	case o.Terminating() && edge.Gone:
		want.Finalizers = Without(o.Finalizers, v1alpha1.WorkFinalizer)
		return &WorkUpdate{Part: Finalizers, Want: &want}, nil
	case !o.Finalized() && o.Refusal == nil:
		want.Finalizers = With(o.Finalizers, v1alpha1.WorkFinalizer)
		return &WorkUpdate{Part: Finalizers, Want: &want}, nil
	}

	want.Binding = o.Binding
	want.Status.Refusal = Stamped(cmp.Or(o.Refusal, edge.Obstacle), o.Status.Refusal, o.Generation, now)
	if edge.Report != nil && o.Describes(edge.Report) {
		status, err := edge.Report.status()
		if err != nil {
			return nil, err
		}
		o.keepComplete(&status)
		if summary := Summarize(status); summary.Hash != "" && summary.Hash != o.Status.Hash {
			summary.Refusal = want.Status.Refusal
			want.Status = summary
			return &WorkUpdate{Part: EdgeStatus, Want: &want, Manifests: status.ResourceStatus}, nil
		}
	}
	if want.Binding != o.Work.Binding || want.Status.Refusal != o.Status.Refusal {
		return &WorkUpdate{Part: OwnStatus, Want: &want}, nil
	}
	return nil, nil
}

// AllConditions returns the edge's conditions and ours.
func (s Summary) AllConditions() []metav1.Condition {
	if s.Refusal == nil {
		return s.Conditions
	}
	return append(slices.Clip(s.Conditions), *s.Refusal)
}

// Stamped returns the condition to store: stored itself if it already says what want does.
func Stamped(want, stored *metav1.Condition, generation int64, now metav1.Time) *metav1.Condition {
	if want == nil {
		return nil
	}
	stamped := *want
	stamped.ObservedGeneration, stamped.LastTransitionTime = generation, now
	if stored != nil {
		if stamped.LastTransitionTime = stored.LastTransitionTime; stamped == *stored {
			return stored
		}
	}
	return &stamped
}

// With returns a copy of finalizers that ends in name.
func With(finalizers []string, name string) []string {
	return append(Without(finalizers, name), name)
}

// Without returns a copy of finalizers that lacks name.
func Without(finalizers []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(finalizers), func(finalizer string) bool { return finalizer == name })
}
