package work

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A Part is the piece of a work that one write changes.
type Part int

// The parts.
const (
	Finalizers Part = iota + 1
	OwnStatus       // our conditions and the binding; the edge's status stays
	EdgeStatus      // the whole status
)

// A Update is the next write to a work on the hub.
type Update struct {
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
	Refused  HubRefusals       // what the hub has said to the last attempts at storing these facts
}

// NextUpdate returns the next write that the hub needs and has not just refused, or nil.
// An error means that part of the report is malformed. The update then stores the rest.
func (o *Offer) NextUpdate(edge EdgeFacts, now metav1.Time) (update *Update, malformed error) {
	if o.Terminating() && !o.Finalized() {
		return nil, nil
	}
	want := *o.Work
	refusal := objects.Stamped(cmp.Or(o.Refusal, edge.Obstacle), o.Status.Refusal, o.Generation, now)
	switch release, claim := o.Terminating() && edge.Gone, !o.Finalized() && o.Refusal == nil; {
	case (release || claim) && edge.Refused.Finalizer != "":
		refusal = o.finalizerRefusal(edge.Refused.Finalizer, now)
	case release:
		want.Finalizers = objects.Without(o.Finalizers, v1alpha1.WorkFinalizer)
		return &Update{Part: Finalizers, Want: &want}, nil
	case claim:
		want.Finalizers = objects.With(o.Finalizers, v1alpha1.WorkFinalizer)
		return &Update{Part: Finalizers, Want: &want}, nil
	}

	var status *workv1.ManifestWorkStatus
	if edge.Report != nil && o.Describes(edge.Report) {
		want.Status, status, malformed = o.storable(edge.Report, edge.Refused, now)
	}
	want.Binding, want.Status.Refusal = o.Binding, refusal
	switch {
	case status != nil && want.Status.storedHash != o.Status.storedHash:
		update = &Update{Part: EdgeStatus, Want: &want, Manifests: status.ResourceStatus}
	case want.Binding != o.Work.Binding || refusal != o.Status.Refusal || want.Status.Shortfall != o.Status.Shortfall:
		update = &Update{Part: OwnStatus, Want: &want}
	}
	return update, malformed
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
