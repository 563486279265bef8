// Package live is the edge's own cluster as it is now. It watches each kind that
// works use, so that reading an object costs no request and a change is seen at once.
package live

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// listPatience is how long reads wait for a kind's first list before they go to the API server one by one.
const listPatience = 2 * time.Second

// A Cluster follows objects on behalf of followers, which are the names of works.
type Cluster struct {
	lifetime context.Context
	client   *kube.Client
	wake     func(follower string)
	log      *slog.Logger

	kinds       sync.Map // of Kind, by kindKey
	discovering singleflight.Group

	mu        sync.Mutex
	watches   map[Kind]*watch
	followers map[Ref][]string
	following map[string]map[Ref]bool
	departed  map[Ref]*Object // the last state of followed objects that were deleted
}

type watch struct {
	cache    *kube.Cache[*Object]
	overdue  context.Context // ends when the first list is no longer waited for
	stop     context.CancelFunc
	followed int
}

// New returns a cluster whose watches run until lifetime ends. wake is called when an object changes, and must not block.
func New(lifetime context.Context, client *kube.Client, wake func(follower string), log *slog.Logger) *Cluster {
	return &Cluster{
		lifetime: lifetime, client: client, wake: wake, log: log,
		watches: map[Kind]*watch{}, followers: map[Ref][]string{}, following: map[string]map[Ref]bool{}, departed: map[Ref]*Object{},
	}
}

// Follow wakes follower for each change of the object, until Unfollow.
func (c *Cluster) Follow(follower string, ref Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.following[follower][ref] {
		return
	} else if c.following[follower] == nil {
		c.following[follower] = map[Ref]bool{}
	}
	c.following[follower][ref] = true
	c.followers[ref] = append(c.followers[ref], follower)
	if c.watches[ref.Kind] == nil {
		c.watches[ref.Kind] = c.startWatch(ref.Kind)
	}
	c.watches[ref.Kind].followed++
}

// Follows reports whether follower follows the object.
func (c *Cluster) Follows(follower string, ref Ref) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.following[follower][ref]
}

// Unfollow ends all that follower follows, except for keep. A kind's watch ends with its last follower.
func (c *Cluster) Unfollow(follower string, keep map[Ref]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.following[follower], func(ref Ref, _ bool) bool {
		if keep[ref] {
			return false
		}
		if c.followers[ref] = slices.DeleteFunc(c.followers[ref], func(f string) bool { return f == follower }); len(c.followers[ref]) == 0 {
			delete(c.followers, ref)
			delete(c.departed, ref)
		}
		w := c.watches[ref.Kind]
		if w.followed--; w.followed == 0 {
			w.stop()
			delete(c.watches, ref.Kind)
		}
		return true
	})
	if len(c.following[follower]) == 0 {
		delete(c.following, follower)
	}
}

func (c *Cluster) startWatch(kind Kind) *watch {
	ctx, stop := context.WithCancel(c.lifetime)
	overdue, giveUp := context.WithTimeout(ctx, listPatience)
	w := &watch{overdue: overdue, stop: stop, cache: kube.NewCache(c.client, kube.Source[*Object]{
		Resource: kind.Resource,
		Decode:   func(data []byte) (*Object, error) { return c.decode(kind, data) },
	})}
	w.cache.OnChange(c.changed)
	go func() {
		defer giveUp()
		need := kube.Access{Resource: kind.Resource, Verbs: []string{"list", "watch"}}
		if denied, _ := c.client.Denied(ctx, []kube.Access{need}); len(denied) > 0 { // after an error, trying is the better test
			c.log.Warn("polling a kind, which is slower, because the agent may not watch it", "permission", denied[0].String())
			return
		}
		w.cache.Run(ctx)
	}()
	return w
}

// decode keeps only the identity of other objects. That is enough to know that ours does not exist yet.
func (c *Cluster) decode(kind Kind, data []byte) (*Object, error) {
	head, err := kube.JSON[withMetadata[identity]](data)
	object := &Object{identity: head.Metadata, kind: kind}
	c.mu.Lock()
	followed := c.followers[object.ref()] != nil
	c.mu.Unlock()
	if followed {
		object.json = bytes.Clone(data)
	}
	return object, err
}

func (o *Object) ref() Ref { return Ref{o.kind, o.Namespace, o.Name} }

func (c *Cluster) changed(change kube.Change[*Object]) {
	ref := change.Object().ref()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.departed, ref)
	if change.Deleted && change.Old.json != nil && c.followers[ref] != nil {
		c.departed[ref] = change.Old
	}
	for _, follower := range c.followers[ref] {
		c.wake(follower)
	}
}

// Departed returns the last state of a followed object whose deletion the watch has seen, or nil.
func (c *Cluster) Departed(ref Ref) *Object {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.departed[ref]
}

// cache returns the cache of a followed kind, or nil if it is not being watched.
func (c *Cluster) cache(kind Kind) *kube.Cache[*Object] {
	c.mu.Lock()
	w := c.watches[kind]
	c.mu.Unlock()
	select {
	case <-w.cache.Synced():
		return w.cache
	case <-w.overdue.Done():
	}
	select {
	case <-w.cache.Synced():
		return w.cache
	default:
		return nil
	}
}

// Watched reports whether changes of a followed object wake its followers. If not, they have to poll.
func (c *Cluster) Watched(ref Ref) bool { return c.cache(ref.Kind) != nil }

// Read returns a followed object, or nil if it does not exist.
func (c *Cluster) Read(ctx context.Context, ref Ref) (*Object, error) {
	if cache := c.cache(ref.Kind); cache != nil {
		if object := cache.Get(ref.Namespace, ref.Name); object == nil || object.json != nil {
			return object, nil
		}
	}
	return c.ReadNow(ctx, ref)
}

// ReadNow is Read from the API server itself.
func (c *Cluster) ReadNow(ctx context.Context, ref Ref) (*Object, error) {
	data, err := c.client.Get(ctx, ref.Kind.Resource, ref.Namespace, ref.Name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return c.Learn(ref, data)
}

// Learn takes the API server's reply to a write, so that the next Read does not return an older state.
func (c *Cluster) Learn(ref Ref, data []byte) (*Object, error) {
	object, err := c.decode(ref.Kind, data)
	if cache := c.cache(ref.Kind); cache != nil && err == nil {
		cache.Learn(object)
	}
	return object, err
}
