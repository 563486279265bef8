package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/reference"
)

// viewFixture is a template and a reference to it, with no bridge and no agent.
func viewFixture(t *testing.T) (*edge, *template, ref, *reference.View) {
	t.Helper()
	f := newFleet(t)
	e := &edge{f: f, name: f.clusterName()}
	f.createCluster(e.name)
	web := e.createTemplate("web", "one")
	view, err := reference.NewView(f.ctx, f.hub.Config, f.templateNamespace())
	must(t, err)
	return e, web, e.createRef("site", web), view
}

func holds(work *workv1.ManifestWork, value string) bool {
	manifests := work.Spec.Workload.Manifests
	return len(manifests) == 1 && bytes.Contains(manifests[0].Raw, []byte(`"`+value+`"`))
}

func nextEvent(t *testing.T, w watch.Interface, want watch.EventType) watch.Event {
	t.Helper()
	select {
	case event := <-w.ResultChan():
		if event.Type != want {
			t.Fatalf("got the event %s %+v, want %s", event.Type, event.Object, want)
		}
		return event
	case <-time.After(patience()):
		t.Fatalf("no %s event came", want)
		return watch.Event{}
	}
}

func nextWork(t *testing.T, w watch.Interface, want watch.EventType) *workv1.ManifestWork {
	t.Helper()
	return nextEvent(t, w, want).Object.(*workv1.ManifestWork)
}

// watchFromNow returns a watch that has shown the one work of a namespace. kube-apiserver refuses a watch while its cache is behind etcd.
func watchFromNow(t *testing.T, view *reference.View, namespace string) (w watch.Interface) {
	t.Helper()
	eventually(t, "the watch starts", func() (err error) {
		w, err = view.Watch(t.Context(), namespace, metav1.ListOptions{})
		must(t, err)
		t.Cleanup(w.Stop)
		first := <-w.ResultChan()
		return expect(first.Type == watch.Added, "its first event is %v", first)
	})
	return w
}

func TestTheViewShowsATemplateEditThatCameBetweenListAndWatch(t *testing.T) {
	e, web, r, view := viewFixture(t)
	ctx := t.Context()
	list, err := view.List(ctx, e.name, metav1.ListOptions{})
	must(t, err)
	if len(list.Items) != 1 || !holds(&list.Items[0], "one") || list.Items[0].UID != r.uid || list.Items[0].Generation != 1 {
		t.Fatalf("the list is %+v", list.Items)
	}
	web.set("two")
	eventually(t, "the view has the edit", func() error {
		work, err := view.Get(ctx, e.name, "site", metav1.GetOptions{})
		return expect(err == nil && holds(work, "two"), "it has %v, %v", work, err)
	})

	w, err := view.Watch(ctx, e.name, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	must(t, err)
	defer w.Stop()
	if work := nextWork(t, w, watch.Modified); !holds(work, "two") || work.Generation != 2 {
		t.Errorf("after the first edit: %+v", work)
	}
	web.set("three")
	if work := nextWork(t, w, watch.Modified); !holds(work, "three") || work.Generation != 3 {
		t.Errorf("after the second edit: %+v", work)
	}
	r.delete()
	if work := nextWork(t, w, watch.Deleted); work.UID != r.uid {
		t.Errorf("after the delete: %+v", work)
	}
}

func TestTheViewNeverShowsAMissingTemplateAsAnEmptySpecOrADelete(t *testing.T) {
	e, web, _, view := viewFixture(t)
	ctx := t.Context()
	e.f.createRef(e.name, "early", web.namespace, "late")
	if _, err := view.Get(ctx, e.name, "early", metav1.GetOptions{}); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("a reference that never had a template gives %v", err)
	}
	w := watchFromNow(t, view, e.name)

	web.delete()
	work := nextWork(t, w, watch.Modified)
	if refusal := meta.FindStatusCondition(work.Status.Conditions, v1alpha1.ConditionDelivered); !holds(work, "one") || refusal == nil {
		t.Errorf("without its template: %+v", work)
	}
	e.createTemplate("late", "here")
	if work := nextWork(t, w, watch.Added); work.Name != "early" || !holds(work, "here") {
		t.Errorf("once its template exists: %+v", work)
	}
}

