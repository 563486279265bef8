package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/jsonpath"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/yaml"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// The YAML of these tests has $NS for the cluster's name, which is also its namespace on the edge.

// widgetCRD gives each edge a kind of its own that has a status, also on the embedded API server.
const widgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example.com}, spec: {
  group: $NS.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
  subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

func widget(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {namespace: $NS, name: %s}, spec: %s}`, name, spec)
}

func settings(name, data string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: %s}, data: %s}`, name, data)
}

// ownFleet starts a bridge and one edge with our agent.
func ownFleet(f *fleet) *edge {
	f.t.Helper()
	f.startBridge()
	return f.addOwnEdge()
}

// gatedEdge is an edge, not yet added, whose agent reaches its API server through a gate.
func (f *fleet) gatedEdge() (*edge, *testbed.Gate) {
	f.t.Helper()
	e := f.newOwnEdge(f.clusterName(), nil)
	e.own.kubeconfig = filepath.Join(f.t.TempDir(), "kubeconfig")
	gate, err := e.own.cluster.StartGate(e.own.kubeconfig)
	must(f.t, err)
	f.t.Cleanup(gate.Stop)
	return e, gate
}

func (e *edge) toJSON(text string) []byte {
	e.f.t.Helper()
	data, err := yaml.YAMLToJSON([]byte(strings.NewReplacer("$NS", e.name, "\t", " ").Replace(text)))
	must(e.f.t, err)
	return data
}

// holding replaces a work's manifests.
func (e *edge) holding(manifests ...string) workEdit {
	return func(w *workv1.ManifestWork) {
		w.Spec.Workload.Manifests = nil
		for _, text := range manifests {
			w.Spec.Workload.Manifests = append(w.Spec.Workload.Manifests, workv1.Manifest{RawExtension: runtime.RawExtension{Raw: e.toJSON(text)}})
		}
	}
}

// with replaces all of a work's spec but its manifests.
func (e *edge) with(spec string) workEdit {
	return func(w *workv1.ManifestWork) {
		w.Spec = workv1.ManifestWorkSpec{Workload: w.Spec.Workload}
		must(e.f.t, yaml.UnmarshalStrict(e.toJSON(spec), &w.Spec))
	}
}

// configuring is with, for one entry of manifestConfigs.
func (e *edge) configuring(o object, config string) workEdit {
	return e.with(fmt.Sprintf(`{manifestConfigs: [{resourceIdentifier: {group: %q, resource: %s, namespace: %q, name: %s}, %s}]}`,
		o.group, o.resource, o.namespace, o.name, config))
}

// awaitCurrent waits for a condition of the newest generation whose message has all the words.
func (w *work) awaitCurrent(kind string, status metav1.ConditionStatus, words ...string) *work {
	w.edge.f.t.Helper()
	return w.await(fmt.Sprintf("has %s=%s with %q", kind, status, words), func(object *workv1.ManifestWork) error {
		return says(object, kind, status, words...)
	})
}

func says(w *workv1.ManifestWork, kind string, status metav1.ConditionStatus, words ...string) error {
	c := meta.FindStatusCondition(w.Status.Conditions, kind)
	holds := c != nil && c.Status == status && c.ObservedGeneration == w.Generation
	for _, word := range words {
		holds = holds && strings.Contains(c.Message, word)
	}
	return expect(holds, "at generation %d it has %v", w.Generation, w.Status.Conditions)
}

func (w *work) applied() *work {
	w.edge.f.t.Helper()
	return w.awaitCurrent(workv1.WorkApplied, metav1.ConditionTrue)
}

// An object is one resource on an edge, whether or not it exists.
type object struct {
	e                                *edge
	group, resource, namespace, name string
}

// object takes a resource such as "configmaps" or "deployments.apps", whose version is v1.
func (e *edge) object(resource, name string) object {
	resource, group, _ := strings.Cut(resource, ".")
	return object{e, group, resource, e.name, name}
}

func (e *edge) widget(name string) object { return e.object("widgets."+e.name+".example.com", name) }

func (o object) in(namespace string) object {
	o.namespace = namespace
	return o
}

func (o object) client() dynamic.ResourceInterface {
	return o.e.own.cluster.dynamic.Resource(schema.GroupVersionResource{Group: o.group, Version: "v1", Resource: o.resource}).Namespace(o.namespace)
}

// find returns nil if the object does not exist.
func (o object) find() *unstructured.Unstructured {
	o.e.f.t.Helper()
	found, err := o.client().Get(o.e.f.ctx, o.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(o.e.f.t, err)
	return found
}

// field returns what kubectl's -o jsonpath would print for a path, or "absent" if the object does not exist.
func (o object) field(path string) string {
	o.e.f.t.Helper()
	found := o.find()
	if found == nil {
		return "absent"
	}
	var text strings.Builder
	query := jsonpath.New("").AllowMissingKeys(true)
	must(o.e.f.t, query.Parse("{"+path+"}"))
	must(o.e.f.t, query.Execute(&text, found.Object))
	return text.String()
}

func (o object) has(path, want string) error {
	got := o.field(path)
	return expect(got == want, "%s %s has %s at %s, want %s", o.resource, o.name, got, path, want)
}

func (o object) require(path, want string) {
	o.e.f.t.Helper()
	must(o.e.f.t, o.has(path, want))
}

func (o object) await(path, want string) {
	o.e.f.t.Helper()
	eventually(o.e.f.t, "the edge has caught up", func() error { return o.has(path, want) })
}

// patch is a change by somebody on the edge. One that starts with "{status" is their controller's.
func (o object) patch(change string) {
	o.e.f.t.Helper()
	var subresource []string
	if strings.HasPrefix(change, "{status") {
		subresource = []string{"status"}
	}
	_, err := o.client().Patch(o.e.f.ctx, o.name, types.MergePatchType, o.e.toJSON(change), metav1.PatchOptions{FieldManager: "someone"}, subresource...)
	must(o.e.f.t, err)
}

func (o object) create(manifest string) {
	o.e.f.t.Helper()
	var content unstructured.Unstructured
	must(o.e.f.t, json.Unmarshal(o.e.toJSON(manifest), &content))
	_, err := o.client().Create(o.e.f.ctx, &content, metav1.CreateOptions{FieldManager: "someone"})
	must(o.e.f.t, err)
}

func (o object) delete() {
	o.e.f.t.Helper()
	must(o.e.f.t, o.client().Delete(o.e.f.ctx, o.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}
