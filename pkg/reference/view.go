package reference

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

var resource = v1alpha1.GroupVersion.WithResource("referenceworks").GroupResource()

// A View presents ReferenceWorks as ManifestWorks. A work's spec is its
// template's, and its generation is its version on the wire.
//
// A template that is missing or empty never shows as an empty spec or as a
// delete: the work keeps the last spec that this view gave it, and says
// Delivered=False. A reference that has never had a spec is left out until it has one.
type View struct {
	client    rest.Interface
	codec     runtime.ParameterCodec
	templates *templates
	last      lastSpecs
}

// NewView returns once it has cached the templates of templateNamespaces. It follows them until ctx ends.
func NewView(ctx context.Context, config *rest.Config, templateNamespaces ...string) (*View, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(v1alpha1.AddToScheme(scheme), workv1alpha1.Install(scheme)); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion, config.ContentType = "/apis", &v1alpha1.GroupVersion, runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	templates, err := followTemplates(ctx, client, templateNamespaces)
	if err != nil {
		return nil, err
	}
	return &View{client: client, codec: runtime.NewParameterCodec(scheme), templates: templates}, nil
}

func (v *View) references(namespace string) *gentype.ClientWithList[*v1alpha1.ReferenceWork, *v1alpha1.ReferenceWorkList] {
	return gentype.NewClientWithList(resource.Resource, v.client, v.codec, namespace,
		func() *v1alpha1.ReferenceWork { return &v1alpha1.ReferenceWork{} },
		func() *v1alpha1.ReferenceWorkList { return &v1alpha1.ReferenceWorkList{} })
}

// Get returns one work. For a reference that has never had a spec it returns a
// ServiceUnavailable error with the cause, since NotFound would read as a delete.
func (v *View) Get(ctx context.Context, namespace, name string, options metav1.GetOptions) (*workv1.ManifestWork, error) {
	ref, err := v.read(ctx, types.NamespacedName{Namespace: namespace, Name: name}, options)
	if err == nil {
		err = v.awaitPolicies(ctx, *ref)
	}
	if err != nil {
		return nil, err
	}
	return v.convert(ref)
}

// awaitPolicies keeps a deletion from overtaking an edit of its template, which may have set an orphan policy.
func (v *View) awaitPolicies(ctx context.Context, refs ...v1alpha1.ReferenceWork) error {
	targets := map[v1alpha1.WorkReference]bool{}
	for _, ref := range refs {
		if target := ref.Spec.WorkReference; ref.DeletionTimestamp != nil && !targets[target] {
			targets[target] = true
			if err := v.templates.catchUp(ctx, target); err != nil {
				return err
			}
		}
	}
	return nil
}

// List returns the works of a namespace, or of all if it is empty.
func (v *View) List(ctx context.Context, namespace string, options metav1.ListOptions) (*workv1.ManifestWorkList, error) {
	refs, err := v.references(namespace).List(ctx, options)
	if err == nil {
		err = v.awaitPolicies(ctx, refs.Items...)
	}
	if err != nil {
		return nil, err
	}
	v.templates.served(refs.ResourceVersion)
	list := &workv1.ManifestWorkList{ListMeta: refs.ListMeta}
	for i := range refs.Items {
		if work, err := v.convert(&refs.Items[i]); err == nil {
			list.Items = append(list.Items, *work)
		}
	}
	v.forgetUnlisted(ctx, namespace, options, refs)
	return list, nil
}

// Update writes the work's finalizers. Any other change is refused, as it belongs on the reference or its template.
func (v *View) Update(ctx context.Context, work *workv1.ManifestWork, options metav1.UpdateOptions) (*workv1.ManifestWork, error) {
	ref, current, err := v.unchanged(ctx, work)
	if err != nil {
		return nil, err
	}
	if same := equality.Semantic.DeepEqual; !same(work.Spec, current.Spec) || !same(work.Labels, current.Labels) || !same(work.Annotations, current.Annotations) {
		return nil, apierrors.NewBadRequest("only finalizers can be updated through the view: edit the ReferenceWork or its template")
	}
	if slices.Equal(work.Finalizers, ref.Finalizers) {
		return current, nil
	}
	ref.Finalizers = work.Finalizers
	if ref, err = v.references(ref.Namespace).Update(ctx, ref, options); err != nil {
		return nil, err
	}
	if ref.DeletionTimestamp != nil && len(ref.Finalizers) == 0 {
		defer v.last.forget(keyOf(ref), ref.UID) // this write has removed it
	}
	return v.convert(ref)
}