func TestTheViewPassesBookmarksAndErrorsThrough(t *testing.T) {
	e, _, r, view := viewFixture(t)
	ctx := t.Context()
	// The API server sends a bookmark shortly before a watch times out, if it is not too busy.
	eventually(t, "a bookmark comes", func() error {
		w, err := view.Watch(ctx, e.name, metav1.ListOptions{ResourceVersion: r.get().ResourceVersion, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(4))})
		must(t, err)
		defer w.Stop()
		r.patch(fmt.Sprintf(`{"metadata":{"annotations":{"at":%q}}}`, time.Now())) // or there is no progress to report
		for event := range w.ResultChan() {
			if work, ok := event.Object.(*workv1.ManifestWork); ok && event.Type == watch.Bookmark {
				return expect(work.ResourceVersion != "", "it has no resourceVersion")
			}
		}
		return errors.New("the watch ended without one")
	})

	w, err := view.Watch(ctx, e.name, metav1.ListOptions{ResourceVersion: "1"})
	must(t, err)
	if err := apierrors.FromObject(nextEvent(t, w, watch.Error).Object); !apierrors.IsResourceExpired(err) {
		t.Errorf("a watch from the distant past gives %v", err)
	}
}

func TestTheViewGuardsItsWritesAndSkipsNoOps(t *testing.T) {
	e, web, r, view := viewFixture(t)
	ctx, options := t.Context(), metav1.UpdateOptions{}
	read := func() *workv1.ManifestWork {
		work, err := view.Get(ctx, e.name, "site", metav1.GetOptions{})
		must(t, err)
		return work
	}
	applied := func(work *workv1.ManifestWork) *workv1.ManifestWork {
		work = work.DeepCopy()
		meta.SetStatusCondition(&work.Status.Conditions, metav1.Condition{
			Type: workv1.WorkApplied, Status: metav1.ConditionTrue, Reason: "Test", ObservedGeneration: work.Generation,
		})
		return work
	}
	requireConflicts := func(why string, work *workv1.ManifestWork) {
		t.Helper()
		_, updateErr := view.Update(ctx, work, options)
		_, statusErr := view.UpdateStatus(ctx, applied(work), options)
		if !apierrors.IsConflict(updateErr) || !apierrors.IsConflict(statusErr) {
			t.Errorf("%s: Update gives %v, and UpdateStatus %v", why, updateErr, statusErr)
		}
	}

	original := read()
	_, err := view.Update(ctx, original, options)
	must(t, err)
	_, err = view.UpdateStatus(ctx, original, options)
	must(t, err)
	if now := r.get().ResourceVersion; now != original.ResourceVersion {
		t.Errorf("writes that change nothing moved the resourceVersion from %s to %s", original.ResourceVersion, now)
	}

	written, err := view.UpdateStatus(ctx, applied(original), options)
	must(t, err)
	written.Finalizers = []string{"example.com/test"}
	written, err = view.Update(ctx, written, options)
	must(t, err)
	if stored := r.get(); stored.Status.TemplateGeneration != 1 || len(stored.Status.Conditions) != 1 || len(stored.Finalizers) != 1 {
		t.Errorf("the reference is %+v", stored)
	}
	relabelled := written.DeepCopy()
	relabelled.Labels = map[string]string{"a": "b"}
	if _, err := view.Update(ctx, relabelled, options); !apierrors.IsBadRequest(err) {
		t.Errorf("a change of labels gives %v", err)
	}

	requireConflicts("a changed reference", original)
	web.set("two")
	eventually(t, "the view has the edit", func() error { return expect(holds(read(), "two"), "it has not") })
	requireConflicts("a changed template", written)

	before := read()
	r.patch(`{"metadata":{"finalizers":null}}`)
	r.delete()
	before.ResourceVersion = e.createRef("site", web).get().ResourceVersion
	requireConflicts("a recreated reference", before)
}
