package kube

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// An Object is a pointer to a cached value; nil means that there is none. Cached values are never modified.
type Object interface {
	comparable
	GetNamespace() string
	GetName() string
	GetUID() types.UID
	GetResourceVersion() string
}

// A Source says what a cache holds.
type Source[T Object] struct {
	Resource      Resource
	Namespace     string // empty for all
	LabelSelector string
	FieldSelector string
	// MayLag lets the hub answer a list from its own cache, at a fraction of the cost. No write may rest on that.
	MayLag bool
	// Decode turns an object's JSON into what is cached. It must not keep the bytes.
	Decode func([]byte) (T, error)
}

// A Change is one step in a cached object's life. Old and New may differ in UID.
type Change[T Object] struct {
	Old, New T
	// Deleted is true if the hub reported the removal of Old, which is then its
	// last state. An object that is merely missing from a new list is not
	// Deleted: the hub may have been emptied or restored.
	Deleted bool
}

// Object returns New, or Old if the object is gone.
func (c Change[T]) Object() T {
	if none := *new(T); c.New == none {
		return c.Old
	}
	return c.New
}

// A Cache follows one resource with client-go's reflector. Unlike an informer's
// store it also takes the results of our own writes, so a decision never rests
// on a state that we have already replaced.
type Cache[T Object] struct {
	client *Client
	source Source[T]
	synced chan struct{}
	reads  singleflight.Group

	// changing serialises changes together with their notifications.
	changing  sync.Mutex
	listeners []func(Change[T])
	watched   string // the resourceVersion that the watch has reached
	// learned names the objects that replies have changed since a list began. It is nil between lists.
	learned map[types.NamespacedName]bool

	mu      sync.RWMutex
	objects map[string]map[string]T // by namespace and name; never holds an empty map
}

// NewCache returns an empty cache. Run fills it.
func NewCache[T Object](client *Client, source Source[T]) *Cache[T] {
	return &Cache[T]{client: client, source: source, synced: make(chan struct{}), objects: map[string]map[string]T{}}
}

// OnChange adds a listener, which first sees every cached object as new.
// Listeners are called in order. They may read any cache, but must not block or write.
func (c *Cache[T]) OnChange(listener func(Change[T])) {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.listeners = append(c.listeners, listener)
	for _, object := range c.All() {
		listener(Change[T]{New: object})
	}
}

// Synced is closed once the cache holds its first complete list.
func (c *Cache[T]) Synced() <-chan struct{} { return c.synced }

// Get returns one object, or nil.
func (c *Cache[T]) Get(namespace, name string) T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.objects[namespace][name]
}

// In returns the objects of one namespace.
func (c *Cache[T]) In(namespace string) []T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.objects[namespace]))
}

// All returns every object.
func (c *Cache[T]) All() []T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var all []T
	for _, objects := range c.objects {
		all = slices.AppendSeq(all, maps.Values(objects))
	}
	return all
}

// Trim replaces the objects of a namespace with smaller ones. Listeners are not told.
func (c *Cache[T]) Trim(namespace string, trim func(T) T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, object := range c.objects[namespace] {
		c.objects[namespace][name] = trim(object)
	}
}

// observe takes an object from the watch.
func (c *Cache[T]) observe(object T, deleted bool) {
	c.changing.Lock()
	defer c.changing.Unlock()
	var none T
	c.watched = object.GetResourceVersion()
	old := c.Get(object.GetNamespace(), object.GetName())
	switch {
	case deleted && old != none && old.GetUID() == object.GetUID():
		c.commit(Change[T]{Old: object, Deleted: true})
	case !deleted && (old == none || newer(c.watched, old.GetResourceVersion())):
		c.commit(Change[T]{Old: old, New: object})
	}
}

// Learn takes an object from a reply, which may be ahead of the watch or behind it.
func (c *Cache[T]) Learn(object T) {
	c.changing.Lock()
	defer c.changing.Unlock()
	var none T
	old, version := c.Get(object.GetNamespace(), object.GetName()), object.GetResourceVersion()
	switch {
	case old == none && newer(version, c.watched), // otherwise the watch has seen it come and go
		old != none && old.GetUID() == object.GetUID() && !newer(old.GetResourceVersion(), version):
		if c.learned != nil {
			c.learned[keyOf(object)] = true
		}
		c.commit(Change[T]{Old: old, New: object})
	}
}

// beginList is called before the first page of a list is asked for.
func (c *Cache[T]) beginList() {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.learned = map[types.NamespacedName]bool{}
}

// replace takes a complete list, which shows the server as it was at the first page. What replies have
// told us since then stays. Otherwise the list wins even over higher resourceVersions, since the server may have been restored.
func (c *Cache[T]) replace(objects []T, version string) {
	c.changing.Lock()
	defer c.changing.Unlock()
	var none T
	aheadOfList := func(cached T) bool { return c.learned[keyOf(cached)] && newer(cached.GetResourceVersion(), version) }
	listed := make(map[types.NamespacedName]bool, len(objects))
	for _, object := range objects {
		listed[keyOf(object)] = true
		old := c.Get(object.GetNamespace(), object.GetName())
		if old == none || !aheadOfList(old) && (old.GetUID() != object.GetUID() || old.GetResourceVersion() != object.GetResourceVersion()) {
			c.commit(Change[T]{Old: old, New: object})
		}
	}
	for _, old := range c.All() {
		if !listed[keyOf(old)] && !aheadOfList(old) {
			c.commit(Change[T]{Old: old})
		}
	}
	c.watched, c.learned = version, nil
	select {
	case <-c.synced:
	default:
		close(c.synced)
	}
}

func (c *Cache[T]) commit(change Change[T]) {
	namespace, name := change.Object().GetNamespace(), change.Object().GetName()
	c.mu.Lock()
	objects := c.objects[namespace]
	switch {
	case change.New != change.Object():
		if delete(objects, name); len(objects) == 0 {
			delete(c.objects, namespace)
		}
	case objects == nil:
		c.objects[namespace] = map[string]T{name: change.New}
	default:
		objects[name] = change.New
	}
	c.mu.Unlock()
	for _, listener := range c.listeners {
		listener(change)
	}
}

func keyOf[T Object](object T) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err != nil || order > 0
}
