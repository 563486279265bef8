package reference

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// Watch follows the works of a namespace, or of all if it is empty. Bookmarks
// and errors pass through. A template's edit shows as Modified for each work
// that uses it, with the reference's own resourceVersion.
func (v *View) Watch(ctx context.Context, namespace string, options metav1.ListOptions) (watch.Interface, error) {
	events := make(chan watch.Event)
	w := &watcher{view: v, events: events, proxy: watch.NewProxyWatcher(events), known: map[types.UID]*watched{}, byLabel: options.LabelSelector != ""}
	w.seen, _ = v.templates.log()

	selected := metav1.ListOptions{LabelSelector: options.LabelSelector, FieldSelector: options.FieldSelector}
	// A watch that resumes is not told of the references that exist, yet must follow their templates.
	start := options.ResourceVersion
	if start != "" && start != "0" && (options.SendInitialEvents == nil || !*options.SendInitialEvents) {
		existing, err := v.references(namespace).List(ctx, selected)
		if err != nil {
			return nil, err
		}
		for i := range existing.Items {
			if ref := &existing.Items[i]; atMost(ref.ResourceVersion, start) { // later ones come from the watch
				last, shown := v.last.of(ref)
				w.known[ref.UID] = &watched{ref: ref, shown: shown, spec: last.spec}
			}
		}
		for template, edit := range w.seen {
			if atMost(start, edit.after) {
				delete(w.seen, template)
			}
		}
	} else if len(v.last.matching(namespace, options)) > 0 {
		// One that starts afresh is not told of the references that have gone.
		existing, err := v.references(namespace).List(ctx, selected)
		if err != nil {
			return nil, err
		}
		v.forgetUnlisted(ctx, namespace, selected, existing)
	}
	upstream, err := v.references(namespace).Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	go w.run(ctx, upstream)
	return w.proxy, nil
}

func (v *View) hasShown(ref *v1alpha1.ReferenceWork) bool {
	_, found := v.last.of(ref)
	return found
}

type watcher struct {
	view    *View
	events  chan<- watch.Event
	proxy   *watch.ProxyWatcher
	byLabel bool
	known   map[types.UID]*watched
	seen    map[v1alpha1.WorkReference]edit // the template edits that have been passed on
}

type watched struct {
	ref   *v1alpha1.ReferenceWork
	shown bool // false while it has never had a spec
	// spec is the last one shown. The view may forget a reference before this watch has passed on its deletion, which needs the delete option.
	spec *workv1.ManifestWorkSpec
}

func (w *watcher) run(ctx context.Context, upstream watch.Interface) {
	defer close(w.events)
	defer upstream.Stop()
	edited := w.passEdits(ctx)
	for {
		select {
		case <-edited:
			edited = w.passEdits(ctx)
		case event, open := <-upstream.ResultChan():
			if !open {
				return
			}
			if err := w.awaitPolicy(ctx, event); err != nil {
				w.send(ctx, watch.Event{Type: watch.Error, Object: &err.ErrStatus})
				return
			}
			w.pass(ctx, event)
		case <-w.proxy.StopChan():
			return
		}
	}
}

// awaitPolicy is awaitPolicies for the first event that shows a reference's deletion.
func (w *watcher) awaitPolicy(ctx context.Context, event watch.Event) *apierrors.StatusError {
	ref, isReference := event.Object.(*v1alpha1.ReferenceWork)
	if !isReference || ref.DeletionTimestamp == nil && event.Type != watch.Deleted {
		return nil
	}
	if known := w.known[ref.UID]; known != nil && known.ref.DeletionTimestamp != nil {
		return nil
	}
	return w.view.templates.catchUp(ctx, ref.Spec.WorkReference)
}

func (w *watcher) passEdits(ctx context.Context) <-chan struct{} {
	edits, next := w.view.templates.log()
	for _, known := range w.known {
		if template := known.ref.Spec.WorkReference; edits[template] != w.seen[template] {
			w.show(ctx, known, watch.Modified)
		}
	}
	w.seen = edits
	return next
}

func (w *watcher) pass(ctx context.Context, event watch.Event) {
	ref, isReference := event.Object.(*v1alpha1.ReferenceWork)
	if !isReference {
		w.send(ctx, event)
		return
	}
	w.view.templates.served(ref.ResourceVersion)
	if event.Type == watch.Bookmark {
		w.send(ctx, watch.Event{Type: event.Type, Object: &workv1.ManifestWork{ObjectMeta: ref.ObjectMeta}})
		return
	}
	if event.Type == watch.Deleted {
		work, err := w.view.convert(ref)
		if err != nil {
			work = &workv1.ManifestWork{ObjectMeta: ref.ObjectMeta}
			if known := w.known[ref.UID]; known != nil && known.spec != nil {
				known.spec.DeepCopyInto(&work.Spec)
			}
		}
		delete(w.known, ref.UID)
		if ref.DeletionTimestamp != nil || !w.byLabel {
			w.view.last.forget(keyOf(ref), ref.UID)
		} else {
			w.view.forgetIfGone(ctx, keyOf(ref))
		}
		w.send(ctx, watch.Event{Type: event.Type, Object: work})
		return
	}
	known := w.known[ref.UID]
	if known == nil {
		known = &watched{shown: event.Type != watch.Added && w.view.hasShown(ref)}
		w.known[ref.UID] = known
	}
	known.ref = ref
	w.show(ctx, known, event.Type)
}

func (w *watcher) show(ctx context.Context, known *watched, eventType watch.EventType) {
	work, err := w.view.convert(known.ref)
	if err != nil {
		return
	}
	if !known.shown {
		eventType = watch.Added
	}
	last, _ := w.view.last.of(known.ref)
	known.shown, known.spec = true, last.spec
	w.send(ctx, watch.Event{Type: eventType, Object: work})
}

func (w *watcher) send(ctx context.Context, event watch.Event) {
	select {
	case w.events <- event:
	case <-w.proxy.StopChan():
	case <-ctx.Done():
	}
}
