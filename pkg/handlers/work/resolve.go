package work

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/reference"
)

// A Turn is what a staged rollout has for one reference.
type Turn struct {
	// Known is false until the template's rollout has a stored record.
	Known bool
	// Pin is a new one, which the reference has yet to store.
	Pin *v1alpha1.Pin
	// Base is for a reference that has no pin, and Good for one that is new. Either may be zero.
	Base, Good v1alpha1.Revision
}

// resolve gives a reference's offer its spec, its version, and the binding that the version rests on.
func (d Destination) resolve(offer *Offer) {
	ref := &v1alpha1.ReferenceWork{
		ObjectMeta: offer.ObjectMeta,
		Spec:       v1alpha1.ReferenceWorkSpec{WorkReference: *offer.Template},
		Status:     v1alpha1.ReferenceWorkStatus{Conditions: offer.Status.Conditions, Binding: offer.Work.Binding},
	}
	resolved := reference.Resolve(ref, d.TemplateNamespaces, d.Template)
	offer.Version, offer.Binding, offer.Refusal = resolved.Version, resolved.Binding, resolved.Refusal
	template := resolved.Template
	if template == nil {
		return
	}
	placed := template.Placed || d.Placed(template)

	// A deleted reference always gets the template's orphan policy. It takes the whole template only if it has nothing else.
	orphans := offer.Terminating() && template.Spec.Orphans
	content := &Revision{Spec: template.Spec, Substitutes: template.Rollout.Substitutes}
	var pin *v1alpha1.Pin
	if offer.Source = template.Rollout.Head; template.Rollout.Staged() && !placed {
		var staged *Revision
		if pin, staged = d.stagedContent(offer, template, reference.LastVersion(ref)); staged != nil {
			content = staged
		} else if orphans && !offer.unresolved {
			pin, offer.Source, offer.Refusal = &v1alpha1.Pin{Revision: template.Rollout.Head}, template.Rollout.Head, nil
		} else {
			offer.Version, offer.Binding, offer.Source = reference.LastVersion(ref), offer.Work.Binding, v1alpha1.Revision{}
			return
		}
	}
	if offer.Spec = content.Spec; orphans && content.Spec != template.Spec {
		offer.Spec = content.Spec.orphaningAs(template.Spec)
		offer.variant = fmt.Sprintf("%.6x", offer.Spec.digest)
	}
	if content.Substitutes && offer.Spec.Refusal == nil {
		refusal := offer.substitute(d.Cluster())
		if offer.Refusal = cmp.Or(offer.Refusal, refusal); offer.values != nil {
			offer.variant += offer.values.digest()
		} else if refusal != nil {
			offer.variant = offer.Binding.Variant // the edge keeps that, and its statuses still count
		}
	}
	offer.rebind(pin, template.Generation)
	if placed {
		offer.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonTemplatePlaced, placedMessage, offer.Template)
	}
}

// stagedContent sets the offer's Source, and returns its pin and content. If there is no content, the offer says why.
func (d Destination) stagedContent(offer *Offer, template *Template, lastVersion int64) (*v1alpha1.Pin, *Revision) {
	turn, bound := d.Turn(template, offer.Work), offer.Binding == offer.Work.Binding
	pin := cmp.Or(turn.Pin, offer.Binding.Pin)
	if pin == nil && !bound && turn.Good.ID != "" {
		pin = &v1alpha1.Pin{Revision: turn.Good}
	}
	switch {
	case pin != nil:
		offer.Source = pin.Revision
	case !turn.Known:
		offer.unresolved = true
		return nil, nil
	case bound && turn.Base.ID != "" && lastVersion <= offer.Binding.Offset+turn.Base.Generation: // or else the edge is past it
		offer.Source = turn.Base
	default:
		offer.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonWaitingForTurn,
			"The cluster waits for its turn, and the edge keeps what it has. See `ocm-bridge rollout status %s`.", offer.Template)
		return nil, nil
	}

	content := &Revision{Spec: template.Spec, Substitutes: template.Rollout.Substitutes}
	if name := template.RevisionName(offer.Source.ID); offer.Source.ID != template.Rollout.Head.ID {
		if content = d.Revision(template.Namespace, name); content == nil || content.Spec == nil {
			offer.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonRevisionMissing,
				"The ControllerRevision %s/%s is missing or damaged. The edge keeps what it has until its next turn.", template.Namespace, name)
			return nil, nil
		}
	}
	if pin != nil && pin.Suspended && !offer.Terminating() {
		offer.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonWaitingForTurn,
			"The cluster went offline during its turn, and waits for another. See `ocm-bridge rollout status %s`.", offer.Template)
	}
	return pin, content
}

// rebind makes the version rise if the content has changed in a way that the template's generation does not show.
func (o *Offer) rebind(pin *v1alpha1.Pin, generation int64) {
	last, next := o.Binding, *o.Binding
	next.Pin, next.Variant = pin, o.variant
	highest, sameRevision := last.Offset+generation, pin == nil // that may have been sent
	if last != o.Work.Binding {
		highest, sameRevision = last.Floor-1, false
	} else if last.Pin != nil {
		highest, sameRevision = last.Offset+last.Pin.Generation, pin != nil && pin.Revision == last.Pin.Revision
	}
	if (!sameRevision || next.Variant != last.Variant) && next.Offset+o.Source.Generation <= highest {
		next.Offset, next.Floor = highest+1-o.Source.Generation, highest+1
		if sameRevision && pin != nil && o.Status.Shows(highest) { // only the values are new, so there is nothing to go back from
			next.Pin = &v1alpha1.Pin{Revision: pin.Revision, Previous: pin.Revision}
		}
	}
	if next.Offset != last.Offset || next.Variant != last.Variant || !next.Pin.Equal(last.Pin) {
		o.Binding = &next
	}
	o.Version = o.Binding.Offset + o.Source.Generation
}

// versionIn returns the version at which a reference stands for the template's own content. It is 0 if it stands for another.
func (t *Template) versionIn(ref *Work) int64 {
	switch binding := ref.Binding; {
	case binding == nil || binding.UID != t.UID:
	case binding.Pin != nil && binding.Pin.ID == t.Rollout.Head.ID:
		return binding.Offset + binding.Pin.Generation
	case binding.Pin == nil && !t.Rollout.Staged():
		return binding.Offset + t.Generation
	case binding.Pin == nil:
		for _, record := range t.Rollouts {
			if record.Base.ID == t.Rollout.Head.ID {
				return binding.Offset + record.Base.Generation
			}
		}
	}
	return 0
}

// Preview returns the offer that a cluster would get if it had its turn now.
func (t *Template) Preview(cluster *metav1.ObjectMeta) *Offer {
	offer := &Offer{Spec: t.Spec, Refusal: t.Spec.Refusal}
	if t.Rollout.Substitutes && offer.Refusal == nil {
		offer.Refusal = offer.substitute(cluster)
	}
	return offer
}
