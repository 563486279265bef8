// Package work decides what happens to a ManifestWork or a ReferenceWork on the hub.
//
// HandleStatus is the handler. The rest is its input: a Work is a hub object as the bridge
// caches it, an Offer is that work as its edge should hold it, and a Report is an edge's event.
package work

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/objects"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// HandleStatus returns the next write to the hub for a status event from a work's edge, or nil. It also runs with no
// event, after any other change to the work, and again after each write. An error means that part of the event
// is malformed. The update then stores the rest.
func HandleStatus(offer *Offer, edge EdgeFacts, now metav1.Time) (update *Update, malformed error) {
	want := *offer.Work
	refusal := objects.Stamped(cmp.Or(offer.Refusal, edge.Obstacle), offer.Status.Refusal, offer.Generation, now)

	// The finalizer goes on before the work is first sent, and comes off only on the edge's word.
	var part Part
	switch {
	case offer.Terminating() && !offer.Finalized():
		return nil, nil
	case offer.Terminating() && edge.Gone:
		part, want.Finalizers = Finalizers, objects.Without(offer.Finalizers, v1alpha1.WorkFinalizer)
	case offer.Terminating() && edge.DeleteDue && !offer.DeleteSent:
		part, want.DeleteSent = DeleteRecord, true
	case !offer.Finalized() && offer.Refusal == nil:
		part, want.Finalizers = Finalizers, objects.With(offer.Finalizers, v1alpha1.WorkFinalizer)
	}
	if part != "" && edge.Refused.Metadata == "" {
		return &Update{Part: part, Want: &want}, nil
	} else if part != "" {
		want, refusal = *offer.Work, offer.metadataRefusal(part, edge.Refused.Metadata, now)
	}

	// A status counts only if it is about this very work, at the generation that the hub has now.
	var status *workv1.ManifestWorkStatus
	if edge.Report != nil && offer.Describes(edge.Report) {
		want.Status, status, malformed = offer.storable(edge.Report, edge.Refused, now)
	}

	// The hub is written only if that changes something.
	want.Binding, want.Status.Refusal = offer.Binding, refusal
	switch {
	case status != nil && want.Status.storedHash != offer.Status.storedHash:
		update = &Update{Part: EdgeStatus, Want: &want, Manifests: status.ResourceStatus}
	case want.Binding != offer.Work.Binding || refusal != offer.Status.Refusal || want.Status.Shortfall != offer.Status.Shortfall,
		offer.ObservedGeneration != 0 && offer.ObservedGeneration != offer.Generation && !offer.Terminating():
		update = &Update{Part: OwnStatus, Want: &want}
	default:
		return nil, malformed
	}
	if offer.Template != nil {
		want.ObservedGeneration, update.Standing = offer.Generation, offer.standing(want.Status, now)
	}
	return update, malformed
}

// EdgeFacts is what is known of a work from its edge.
type EdgeFacts struct {
	Report    *Report           // the newest status that is not stored yet
	DeleteDue bool              // the edge is ready for the work's delete
	Gone      bool              // the edge has confirmed that it does not hold the work
	Obstacle  *metav1.Condition // something else has the work's name there
	Refused   HubRefusals       // what the hub has said to the last attempts at storing these facts
}

// An Update is the next write to a work on the hub.
type Update struct {
	Part Part
	// Want is the work after the write.
	Want *Work
	// Manifests goes with EdgeStatus. Want has only its hash.
	Manifests workv1.ManifestResourceStatus
	// Standing, if set, goes with either status of a reference. It follows from the rest, so Want does not keep it.
	Standing *metav1.Condition
}

// A Part is the piece of a work that one write changes.
type Part string

// The parts.
const (
	Finalizers   Part = "finalizers"
	DeleteRecord Part = "delete record" // the annotation that says that no spec may follow
	OwnStatus    Part = "own status"    // our conditions and the binding; the edge's status stays
	EdgeStatus   Part = "edge status"   // the whole status
)
