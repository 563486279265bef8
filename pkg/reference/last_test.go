package reference

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const templateJSON = `{"apiVersion":"work.open-cluster-management.io/v1alpha1","kind":"ManifestWorkReplicaSet","metadata":{"name":"web"},
"spec":{"placementRefs":[{"name":"none"}],"manifestWorkTemplate":{"workload":{"manifests":[{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"web"}}]}}}}`

// A scene is a view that has shown the references a, b and c, and has since lost their template.
// Whatever it forgets now, it cannot learn again.
type scene struct {
	*View
	t         *testing.T
	namespace string
	listedAt  string
}

func newScene(t *testing.T, hub *testbed.Hub, namespace string) scene {
	ctx := t.Context()
	must(t, hub.EnsureNamespace(ctx, namespace))
	templates := "/apis/" + v1alpha1.GroupVersion.String() + "/namespaces/" + namespace + "/manifestworkreplicasets"
	must(t, hub.Kube.RESTClient().Post().AbsPath(templates).Body([]byte(templateJSON)).Do(ctx).Error())
	view, err := NewView(ctx, hub.Config, namespace)
	must(t, err)
	for _, name := range []string{"a", "b", "c"} {
		_, err := view.references(namespace).Create(ctx, &v1alpha1.ReferenceWork{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": "web"}},
			Spec:       v1alpha1.ReferenceWorkSpec{WorkReference: v1alpha1.WorkReference{Namespace: namespace, Name: "web"}},
		}, metav1.CreateOptions{})
		must(t, err)
	}
	s := scene{View: view, t: t, namespace: namespace}
	must(t, testbed.Poll(ctx, time.Minute, func(context.Context) error { return s.cached(true) }))
	s.listedAt = s.listAll(metav1.ListOptions{Limit: 1})
	must(t, hub.Kube.RESTClient().Delete().AbsPath(templates, "web").Do(ctx).Error())
	must(t, testbed.Poll(ctx, time.Minute, func(context.Context) error { return s.cached(false) }))
	return s
}

func (s scene) cached(want bool) error {
	if got := s.templates.lookup(s.namespace, "web") != nil; got != want {
		return fmt.Errorf("the template is cached: %v", got)
	}
	return nil
}

func (s scene) listAll(options metav1.ListOptions) (resourceVersion string) {
	for {
		page, err := s.List(s.t.Context(), s.namespace, options)
		must(s.t, err)
		if options.Continue = page.Continue; page.Continue == "" {
			return page.ResourceVersion
		}
	}
}

func (s scene) watch(options metav1.ListOptions) watch.Interface {
	options.TimeoutSeconds = new(int64(60))
	w, err := s.Watch(s.t.Context(), s.namespace, options)
	must(s.t, err)
	s.t.Cleanup(w.Stop)
	return w
}

func (s scene) patch(name, patch string) {
	_, err := s.references(s.namespace).Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(s.t, err)
}

func (s scene) deleteB() {
	must(s.t, s.references(s.namespace).Delete(s.t.Context(), "b", metav1.DeleteOptions{}))
}

func TestTheViewForgetsDeletedReferencesAndNoOthers(t *testing.T) {
	hub, err := testbed.StartHub(t.Context(), testbed.HubOptions{Real: testbed.Real()})
	must(t, err)
	t.Cleanup(hub.Stop)
	const byLabel, unlabel = "tier=web", `{"metadata":{"labels":null}}`
	for name, act := range map[string]func(scene){
		"list":       func(s scene) { s.deleteB(); s.listAll(metav1.ListOptions{}) },
		"paged-list": func(s scene) { s.deleteB(); s.listAll(metav1.ListOptions{Limit: 1}) },
		"list-by-name": func(s scene) {
			s.deleteB()
			s.listAll(metav1.ListOptions{FieldSelector: "metadata.name=b"})
		},
		"list-by-label": func(s scene) {
			s.patch("a", unlabel)
			s.deleteB()
			s.listAll(metav1.ListOptions{LabelSelector: byLabel})
		},
		"fresh-watch": func(s scene) { s.deleteB(); s.watch(metav1.ListOptions{}) },
		"watch-by-label": func(s scene) {
			w := s.watch(metav1.ListOptions{LabelSelector: byLabel, ResourceVersion: s.listedAt})
			s.patch("a", unlabel)
			s.deleteB()
			for event := range w.ResultChan() {
				if event.Type == watch.Deleted && event.Object.(metav1.Object).GetName() == "b" {
					return
				}
			}
		},
		"last-finalizer": func(s scene) {
			s.patch("b", `{"metadata":{"finalizers":["example.com/hold"]}}`)
			s.deleteB()
			work, err := s.Get(s.t.Context(), s.namespace, "b", metav1.GetOptions{})
			must(s.t, err)
			work.Finalizers = nil
			_, err = s.Update(s.t.Context(), work, metav1.UpdateOptions{})
			must(s.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, hub, name)
			act(s)
			var remembered []string
			for key := range s.last.matching("", metav1.ListOptions{}) {
				remembered = append(remembered, key.Name)
			}
			if slices.Sort(remembered); !slices.Equal(remembered, []string{"a", "c"}) {
				t.Errorf("the view remembers %v, want a and c", remembered)
			}
		})
	}
}