// UpdateStatus writes the work's status, and with it the template generation that the status describes.
func (v *View) UpdateStatus(ctx context.Context, work *workv1.ManifestWork, options metav1.UpdateOptions) (*workv1.ManifestWork, error) {
	ref, current, err := v.unchanged(ctx, work)
	if err != nil {
		return nil, err
	}
	if equality.Semantic.DeepEqual(work.Status, current.Status) {
		return current, nil
	}
	binding := v.templates.resolve(ref).Binding
	ref.Status = v1alpha1.ReferenceWorkStatus{
		ObservedGeneration: ref.Generation, Conditions: work.Status.Conditions, ResourceStatus: work.Status.ResourceStatus,
		Binding: binding, TemplateGeneration: TemplateGeneration(binding, work.Status.Conditions),
	}
	if ref, err = v.references(ref.Namespace).UpdateStatus(ctx, ref, options); err != nil {
		return nil, err
	}
	return v.convert(ref)
}

// unchanged returns a Conflict unless work is still what the view would return. The write that follows
// carries the same resourceVersion, so the API server closes the remaining gap.
func (v *View) unchanged(ctx context.Context, work *workv1.ManifestWork) (*v1alpha1.ReferenceWork, *workv1.ManifestWork, error) {
	ref, err := v.read(ctx, keyOf(work), metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	current, err := v.convert(ref)
	if ref.UID != work.UID || ref.ResourceVersion != work.ResourceVersion || err == nil && current.Generation != work.Generation {
		err = apierrors.NewConflict(resource, work.Name, errors.New("the reference or its template has changed: read it again"))
	}
	return ref, current, err
}

// needsBridge reports whether the template's own spec may be the wrong one for a cluster.
func needsBridge(template *replicaSet) bool {
	return template.Annotations[v1alpha1.SubstituteAnnotation] == "true" || template.Annotations[v1alpha1.PausedAnnotation] == "true" ||
		template.Annotations[v1alpha1.UndoAnnotation] != "" ||
		slices.ContainsFunc(template.Spec.PlacementRefs, func(placement workv1alpha1.LocalPlacementReference) bool {
			return cmp.Or(placement.RolloutStrategy.Type, clusterv1alpha1.All) != clusterv1alpha1.All
		})
}

func (v *View) convert(ref *v1alpha1.ReferenceWork) (*workv1.ManifestWork, error) {
	resolved := v.templates.resolve(ref)
	refusal := resolved.Refusal
	if refusal == nil && len(resolved.Template.Spec.ManifestWorkTemplate.Workload.Manifests) == 0 {
		refusal = v1alpha1.NotDelivered(v1alpha1.ReasonNoManifests, "Template %s has no manifests.", ref.Spec.WorkReference)
	} else if refusal == nil && needsBridge(resolved.Template) {
		refusal = v1alpha1.NotDelivered(v1alpha1.ReasonTemplateNotAllowed,
			"Template %s is staged or has values for each cluster, which only the bridge can deliver.", ref.Spec.WorkReference)
	}

	last, found := v.last.of(ref)
	if refusal == nil {
		last = content{&resolved.Template.Spec.ManifestWorkTemplate, resolved.Version}
		v.last.keep(ref, last)
	} else if !found {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("ReferenceWork %s has no spec: %s", keyOf(ref), refusal.Message))
	}

	ref = ref.DeepCopy()
	work := &workv1.ManifestWork{
		ObjectMeta: ref.ObjectMeta,
		Spec:       *last.spec.DeepCopy(),
		Status:     workv1.ManifestWorkStatus{Conditions: ref.Status.Conditions, ResourceStatus: ref.Status.ResourceStatus},
	}
	work.Generation, work.ManagedFields = last.version, nil
	if work.DeletionTimestamp != nil {
		work.Generation++ // as the API server does for a ManifestWork
	}
	if refusal != nil && !meta.IsStatusConditionFalse(work.Status.Conditions, v1alpha1.ConditionDelivered) {
		refusal.LastTransitionTime = ref.CreationTimestamp // fixed, so that two reads are equal
		meta.SetStatusCondition(&work.Status.Conditions, *refusal)
	}
	return work, nil
}
