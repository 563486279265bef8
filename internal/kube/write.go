package kube

import (
	"context"
	jsonv1 "encoding/json"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Verb is a kind of write. Its text is a metric label.
type Verb string

// The verbs. Patches are JSON merge patches.
const (
	Create       Verb = "create"
	Update       Verb = "update"
	UpdateStatus Verb = "update_status"
	Patch        Verb = "patch"
	PatchStatus  Verb = "patch_status"
	Delete       Verb = "delete"
)

// A Target is one kind of write to one object.
type Target struct {
	Resource        Resource
	Namespace, Name string
	Verb            Verb
}

// A Write is one request. Its body should carry the resourceVersion that the decision rests on.
type Write[T Object] struct {
	Verb Verb
	Body any // encoded as JSON
	// Outcome, if set, builds the written object from its new metadata, or returns
	// nil if it cannot. That spares the hub sending a large object back, and us decoding it.
	Outcome func(*metav1.ObjectMeta) T
}

// SetFinalizers is the write that replaces the finalizers of object, if it is unchanged.
func SetFinalizers[T Object](object T, finalizers []string) *Write[T] {
	return &Write[T]{Verb: Patch, Body: map[string]any{
		"metadata": map[string]any{"resourceVersion": object.GetResourceVersion(), "finalizers": finalizers},
	}}
}

// Remove is the write that deletes object, if it is unchanged.
func Remove[T Object](object T) *Write[T] {
	return &Write[T]{Verb: Delete, Body: metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())},
	}}
}

// ErrBehind means that the hub has created or deleted an object and the watch has yet to say so.
var ErrBehind = errors.New("the cache is behind the hub")

// Apply shows decide the cached object, or nil, and makes the write that it
// returns, if any. After a conflict it reads the object and asks again. The
// result enters the cache, so listeners see it and can queue the next step.
func (c *Cache[T]) Apply(ctx context.Context, namespace, name string, decide func(T) *Write[T]) error {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		current := c.Get(namespace, name)
		write := decide(current)
		if write == nil {
			return nil
		}
		err := c.write(ctx, namespace, name, current, write)
		if !apierrors.IsConflict(err) || attempt == attempts {
			return err
		}
		if err := c.Refresh(ctx, namespace, name); err != nil {
			return err
		}
	}
}

func (c *Cache[T]) write(ctx context.Context, namespace, name string, current T, write *Write[T]) error {
	reply, err := c.client.send(ctx, Target{c.source.Resource, namespace, name, write.Verb}, write.Body, write.Outcome != nil)
	if write.Verb == Delete && (err == nil || apierrors.IsNotFound(err)) {
		return nil // only the watch can tell whether the object went or is terminating
	} else if err != nil {
		return err
	}
	var none, result T
	if write.Outcome == nil {
		result, err = c.source.Decode(reply)
	} else {
		var partial *metav1.PartialObjectMetadata
		if partial, err = JSON[metav1.PartialObjectMetadata](reply); err == nil {
			result = write.Outcome(&partial.ObjectMeta)
		}
	}
	if err != nil || result == none {
		return err
	}
	// A write that changed nothing must not wake the listeners that asked for it.
	if current == none || write.Outcome != nil || result.GetResourceVersion() != current.GetResourceVersion() {
		c.Learn(result)
	}
	return nil
}

// Refresh brings one object up to date from the hub. It returns ErrBehind
// rather than skip a creation or deletion, which listeners must see in order.
// Callers share reads, since a thousand references may ask for one template.
func (c *Cache[T]) Refresh(ctx context.Context, namespace, name string) error {
	key, ours := namespace+"/"+name, false
	read := func() (any, error) {
		ours = true
		return nil, c.read(ctx, namespace, name)
	}
	_, err, _ := c.reads.Do(key, read)
	if !ours {
		_, err, _ = c.reads.Do(key, read) // that one may have begun before we asked; the next cannot have
	}
	return err
}

func (c *Cache[T]) read(ctx context.Context, namespace, name string) error {
	var none, live T
	data, err := c.client.Get(ctx, c.source.Resource, namespace, name)
	if err == nil {
		live, err = c.source.Decode(data)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	switch cached := c.Get(namespace, name); {
	case cached == none && live == none:
		return nil
	case cached == none || live == none || cached.GetUID() != live.GetUID():
		return ErrBehind
	}
	c.Learn(live)
	return nil
}

// Send makes one write to a resource that is not cached.
func (c *Client) Send(ctx context.Context, r Resource, namespace, name string, verb Verb, content any) error {
	_, err := c.send(ctx, Target{r, namespace, name, verb}, content, true)
	return err
}

var methods = map[Verb]string{
	Create: http.MethodPost, Delete: http.MethodDelete,
	Update: http.MethodPut, UpdateStatus: http.MethodPut,
	Patch: http.MethodPatch, PatchStatus: http.MethodPatch,
}

func (c *Client) send(ctx context.Context, to Target, content any, brief bool) (reply []byte, err error) {
	request := c.request(methods[to.Verb], to.Resource, to.Namespace).SetHeader("Content-Type", "application/json")
	if to.Verb != Create {
		request.Name(to.Name)
	}
	if to.Verb == UpdateStatus || to.Verb == PatchStatus {
		request.SubResource("status")
	}
	if methods[to.Verb] == http.MethodPatch {
		request.SetHeader("Content-Type", string(types.MergePatchType))
	}
	if brief {
		request.SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
	}
	err = c.AroundWrite(ctx, to, func(ctx context.Context) error {
		encoded, err := jsonv1.Marshal(content)
		if err != nil {
			return fmt.Errorf("%w: %w", errUnencodable, err)
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		reply, err = body(ctx, request.Body(encoded))
		return err
	})
	return reply, err
}
