package live

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A Ref says where an object is.
type Ref struct {
	Kind      Kind
	Namespace string // empty if the kind has none
	Name      string
}

// At returns the place of a manifest, whose namespace may be missing, or given for a kind that has none.
func (k Kind) At(namespace, name string) Ref {
	if !k.Namespaced {
		return Ref{Kind: k, Name: name}
	}
	return Ref{k, cmp.Or(namespace, metav1.NamespaceDefault), name}
}

// ID names the object in every version.
func (r Ref) ID() workv1.ResourceIdentifier {
	return workv1.ResourceIdentifier{Group: r.Kind.Group, Resource: r.Kind.Resource.Resource, Namespace: r.Namespace, Name: r.Name}
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind.Kind + " " + r.Name
	}
	return r.Kind.Kind + " " + r.Namespace + "/" + r.Name
}

// An Object is one state of an object. It is kept as JSON, which takes a fraction of the memory of a map.
type Object struct {
	identity
	kind Kind
	json []byte // nil in the cache for an object that nobody follows
}

type identity struct {
	Namespace       string    `json:"namespace"`
	Name            string    `json:"name"`
	UID             types.UID `json:"uid"`
	ResourceVersion string    `json:"resourceVersion"`
}

func (i *identity) GetNamespace() string       { return i.Namespace }
func (i *identity) GetName() string            { return i.Name }
func (i *identity) GetUID() types.UID          { return i.UID }
func (i *identity) GetResourceVersion() string { return i.ResourceVersion }

type withMetadata[T any] struct {
	Metadata T `json:"metadata"`
}

// Meta decodes the object's metadata.
func (o *Object) Meta() *metav1.ObjectMeta {
	decoded, _ := kube.JSON[withMetadata[metav1.ObjectMeta]](o.json) // the API server has checked it
	return &decoded.Metadata
}

// Content decodes the whole object. That of a nil Object is nil.
func (o *Object) Content() *unstructured.Unstructured {
	if o == nil {
		return nil
	}
	content := &unstructured.Unstructured{}
	_ = kubejson.Unmarshal(o.json, &content.Object) // it has been parsed before
	// The items of a list do not say what they are.
	content.SetGroupVersionKind(o.kind.GroupVersion().WithKind(o.kind.Kind))
	return content
}
