package health

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

const (
	// lookupTimeout bounds all the requests of one Check.
	lookupTimeout = 2 * time.Second
	retryInterval = 10 * time.Second
	// refusedInterval is how long we take it that pods cannot be watched.
	refusedInterval = 10 * time.Minute
)

// A Checker judges resources. It starts to watch pods when a workload is first not ready.
type Checker struct {
	ctx    context.Context
	client *kube.Client
	wake   func(follower string)
	log    *slog.Logger
	pods   *kube.Cache[*pod]

	mu        sync.Mutex
	inquiries map[workload]map[string]*inquiry // by follower; only for workloads that are not ready
	watching  bool                             // or about to
	nextTry   time.Time                        // to start watching
}

type workload struct{ kind, namespace, name string }

// NewChecker returns a Checker that works until ctx ends. It calls wake, which must not block, when a follower should check again.
func NewChecker(ctx context.Context, client *kube.Client, wake func(follower string), log *slog.Logger) *Checker {
	c := &Checker{ctx: ctx, client: client, wake: wake, log: log, inquiries: map[workload]map[string]*inquiry{}}
	c.pods = kube.NewCache(client, kube.Source[*pod]{
		Resource: pods, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed", MayLag: true, Decode: decodePod,
	})
	c.pods.OnChange(c.podChanged)
	return c
}

// Check returns the health of object. Call it when the object changes, and on each wake until the result is True.
// Calls for one follower must not overlap.
func (c *Checker) Check(follower string, object *unstructured.Unstructured) Result {
	result, final := judge(object)
	key := workload{kindOf(object), object.GetNamespace(), object.GetName()}
	if final {
		c.close(key, follower)
		return result
	}
	ctx, cancel := context.WithTimeout(c.ctx, lookupTimeout)
	defer cancel()
	inquiry := c.open(key, follower) // before pods are read, so that no change is missed
	if cause := inquiry.cause(ctx, object, c.pods); cause != "" {
		result = unhealthy(cause)
	} else if key.kind == kindPod && result.Status == metav1.ConditionFalse {
		result = progressing("it has not been scheduled") // kstatus's grace ends a moment before ours
	}
	if result.Status == metav1.ConditionTrue {
		c.close(key, follower)
	} else if key.kind != kindPod {
		c.startWatch()
	}
	return result
}

// Forget ends the wakes of a follower.
func (c *Checker) Forget(follower string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.inquiries {
		c.closeLocked(key, follower)
	}
}

func (c *Checker) open(key workload, follower string) *inquiry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inquiries[key] == nil {
		c.inquiries[key] = map[string]*inquiry{}
	}
	if c.inquiries[key][follower] == nil {
		alarm := time.AfterFunc(time.Hour, func() { c.wake(follower) })
		alarm.Stop()
		c.inquiries[key][follower] = &inquiry{client: c.client, workload: key, alarm: alarm}
	}
	return c.inquiries[key][follower]
}

func (c *Checker) close(key workload, follower string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeLocked(key, follower)
}

func (c *Checker) closeLocked(key workload, follower string) {
	if inquiry := c.inquiries[key][follower]; inquiry != nil {
		inquiry.alarm.Stop()
	}
	if delete(c.inquiries[key], follower); len(c.inquiries[key]) == 0 {
		delete(c.inquiries, key)
	}
}

func (c *Checker) podChanged(change kube.Change[*pod]) {
	var before, after *trouble
	if change.Old != nil {
		before = change.Old.trouble
	}
	if change.New != nil {
		after = change.New.trouble
	}
	if !change.Deleted && reflect.DeepEqual(before, after) {
		return
	}
	var followers []string
	c.mu.Lock()
	for _, key := range slices.Concat(before.workloads(), after.workloads()) {
		for follower := range c.inquiries[key] {
			followers = append(followers, follower)
		}
	}
	c.mu.Unlock()
	for _, follower := range followers {
		c.wake(follower)
	}
}

func (c *Checker) startWatch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watching || time.Now().Before(c.nextTry) {
		return
	}
	c.watching = true
	go func() {
		pause := c.watch()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.watching, c.nextTry = false, time.Now().Add(pause)
	}()
}

// watch follows pods until the Checker ends, or returns how long to leave it. It asks first, since a refused watch would retry for ever.
func (c *Checker) watch() (pause time.Duration) {
	var denied []kube.Access
	served, err := c.client.Serves(c.ctx, pods)
	if served {
		denied, err = c.client.Denied(c.ctx, []kube.Access{{Resource: pods, Verbs: []string{"list", "watch"}}})
	}
	switch {
	case err != nil:
		c.log.Debug("cannot start to watch pods", "error", err)
		return retryInterval
	case len(denied) > 0:
		c.log.Warn("Ready will not name the faults of pods, since the agent's role lacks a permission", "needs", denied[0].String())
	case served:
		c.pods.Run(c.ctx)
	}
	return refusedInterval
}
