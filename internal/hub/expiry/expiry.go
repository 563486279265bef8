// Package expiry deletes a Complete work or reference once its ttlSecondsAfterFinished has passed.
package expiry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

const (
	workers = 4
	// askAgain is how soon we ask again whether fan-out has let go of a reference.
	askAgain = 500 * time.Millisecond
)

// A Controller works on the hub alone. Its deletes are delivered like a user's.
type Controller struct {
	Source   string
	Clusters *kube.Cache[*clusterv1.ManagedCluster]
	Caches   *works.Caches
	// LetGo reports whether an expired reference can be deleted without being made again.
	LetGo   func(ref *work.Work) bool
	Metrics *metrics.Metrics
	Log     *slog.Logger

	due *queue.Queue[queue.Key]
}

// Serve works until ctx ends. The caches must have synced.
func (c *Controller) Serve(ctx context.Context) error {
	c.due = queue.NewMeasured[queue.Key]("expiry", c.Metrics, c.Log)
	for _, cache := range c.caches() {
		cache.OnChange(func(change kube.Change[*work.Work]) { c.consider(change.New) })
	}
	// The template's watch can be behind that of its references.
	for _, cache := range c.Caches.Templates {
		cache.OnChange(func(change kube.Change[*work.Template]) {
			if old, now := change.Old, change.New; now != nil && now.Spec.Expires() && (old == nil || old.UID != now.UID || old.Generation != now.Generation) {
				for _, user := range c.Caches.Users(now.Reference()) {
					c.consider(c.Caches.References.Get(user.Cluster, user.Name))
				}
			}
		})
	}
	c.Clusters.OnChange(func(change kube.Change[*clusterv1.ManagedCluster]) {
		if handlers.Served(change.New, c.Source) && !handlers.Served(change.Old, c.Source) {
			for _, cache := range c.caches() {
				for _, w := range cache.In(change.New.Name) {
					c.consider(w)
				}
			}
		}
	})
	c.due.Run(ctx, workers, func(ctx context.Context, key queue.Key) error {
		return errors.Join(c.advance(ctx, c.Caches.Works, key), c.advance(ctx, c.Caches.References, key))
	})
	return nil
}

func (c *Controller) caches() []*kube.Cache[*work.Work] {
	return []*kube.Cache[*work.Work]{c.Caches.Works, c.Caches.References}
}

func (c *Controller) consider(w *work.Work) {
	if c.lifetime(w).Stage != work.Lasting {
		c.due.Add(queue.Key{Cluster: w.Namespace, Name: w.Name})
	}
}

func (c *Controller) lifetime(w *work.Work) work.Lifetime {
	if w == nil || !handlers.Served(c.Clusters.Get("", w.Namespace), c.Source) {
		return work.Lifetime{}
	}
	var template *work.Template
	if w.Template != nil {
		template = c.Caches.Template(w.Template.Namespace, w.Template.Name)
	}
	return w.Lifetime(template, time.Now())
}

// advance takes a work's next step towards its deletion.
func (c *Controller) advance(ctx context.Context, cache *kube.Cache[*work.Work], key queue.Key) error {
	// The delete's preconditions cover the work, and not the template that holds a reference's time to live.
	if w := cache.Get(key.Cluster, key.Name); c.lifetime(w).Stage == work.Expired {
		if !c.LetGo(w) {
			c.due.AddAfter(key, askAgain)
			return nil
		}
		if err := c.Caches.RefreshTemplate(ctx, w.Template); err != nil {
			return err
		}
	}
	var life work.Lifetime
	var write *kube.Write[*work.Work]
	err := cache.Apply(ctx, key.Cluster, key.Name, func(w *work.Work) *kube.Write[*work.Work] {
		switch life, write = c.lifetime(w), nil; {
		case life.Stage == work.Unstamped:
			write = &kube.Write[*work.Work]{Verb: kube.Patch, Body: map[string]any{"metadata": map[string]any{
				"resourceVersion": w.ResourceVersion, "annotations": map[string]string{v1alpha1.CompletedAtAnnotation: life.Stamp},
			}}}
		case life.Stage == work.Expired && c.LetGo(w):
			write = kube.Remove(w)
		}
		return write
	})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return errors.New(err.Error()) // never permanent: a webhook that refuses the write may change its mind
	case life.Stage == work.Counting:
		c.due.AddAfter(key, time.Until(life.Ends))
	case life.Stage == work.Expired && write == nil:
		c.due.AddAfter(key, askAgain)
	case life.Stage == work.Expired:
		c.Log.Info("deleting an expired work", "cluster", key.Cluster, "name", key.Name,
			"cause", fmt.Sprintf("it is Complete, and its ttlSecondsAfterFinished of %.0f has passed", life.TTL.Seconds()))
	}
	return nil
}
