// Package reference turns ReferenceWorks into ManifestWorks. The bridge and the
// View share Resolve, so they agree on a reference's template and version.
package reference

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// lostEdits is how far the version jumps when the previous template is gone. It
// stands for edits that reached the edge and whose status never reached the hub.
const lostEdits = 10_000

// A Template is a cached ManifestWorkReplicaSet in any form; nil means that there is none.
type Template interface {
	comparable
	metav1.Object
}

// A Resolution says what a reference stands for now.
type Resolution[T Template] struct {
	// Template supplies the spec. If it is nil, Refusal says why.
	Template T
	Refusal  *metav1.Condition
	// Version is the work's generation on the wire. It rises with every change of content.
	Version int64
	// Binding must be in the reference's status before Version is sent. It is
	// the reference's own pointer if it already is.
	Binding *v1alpha1.Binding
}

// Resolve finds the template of ref, but only in namespaces.
func Resolve[T Template](ref *v1alpha1.ReferenceWork, namespaces []string, lookup func(namespace, name string) T) Resolution[T] {
	var none T
	target, binding := ref.Spec.WorkReference, ref.Status.Binding
	resolution := Resolution[T]{Binding: binding, Version: LastVersion(ref)}
	if !slices.Contains(namespaces, target.Namespace) {
		resolution.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonTemplateNotAllowed,
			"Namespace %s is not a template namespace. The bridge takes templates from %v.", target.Namespace, namespaces)
		return resolution
	}
	template := lookup(target.Namespace, target.Name)
	if template == none {
		resolution.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonTemplateNotFound,
			"ManifestWorkReplicaSet %s does not exist. The edge keeps what it has.", target)
		return resolution
	}

	if binding == nil || binding.UID != template.GetUID() {
		floor := max(template.GetGeneration(), resolution.Version+1)
		if binding != nil {
			floor = resolution.Version + lostEdits
			if previous := lookup(binding.Namespace, binding.Name); previous != none && previous.GetUID() == binding.UID {
				floor = max(resolution.Version, binding.Offset+previous.GetGeneration()) + 1
			}
		}
		// kubectl wait ignores a condition whose observedGeneration is below the object's generation.
		floor = max(floor, ref.Generation)
		binding = &v1alpha1.Binding{WorkReference: target, UID: template.GetUID(), Floor: floor, Offset: floor - template.GetGeneration()}
	}
	return Resolution[T]{Template: template, Binding: binding, Version: binding.Offset + template.GetGeneration()}
}

// LastVersion returns the highest version that the status of ref knows of.
func LastVersion(ref *v1alpha1.ReferenceWork) int64 {
	var version int64
	if ref.Status.Binding != nil {
		version = ref.Status.Binding.Floor
	}
	for _, condition := range ref.Status.Conditions {
		if !slices.Contains([]string{v1alpha1.ConditionDelivered, v1alpha1.ConditionStatusStored, v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled}, condition.Type) {
			version = max(version, condition.ObservedGeneration)
		}
	}
	return version
}

// TemplateGeneration returns the generation of the bound template that the
// Applied condition describes, or 0 if it describes none.
func TemplateGeneration(binding *v1alpha1.Binding, conditions []metav1.Condition) int64 {
	applied := meta.FindStatusCondition(conditions, workv1.WorkApplied)
	if binding == nil || applied == nil || applied.ObservedGeneration < binding.Floor {
		return 0
	}
	return applied.ObservedGeneration - binding.Offset
}
