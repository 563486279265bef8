package e2e

import (
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// A custom is one object of type T on the hub, for kinds without a generated client.
type custom[T any] struct {
	f      *fleet
	client dynamic.ResourceInterface
	name   string
	uid    types.UID
}

func customAt[T any](f *fleet, resource kube.Resource, namespace, name string) *custom[T] {
	return &custom[T]{f: f, client: f.hub.dynamic.Resource(resource.GroupVersionResource).Namespace(namespace), name: name}
}

func (c *custom[T]) create(resource kube.Resource, spec map[string]any) {
	c.f.t.Helper()
	created, err := c.client.Create(c.f.ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": resource.APIVersion(), "kind": resource.Kind, "metadata": map[string]any{"name": c.name}, "spec": spec,
	}}, metav1.CreateOptions{})
	must(c.f.t, err)
	c.uid = created.GetUID()
}

func (c *custom[T]) fetch() (*T, error) {
	object, err := c.client.Get(c.f.ctx, c.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	c.uid = object.GetUID()
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed)
}

func (c *custom[T]) get() *T {
	c.f.t.Helper()
	object, err := c.fetch()
	must(c.f.t, err)
	return object
}

// patch applies a JSON merge patch.
func (c *custom[T]) patch(patch string, subresource ...string) {
	c.f.t.Helper()
	_, err := c.client.Patch(c.f.ctx, c.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	must(c.f.t, err)
}

func (c *custom[T]) delete() {
	c.f.t.Helper()
	must(c.f.t, c.client.Delete(c.f.ctx, c.name, metav1.DeleteOptions{}))
}

func (c *custom[T]) await(what string, check func(*T) error) {
	c.f.t.Helper()
	eventually(c.f.t, c.name+" "+what, func() error {
		object, err := c.fetch()
		if err != nil {
			return err
		}
		return check(object)
	})
}

func (c *custom[T]) absent() error {
	_, err := c.fetch()
	return expect(apierrors.IsNotFound(err), "%s exists, or reading it fails: %v", c.name, err)
}

func (c *custom[T]) awaitGone() {
	c.f.t.Helper()
	eventually(c.f.t, c.name+" is gone", c.absent)
}

// templateNamespace is the fleet's own, so that tests do not fan out into each other.
func (f *fleet) templateNamespace() string { return f.source + "-templates" }

func (f *fleet) startTemplateBridge(flags ...string) *daemon {
	f.t.Helper()
	return f.startBridge(append(flags, "--template-namespace", f.templateNamespace())...)
}

// A template is a ManifestWorkReplicaSet whose workload is a ConfigMap of the same name, in the namespace of one edge.
type template struct {
	*custom[workv1alpha1.ManifestWorkReplicaSet]
	namespace, workloads string
}

func (e *edge) createTemplate(name, value string) *template {
	e.f.t.Helper()
	return e.createTemplateIn(e.f.templateNamespace(), name, value)
}

func (e *edge) createTemplateIn(namespace, name, value string) *template {
	e.f.t.Helper()
	must(e.f.t, e.f.hub.EnsureNamespace(e.f.ctx, namespace))
	t := &template{customAt[workv1alpha1.ManifestWorkReplicaSet](e.f, kube.Templates, namespace, name), namespace, e.name}
	t.create(kube.Templates, map[string]any{
		"placementRefs":        []any{map[string]any{"name": "none"}},
		"manifestWorkTemplate": map[string]any{"workload": map[string]any{"manifests": t.manifests(value)}},
	})
	return t
}

func (t *template) manifests(value string) json.RawMessage {
	return fmt.Appendf(nil, "[%s]", configMap(t.workloads, t.name, value).Raw)
}

func (t *template) set(value string) {
	t.f.t.Helper()
	t.patch(fmt.Sprintf(`{"spec":{"manifestWorkTemplate":{"workload":{"manifests":%s}}}}`, t.manifests(value)))
}

func (t *template) selectClusters(selector string) {
	t.f.t.Helper()
	t.patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.ClusterSelectorAnnotation, selector))
}

// forceDelete removes a template that is in use, as an impatient operator does.
func (t *template) forceDelete() {
	t.f.t.Helper()
	t.awaitProtected()
	t.delete()
	t.patch(`{"metadata":{"finalizers":null}}`)
}

func (t *template) awaitProtected() {
	t.f.t.Helper()
	t.await("is protected", func(object *workv1alpha1.ManifestWorkReplicaSet) error {
		return expect(len(object.Finalizers) == 1, "it has the finalizers %v", object.Finalizers)
	})
}

// A ref is one ReferenceWork.
type ref struct {
	*custom[v1alpha1.ReferenceWork]
}

func (f *fleet) refIn(cluster, name string) ref {
	return ref{customAt[v1alpha1.ReferenceWork](f, kube.References, cluster, name)}
}

func (f *fleet) createRef(cluster, name, templateNamespace, templateName string) ref {
	f.t.Helper()
	r := f.refIn(cluster, name)
	r.create(kube.References, map[string]any{"workReference": map[string]any{"namespace": templateNamespace, "name": templateName}})
	return r
}

func (e *edge) createRef(name string, to *template) ref {
	e.f.t.Helper()
	return e.f.createRef(e.name, name, to.namespace, to.name)
}

func (r ref) is(m message) bool { return m.ResourceID == string(r.uid) }

// awaitRevision waits until the status describes the template as it is now, and as applied.
func (r ref) awaitRevision(of *template) {
	r.f.t.Helper()
	generation := of.get().Generation
	r.await("shows its template", func(object *v1alpha1.ReferenceWork) error {
		status := object.Status
		if status.TemplateGeneration != generation || status.Binding.UID != of.uid || meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionDelivered) != nil {
			return fmt.Errorf("want generation %d of %s, have %+v", generation, of.uid, status)
		}
		return appliedAt(status.Binding.Offset+generation, workv1.ManifestWorkStatus{Conditions: status.Conditions})
	})
}

func (r ref) awaitRefusal(reason string) {
	r.f.t.Helper()
	r.await("is refused", func(object *v1alpha1.ReferenceWork) error {
		found := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionDelivered)
		return expect(found != nil && found.Status == metav1.ConditionFalse && found.Reason == reason, "want %s, have %v", reason, found)
	})
}
