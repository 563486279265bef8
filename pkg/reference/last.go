package reference

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

// content is a usable spec with its version.
type content struct {
	spec    *workv1.ManifestWorkSpec // shared with the template cache
	version int64
}

// lastSpecs holds the last usable spec of each reference, until a get, a list, a watch or a write shows that it is gone.
type lastSpecs struct {
	mu     sync.Mutex
	byName map[types.NamespacedName]lastSpec
}

type lastSpec struct {
	content
	uid    types.UID
	labels labels.Set
	seenAt string // the highest resourceVersion at which the reference is known to have existed
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (l *lastSpecs) at(key types.NamespacedName) lastSpec {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byName[key]
}

func (l *lastSpecs) of(ref *v1alpha1.ReferenceWork) (_ content, found bool) {
	if last := l.at(keyOf(ref)); last.uid == ref.UID {
		return last.content, true
	}
	return content{}, false
}

func (l *lastSpecs) keep(ref *v1alpha1.ReferenceWork, usable content) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[types.NamespacedName]lastSpec{}
	}
	seenAt := l.byName[keyOf(ref)].seenAt
	if atMost(seenAt, ref.ResourceVersion) {
		seenAt = ref.ResourceVersion
	}
	l.byName[keyOf(ref)] = lastSpec{usable, ref.UID, ref.Labels, seenAt}
}

// listed notes that the references on one page of a list exist.
func (l *lastSpecs) listed(page *v1alpha1.ReferenceWorkList) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range page.Items {
		ref := &page.Items[i]
		if last := l.byName[keyOf(ref)]; last.uid == ref.UID && atMost(last.seenAt, page.ResourceVersion) {
			last.seenAt = page.ResourceVersion
			l.byName[keyOf(ref)] = last
		}
	}
}

// forget takes a UID, since the name may have passed to a new reference meanwhile.
func (l *lastSpecs) forget(key types.NamespacedName, uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName[key].uid == uid {
		delete(l.byName, key)
	}
}

// matching returns the references that a list would have shown when they were last seen.
func (l *lastSpecs) matching(namespace string, options metav1.ListOptions) map[types.NamespacedName]lastSpec {
	byLabel, labelErr := labels.Parse(options.LabelSelector)
	byField, fieldErr := fields.ParseSelector(options.FieldSelector)
	if labelErr != nil || fieldErr != nil {
		return nil // the API server says what is wrong
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	found := map[types.NamespacedName]lastSpec{}
	for key, last := range l.byName {
		if (namespace == "" || key.Namespace == namespace) && byLabel.Matches(last.labels) &&
			byField.Matches(fields.Set{"metadata.namespace": key.Namespace, "metadata.name": key.Name}) {
			found[key] = last
		}
	}
	return found
}

// read gets a reference, and forgets the one that had its name if that is gone.
func (v *View) read(ctx context.Context, key types.NamespacedName, options metav1.GetOptions) (*v1alpha1.ReferenceWork, error) {
	known := v.last.at(key).uid
	ref, err := v.references(key.Namespace).Get(ctx, key.Name, options)
	if apierrors.IsNotFound(err) || err == nil && ref.UID != known {
		v.last.forget(key, known)
	}
	return ref, err
}

// forgetIfGone is for a reference that a label selector no longer shows. It may only have lost a label.
func (v *View) forgetIfGone(ctx context.Context, key types.NamespacedName) {
	if ref, err := v.read(ctx, key, metav1.GetOptions{}); err == nil { // after a failure, the next list asks again
		if usable, found := v.last.of(ref); found {
			v.last.keep(ref, usable) // with its new labels, so that lists stop asking
		}
	}
}

// forgetUnlisted takes each page of a list. All pages share a resourceVersion, so the last one shows which references have gone.
func (v *View) forgetUnlisted(ctx context.Context, namespace string, options metav1.ListOptions, page *v1alpha1.ReferenceWorkList) {
	v.last.listed(page)
	if page.Continue != "" {
		return
	}
	for key, last := range v.last.matching(namespace, options) {
		switch {
		case atMost(page.ResourceVersion, last.seenAt): // it is in the list, or newer than the list
		case options.LabelSelector == "":
			v.last.forget(key, last.uid)
		default:
			v.forgetIfGone(ctx, key)
		}
	}
}
