package work

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// envelopeBytes bounds an event's size without its payload, labels and annotations.
const envelopeBytes = 1200

// An Offer is a work as its edge should hold it.
type Offer struct {
	*Work
	// Spec is the work's own, or its template's. It is nil if neither is at hand.
	Spec *Spec
	// Version is the spec's generation on the wire. A delete goes as Version+1.
	Version int64
	// Revision changes with anything that the edge must be told. The part before its dash stands for the spec alone.
	Revision string
	// Binding is what a reference's status must hold before the spec is sent.
	Binding *v1alpha1.Binding
	// Refusal says why the spec cannot be sent.
	Refusal *metav1.Condition
	// Source is the revision of its template that a reference stands for. It is zero if there is none.
	Source v1alpha1.Revision

	values     values // nil if nothing is substituted
	variant    string // a digest of how the content differs from Source's
	unresolved bool   // its rollout has yet to say what it stands for
	clusterUID types.UID
}

// A Destination is what offers to one cluster depend on.
type Destination struct {
	ClusterUID         types.UID
	MaxPacketSize      int
	TemplateNamespaces []string
	Template           func(namespace, name string) *Template
	// Placed reports whether OCM's own controller has put a copy of the template in this cluster.
	Placed func(*Template) bool
	// These are asked only for templates that are staged, or that substitute values.
	Turn     func(template *Template, ref *Work) Turn
	Revision func(namespace, name string) *Revision
	Cluster  func() *metav1.ObjectMeta
}

// Offers returns the offers for the ManifestWork and the ReferenceWork of one
// name, either of which may be nil. An edge holds one work for each name, so if
// both exist the one that was delivered stays, and the other is refused.
func (d Destination) Offers(work, ref *Work) (owner, refused *Offer) {
	if work == nil || ref == nil {
		return d.offer(cmp.Or(work, ref)), nil
	}
	kind := "ManifestWork"
	if cmp.Or(cmp.Compare(claim(ref), claim(work)), work.CreationTimestamp.Compare(ref.CreationTimestamp.Time)) > 0 {
		work, ref, kind = ref, work, "ReferenceWork"
	}
	owner, refused = d.offer(work), d.offer(ref)
	refused.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonNameConflict,
		"A %s of this name already goes to this cluster. Rename or delete one of the two.", kind)
	return owner, refused
}

// claim ranks the evidence that the edge holds a work.
func claim(work *Work) int {
	if work.Terminating() && !work.Finalized() {
		return -1
	}
	rank := 0
	if work.Finalized() {
		rank++
	}
	if len(work.Status.Conditions) > 0 {
		rank += 2
	}
	return rank
}

func (d Destination) offer(work *Work) *Offer {
	if work == nil {
		return nil
	}
	offer := &Offer{Work: work, Spec: work.Spec, Version: work.Generation, clusterUID: d.ClusterUID}
	if work.Template != nil {
		d.resolve(offer)
	} else if work.Terminating() {
		offer.Version = max(work.Generation-1, 1) // deletion raised the generation, and left the spec as it was
	}
	if offer.Spec != nil {
		offer.Refusal = cmp.Or(offer.Refusal, offer.Spec.Refusal, d.checkLimits(offer))
		rest := sha256.Sum256(fmt.Appendf(nil, "%d %s %s", offer.Version, d.ClusterUID, work.metadataDigest))
		offer.Revision = fmt.Sprintf("%x%s-%x", offer.Spec.digest[:6], offer.variant, rest[:6])
	}
	return offer
}

func (d Destination) checkLimits(offer *Offer) *metav1.Condition {
	switch size := offer.Bytes(); {
	case len(offer.Name) > wire.MaxWorkName:
		return v1alpha1.NotDelivered(v1alpha1.ReasonNameTooLong,
			"The name has %d characters, and the work agent's limit is %d.", len(offer.Name), wire.MaxWorkName)
	case size > d.MaxPacketSize:
		return v1alpha1.NotDelivered(v1alpha1.ReasonTooLarge,
			"The event takes up to %d bytes, and the broker's packet limit is %d. Split the work or raise the limit.", size, d.MaxPacketSize)
	case offer.Version >= math.MaxInt32:
		return v1alpha1.NotDelivered(v1alpha1.ReasonVersionTooHigh,
			"The version is %d, and the work agent's limit is %d. Create the work under a new name.", offer.Version, math.MaxInt32-1)
	}
	return nil
}

// Bytes bounds the size of the spec's event.
func (o *Offer) Bytes() int {
	if o.Spec == nil {
		return 0
	}
	size := len(o.Spec.Payload)
	if o.finished() {
		payload, _ := o.payload() // an error comes up again when the spec is sent
		size = len(payload)
	} else if o.values != nil {
		size += o.Spec.form().growth(o.values)
	}
	return envelopeBytes + o.metadataBytes + size
}

// Sendable reports whether the spec may go out. The finalizer and the binding
// come first, so that nothing reaches an edge that a restart could lose track of.
func (o *Offer) Sendable() bool {
	return o.Spec != nil && o.Refusal == nil && (o.Finalized() || o.Terminating()) && o.Binding == o.Work.Binding
}

// Loading reports whether the work's spec will be known in a moment.
func (o *Offer) Loading() bool { return o.Spec == nil && o.Template == nil || o.unresolved }

// Shown reports whether the hub's status says that the edge has had this version.
func (o *Offer) Shown() bool { return o.Status.Shows(o.Version) }

// Orphans reports whether the edge must have applied this spec before it is told to delete.
func (o *Offer) Orphans() bool { return o.Loading() || o.Spec != nil && o.Spec.Orphans }

// Applied reports whether the hub's status says that the edge has applied this version, or is past that.
func (o *Offer) Applied() bool {
	return trueAt(o.Status.Conditions, workv1.WorkApplied) == o.Version ||
		o.Terminating() && meta.IsStatusConditionTrue(o.Status.Conditions, workv1.WorkDeleting)
}

// OtherSpec reports whether an echoed revision is that of another spec. After a restore, one version can have had two.
func (o *Offer) OtherSpec(revision string) bool {
	spec, _, echoed := strings.Cut(revision, "-")
	return echoed && o.Revision != "" && !strings.HasPrefix(o.Revision, spec+"-")
}

// Describes reports whether an edge's report is a status of this very work and version.
func (o *Offer) Describes(report *Report) bool {
	if o.Terminating() && o.Applied() && report.Applied != o.Version && !report.Deleting {
		return false // the delete may be out, and the stored status is what keeps a restarted bridge from following it with a spec
	}
	current := report.Version == o.Version || o.Terminating() && report.Version == o.Version+1
	return current && report.UID == o.UID && (report.Deleting || !o.OtherSpec(report.Revision)) &&
		!report.Foreign && !report.Deleted && !report.Empty
}
