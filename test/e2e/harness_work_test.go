package e2e

import (
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	workclient "open-cluster-management.io/api/client/work/clientset/versioned/typed/work/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

// configMap is the manifest of a workload. On an edge, its namespace must be the cluster's name.
func configMap(namespace, name, value string) workv1.Manifest {
	raw, _ := json.Marshal(map[string]any{ // only strings
		"apiVersion": "v1", "kind": "ConfigMap",
		"metadata": map[string]string{"namespace": namespace, "name": name},
		"data":     map[string]string{"value": value},
	})
	return workv1.Manifest{RawExtension: runtime.RawExtension{Raw: raw}}
}

// A work is one ManifestWork on the hub. Its workload is a ConfigMap of the same name.
type work struct {
	edge  *edge
	name  string
	uid   types.UID
	value string
}

type workEdit = func(*workv1.ManifestWork)

func (e *edge) createWork(name, value string, edits ...workEdit) *work {
	e.f.t.Helper()
	object := &workv1.ManifestWork{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: e.name}}
	object.Spec.Workload.Manifests = []workv1.Manifest{configMap(e.name, name, value)}
	for _, edit := range edits {
		edit(object)
	}
	created, err := e.f.hub.works(e.name).Create(e.f.ctx, object, metav1.CreateOptions{})
	must(e.f.t, err)
	return &work{edge: e, name: name, uid: created.UID, value: value}
}

func (w *work) client() workclient.ManifestWorkInterface { return w.edge.f.hub.works(w.edge.name) }

func (w *work) fetch() (*workv1.ManifestWork, error) {
	return w.client().Get(w.edge.f.ctx, w.name, metav1.GetOptions{})
}

func (w *work) get() *workv1.ManifestWork {
	w.edge.f.t.Helper()
	object, err := w.fetch()
	must(w.edge.f.t, err)
	return object
}

// is matches the messages about this work's UID.
func (w *work) is(m message) bool { return m.ResourceID == string(w.uid) }

func (w *work) update(edit workEdit) *work {
	w.edge.f.t.Helper()
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	must(w.edge.f.t, retry.RetryOnConflict(backoff, func() error {
		object := w.get()
		edit(object)
		_, err := w.client().Update(w.edge.f.ctx, object, metav1.UpdateOptions{})
		return err
	}))
	return w
}

// set changes the workload's value.
func (w *work) set(value string) *work {
	w.edge.f.t.Helper()
	w.value = value
	return w.update(func(object *workv1.ManifestWork) {
		object.Spec.Workload.Manifests = []workv1.Manifest{configMap(w.edge.name, w.name, value)}
	})
}

func (w *work) delete() *work {
	w.edge.f.t.Helper()
	must(w.edge.f.t, w.client().Delete(w.edge.f.ctx, w.name, metav1.DeleteOptions{}))
	return w
}

// forceDelete strips the finalizers of a deleted work, as an impatient operator does.
func (w *work) forceDelete() {
	w.edge.f.t.Helper()
	w.delete()
	_, err := w.client().Patch(w.edge.f.ctx, w.name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	if !apierrors.IsNotFound(err) {
		must(w.edge.f.t, err)
	}
}

// await waits until check accepts the work as the hub has it.
func (w *work) await(what string, check func(*workv1.ManifestWork) error) *work {
	w.edge.f.t.Helper()
	eventually(w.edge.f.t, fmt.Sprintf("work %.40s %s", w.name, what), func() error {
		object, err := w.fetch()
		if err != nil {
			return err
		}
		return check(object)
	})
	return w
}

// awaitApplied waits until the hub shows the current generation as applied and available, and the edge really runs it.
func (w *work) awaitApplied() *work {
	w.edge.f.t.Helper()
	return w.await("is applied", func(object *workv1.ManifestWork) error {
		if err := appliedAt(object.Generation, object.Status); err != nil {
			return err
		}
		return w.edge.runs(w.name, w.value)
	})
}

func appliedAt(generation int64, status workv1.ManifestWorkStatus) (err error) {
	for _, kind := range []string{workv1.WorkApplied, workv1.WorkAvailable} {
		c := meta.FindStatusCondition(status.Conditions, kind)
		err = errors.Join(err, expect(c != nil && c.Status == metav1.ConditionTrue && c.ObservedGeneration == generation,
			"at generation %d, %s is %v", generation, kind, c))
	}
	return err
}

// awaitCondition waits for a condition with that status, and returns it.
func (w *work) awaitCondition(kind string, status metav1.ConditionStatus) (found *metav1.Condition) {
	w.edge.f.t.Helper()
	w.await("has "+kind+"="+string(status), func(object *workv1.ManifestWork) error {
		found = meta.FindStatusCondition(object.Status.Conditions, kind)
		return expect(found != nil && found.Status == status, "its conditions are %v", object.Status.Conditions)
	})
	return found
}

// awaitGone waits until the hub no longer has the work.
func (w *work) awaitGone() {
	w.edge.f.t.Helper()
	eventually(w.edge.f.t, "work "+w.name+" is gone", func() error {
		object, err := w.fetch()
		if apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
		return expect(object.UID != w.uid, "it has the finalizers %v and the conditions %v", object.Finalizers, object.Status.Conditions)
	})
}

func orphanAll(w *workv1.ManifestWork) {
	w.Spec.DeleteOption = &workv1.DeleteOption{PropagationPolicy: workv1.DeletePropagationPolicyTypeOrphan}
}

// completesAtOnce makes the workload count as a finished Job as soon as it exists.
func completesAtOnce(w *workv1.ManifestWork) {
	w.Spec.ManifestConfigs = []workv1.ManifestConfigOption{{
		ResourceIdentifier: workv1.ResourceIdentifier{Resource: "configmaps", Namespace: w.Namespace, Name: w.Name},
		ConditionRules:     []workv1.ConditionRule{{Condition: workv1.ManifestComplete, Type: workv1.CelConditionExpressionsType, CelExpressions: []string{"true"}}},
	}}
}
