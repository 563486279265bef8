package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const pageSize = 500

// A Runner is a Cache of any type.
type Runner interface {
	Run(context.Context)
	Synced() <-chan struct{}
}

// Start runs caches until ctx ends, and returns once all are full. It fails only if ctx ends first.
func Start(ctx context.Context, caches ...Runner) error {
	for _, cache := range caches {
		go cache.Run(ctx)
	}
	for _, cache := range caches {
		select {
		case <-cache.Synced():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Run keeps the cache current until ctx ends.
func (c *Cache[T]) Run(ctx context.Context) {
	reflector := cache.NewReflectorWithOptions(reflected[T]{c, ctx}, &item[T]{}, reflected[T]{c, ctx}, cache.ReflectorOptions{
		Name:    c.source.Resource.String(),
		Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 10, Cap: 3 * time.Second},
	})
	reflector.WatchListPageSize = pageSize
	reflector.RunWithContext(ctx)
}

// An item carries a cached value through the reflector, which wants Kubernetes objects.
type item[T Object] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	value T
}

func (i *item[T]) DeepCopyObject() runtime.Object { return i }

// reflected is a Cache as the reflector sees it: both its source and its store.
type reflected[T Object] struct {
	*Cache[T]
	ctx context.Context // Run's; the reflector's pager would use one that never ends
}

func (r reflected[T]) Add(object any) error    { return r.Update(object) }
func (r reflected[T]) Update(object any) error { r.observe(object.(*item[T]).value, false); return nil }
func (r reflected[T]) Delete(object any) error { r.observe(object.(*item[T]).value, true); return nil }
func (r reflected[T]) Resync() error           { return nil }

func (r reflected[T]) Replace(items []any, version string) error {
	objects := make([]T, len(items))
	for i, object := range items {
		objects[i] = object.(*item[T]).value
	}
	r.replace(objects, version)
	return nil
}

// IsWatchListSemanticsUnSupported keeps the reflector to paged lists, which every server has.
func (r reflected[T]) IsWatchListSemanticsUnSupported() bool { return true }

func (r reflected[T]) stream(options metav1.ListOptions) (io.ReadCloser, error) {
	options.LabelSelector, options.FieldSelector = r.source.LabelSelector, r.source.FieldSelector
	return r.client.request(http.MethodGet, r.source.Resource, r.source.Namespace).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(r.ctx)
}

// List reads one page, and holds only one object's JSON at a time.
func (r reflected[T]) List(options metav1.ListOptions) (runtime.Object, error) {
	if options.Continue == "" {
		r.beginList()
	}
	if !r.source.MayLag {
		options.ResourceVersion = "" // a stale list could make us roll an edge back
	}
	stream, err := r.stream(options)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	var page struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []listed        `json:"items"`
	}
	list := &internalversion.List{}
	err = json.UnmarshalRead(stream, &page, json.WithUnmarshalers(json.UnmarshalFunc(func(data []byte, _ *listed) error {
		if object := r.decode(data); object != nil {
			list.Items = append(list.Items, object)
		}
		return nil
	})))
	list.ListMeta = page.Metadata
	return list, err
}

// List reads every object of a source once.
func List[T Object](ctx context.Context, client *Client, source Source[T]) ([]T, error) {
	list, err := reflected[T]{NewCache(client, source), ctx}.List(metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var objects []T
	for _, object := range list.(*internalversion.List).Items {
		objects = append(objects, object.(*item[T]).value)
	}
	return objects, nil
}

// listed stands for an element of a list, which is decoded as it streams by.
type listed struct{}

// decode returns nil for an object that cannot be read, so that it does not hold up all the others.
func (c *Cache[T]) decode(data []byte) *item[T] {
	value, err := c.source.Decode(data)
	if err != nil {
		c.client.log.Warn("skipping an object that cannot be read", "resource", c.source.Resource.String(), "error", err)
		return nil
	}
	return &item[T]{ObjectMeta: metav1.ObjectMeta{ResourceVersion: value.GetResourceVersion()}, value: value}
}

// Watch fails in a way that makes the reflector list again whenever the hub was
// out of reach. It may have come back from a backup, and a watch that resumes
// from a version in its future stays silent.
func (r reflected[T]) Watch(options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	stream, err := r.stream(options)
	if apierrors.IsTooManyRequests(err) {
		return nil, err
	} else if err != nil {
		return nil, errors.New(err.Error())
	}
	events := &watchEvents[T]{cache: r.Cache, stream: stream, decoder: jsontext.NewDecoder(stream)}
	return watch.NewStreamWatcher(events, apierrors.NewClientErrorReporter(http.StatusBadGateway, http.MethodGet, "WatchBroken")), nil
}

type watchEvents[T Object] struct {
	cache   *Cache[T]
	stream  io.Closer
	decoder *jsontext.Decoder
	buffer  []byte // reused for each object
}

func (w *watchEvents[T]) Close() { _ = w.stream.Close() }

func (w *watchEvents[T]) Decode() (watch.EventType, runtime.Object, error) {
	for {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object jsontext.Value  `json:"object"`
		}
		event.Object = w.buffer[:0]
		if err := json.UnmarshalDecode(w.decoder, &event); errors.Is(err, io.EOF) {
			return "", nil, io.EOF
		} else if err != nil {
			return "", nil, fmt.Errorf("the watch broke off (%s)", err.Error())
		}
		w.buffer = event.Object
		switch event.Type {
		case watch.Error:
			status, err := JSON[metav1.Status](event.Object)
			return event.Type, status, err
		case watch.Bookmark:
			bookmark, err := JSON[metav1.PartialObjectMetadata](event.Object)
			return event.Type, &item[T]{ObjectMeta: bookmark.ObjectMeta}, err
		default:
			if object := w.cache.decode(event.Object); object != nil {
				return event.Type, object, nil
			}
		}
	}
}
