// Package v1alpha1 is the ReferenceWork API, and the names that the bridge puts on hub objects.
//
// +kubebuilder:object:generate=true
// +groupName=work.open-cluster-management.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"
)

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.21.0 object crd paths=. output:crd:dir=../../../deploy/crds

// GroupVersion is where ReferenceWork is served.
var GroupVersion = schema.GroupVersion{Group: workv1.GroupName, Version: "v1alpha1"}

// AddToScheme registers ReferenceWork.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &ReferenceWork{}, &ReferenceWorkList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// ReferenceWork runs a shared template on the cluster whose namespace it is in.
// To the edge it is an ordinary ManifestWork of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=refwork
// +kubebuilder:printcolumn:name="Template",type=string,JSONPath=`.spec.workReference.name`
// +kubebuilder:printcolumn:name="Revision",type=integer,JSONPath=`.status.templateGeneration`
// +kubebuilder:printcolumn:name="Applied",type=string,JSONPath=`.status.conditions[?(@.type=="Applied")].status`
// +kubebuilder:printcolumn:name="Available",type=string,JSONPath=`.status.conditions[?(@.type=="Available")].status`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Refused",type=string,JSONPath=`.status.conditions[?(@.type=="Delivered")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ReferenceWork struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ReferenceWorkSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status ReferenceWorkStatus `json:"status,omitzero"`
}

// ReferenceWorkSpec points at a template.
type ReferenceWorkSpec struct {
	// WorkReference names the ManifestWorkReplicaSet whose manifestWorkTemplate is this work's spec.
	WorkReference WorkReference `json:"workReference"`
}

// WorkReference is the namespace and name of a template.
type WorkReference struct {
	// Namespace must be one of the bridge's template namespaces.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

func (r WorkReference) String() string { return r.Namespace + "/" + r.Name }

// ReferenceWorkStatus has the fields of a ManifestWork's status, and says which template they describe.
type ReferenceWorkStatus struct {
	// ObservedGeneration is the reference's generation that the bridge has seen, or -1.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are the edge's, plus Delivered=False while the bridge cannot send the work,
	// and Reconciling or Stalled until it has succeeded.
	// Their observedGeneration counts versions on the wire; see templateGeneration.
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// ResourceStatus is the state of each manifest, as in a ManifestWork.
	// It has no schema here, which halves the hub's cost of a write. The bridge checks its shape.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	ResourceStatus workv1.ManifestResourceStatus `json:"resourceStatus,omitzero"`

	// TemplateGeneration is the metadata.generation of the template that the Applied condition describes.
	// +optional
	TemplateGeneration int64 `json:"templateGeneration,omitempty"`

	// Binding is the bridge's record of the template in use.
	// +optional
	Binding *Binding `json:"binding,omitempty"`
}

// Binding makes the version on the wire rise with every change of content. It
// is stored before what it describes is sent. Edits of a template that is not staged leave it alone.
type Binding struct {
	WorkReference `json:",inline"`
	// UID tells the template from another that had its name.
	UID types.UID `json:"uid"`
	// Offset plus the generation of the revision in use is the version on the wire.
	Offset int64 `json:"offset"`
	// Floor is the first version of this binding. Lower ones had another offset.
	Floor int64 `json:"floor"`
	// Pin is the revision that a staged rollout has given the cluster.
	// +optional
	Pin *Pin `json:"pin,omitempty"`
	// Variant is a digest of what this cluster gets differently, such as its values.
	// +optional
	Variant string `json:"variant,omitempty"`
}

// ReferenceWorkList is a list of ReferenceWorks.
//
// +kubebuilder:object:root=true
type ReferenceWorkList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ReferenceWork `json:"items"`
}
