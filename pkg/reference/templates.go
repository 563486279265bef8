package reference

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
)

type replicaSet = workv1alpha1.ManifestWorkReplicaSet

// templates caches the templates, and logs their edits so that no watch misses one.
type templates struct {
	client     rest.Interface
	namespaces []string
	stores     map[string]cache.Store

	mu      sync.Mutex
	reached string // the highest resourceVersion of references that the view has handed out
	edits   map[v1alpha1.WorkReference]edit
	serial  int
	edited  chan struct{} // closed and replaced at each edit
}

// An edit is the last change of one template.
type edit struct {
	serial int
	// after is how far readers had got by then. One that resumes from there or earlier may not have seen it.
	after string
}

func followTemplates(ctx context.Context, client rest.Interface, namespaces []string) (*templates, error) {
	t := &templates{client: client, namespaces: namespaces, stores: map[string]cache.Store{}, edits: map[v1alpha1.WorkReference]edit{}, edited: make(chan struct{})}
	for _, namespace := range namespaces {
		source := t.source(namespace, fields.Everything())
		// An informer would retry a missing CRD or permission for ever.
		if _, err := source.ListWithContext(ctx, metav1.ListOptions{Limit: 1}); err != nil {
			return nil, fmt.Errorf("listing the templates in %s: %w", namespace, err)
		}
		store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: source, ObjectType: &replicaSet{},
			Handler: cache.ResourceEventHandlerFuncs{AddFunc: t.record, DeleteFunc: t.record, UpdateFunc: func(before, after any) {
				if old, now := before.(*replicaSet), after.(*replicaSet); old.UID != now.UID || old.Generation != now.Generation {
					t.record(after)
				}
			}},
		})
		t.stores[namespace] = store
		go informer.RunWithContext(ctx)
		if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			return nil, ctx.Err()
		}
	}
	return t, nil
}

func (t *templates) source(namespace string, selector fields.Selector) *cache.ListWatch {
	return cache.NewListWatchFromClient(t.client, "manifestworkreplicasets", namespace, selector)
}

func (t *templates) resolve(ref *v1alpha1.ReferenceWork) Resolution[*replicaSet] {
	return Resolve(ref, t.namespaces, t.lookup)
}

func (t *templates) lookup(namespace, name string) *replicaSet {
	if store := t.stores[namespace]; store != nil {
		if template, found, _ := store.GetByKey(namespace + "/" + name); found { // this store never fails
			return template.(*replicaSet)
		}
	}
	return nil
}

// catchUp returns once the cache has every edit that was made to a template before the call.
func (t *templates) catchUp(ctx context.Context, target v1alpha1.WorkReference) *apierrors.StatusError {
	if t.stores[target.Namespace] == nil {
		return nil
	}
	source := t.source(target.Namespace, fields.OneTermEqualSelector("metadata.name", target.Name))
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		list, err := source.ListWithContext(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		live, cached := list.(*workv1alpha1.ManifestWorkReplicaSetList).Items, t.lookup(target.Namespace, target.Name)
		return len(live) == 0 || cached != nil && cached.UID == live[0].UID && cached.Generation >= live[0].Generation, nil
	})
	if err != nil {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("catching up with template %s: %v", target, err))
	}
	return nil
}

func (t *templates) record(template any) {
	name, _ := cache.DeletionHandlingObjectToName(template) // a template always has metadata
	t.mu.Lock()
	defer t.mu.Unlock()
	t.serial++
	t.edits[v1alpha1.WorkReference{Namespace: name.Namespace, Name: name.Name}] = edit{t.serial, t.reached}
	close(t.edited)
	t.edited = make(chan struct{})
}

// served must be called before converting what was read at version.
func (t *templates) served(version string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if atMost(t.reached, version) {
		t.reached = version
	}
}

// log returns the edits so far, and a channel that is closed at the next.
func (t *templates) log() (map[v1alpha1.WorkReference]edit, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.edits), t.edited
}

// atMost compares resourceVersions. The empty one comes first.
func atMost(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return a == "" || err == nil && order <= 0
}
