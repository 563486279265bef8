// Package fanout makes a reference in each cluster that a template selects, and
// protects templates and clusters from going before their references do.
package fanout

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub"
	"github.com/ocm-mqtt-bridge/bridge/internal/queue"
	"github.com/ocm-mqtt-bridge/bridge/internal/works"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/metrics"
)

// A Controller works on the hub alone. The references that it makes are delivered like any other.
type Controller struct {
	Source   string
	Clusters *hub.Cache[*clusterv1.ManagedCluster]
	Caches   *works.Caches
	Metrics  *metrics.Metrics
	Log      *slog.Logger
}

// Serve works until ctx ends. The caches must have synced.
func (f Controller) Serve(ctx context.Context) error {
	clusters := queue.New("fanout_clusters", f.Metrics, f.Log)
	templates := queue.New("fanout_templates", f.Metrics, f.Log) // by namespace and name

	for _, cache := range f.Caches.Templates {
		cache.OnChange(func(change hub.Change[*handlers.Template]) {
			templates.Add(queue.Key{Cluster: change.Object().Namespace, Name: change.Object().Name})
			if now := change.New; now != nil && now.Selector != nil && !change.Old.SelectsLike(now) {
				for _, cluster := range f.Clusters.All() {
					clusters.Add(queue.Key{Cluster: cluster.Name})
				}
			}
		})
	}
	f.Caches.References.OnChange(func(change hub.Change[*handlers.Work]) {
		if before, after := change.Old.Templates(), change.New.Templates(); !slices.Equal(before, after) || change.Old.FannedOut() != change.New.FannedOut() {
			clusters.Add(queue.Key{Cluster: change.Object().Namespace})
			for _, template := range slices.Concat(before, after) {
				templates.Add(queue.Key{Cluster: template.Namespace, Name: template.Name})
			}
		}
	})
	f.Clusters.OnChange(func(change hub.Change[*clusterv1.ManagedCluster]) {
		if old, now := change.Old, change.New; now != nil && (old == nil || old.UID != now.UID || old.Generation != now.Generation ||
			!labels.Equals(old.Labels, now.Labels) || !slices.Equal(old.Finalizers, now.Finalizers)) {
			clusters.Add(queue.Key{Cluster: now.Name})
		}
	})

	var workers sync.WaitGroup
	workers.Go(func() { clusters.Run(ctx, hub.MaxWrites, f.syncCluster) })
	workers.Go(func() { templates.Run(ctx, 2, f.syncTemplate) })
	workers.Wait()
	return nil
}

func (f Controller) syncCluster(ctx context.Context, key queue.Key) error {
	name := key.Cluster
	cluster := f.Clusters.Get("", name)
	if cluster == nil || cluster.Labels[v1alpha1.SourceLabel] != "" && !handlers.Ours(cluster, f.Source) {
		return nil
	}
	var wanted []*handlers.Template
	if handlers.Served(cluster, f.Source) {
		for _, namespace := range f.Caches.Namespaces {
			for _, template := range f.Caches.Templates[namespace].In(namespace) {
				if template.WantsReference(cluster) && f.Caches.References.Get(name, template.Name) == nil {
					wanted = append(wanted, template)
				}
			}
		}
	}
	made := slices.DeleteFunc(f.Caches.References.In(name), func(ref *handlers.Work) bool { return !ref.FannedOut() })

	// The finalizer keeps a deleted cluster served until its edge has confirmed the deletes.
	err := f.Clusters.Apply(ctx, "", name, func(cluster *clusterv1.ManagedCluster) *hub.Write[*clusterv1.ManagedCluster] {
		needed := len(wanted)+len(made) > 0
		if cluster == nil || needed && !handlers.Served(cluster, f.Source) {
			return nil
		}
		return protect(cluster, needed)
	})
	if err != nil {
		return err
	}
	var failures []error
	for _, template := range wanted {
		failures = append(failures, f.createIfWanted(ctx, name, template.Reference()))
	}
	for _, ref := range made {
		failures = append(failures, f.removeIfUnwanted(ctx, name, ref.Name))
	}
	return errors.Join(failures...)
}

// reread comes before each change, because two caches can each be a step behind, and together show a state that the hub never had.
func (f Controller) reread(ctx context.Context, cluster string, template v1alpha1.WorkReference) error {
	return errors.Join(f.Clusters.Refresh(ctx, "", cluster), f.Caches.RefreshTemplate(ctx, &template))
}

func (f Controller) createIfWanted(ctx context.Context, name string, target v1alpha1.WorkReference) error {
	if err := f.reread(ctx, name, target); err != nil {
		return err
	}
	return f.Caches.References.Apply(ctx, name, target.Name, func(ref *handlers.Work) *hub.Write[*handlers.Work] {
		cluster, template := f.Clusters.Get("", name), f.Caches.Template(target.Namespace, target.Name)
		if ref != nil || template == nil || !handlers.Served(cluster, f.Source) || !template.WantsReference(cluster) {
			return nil
		}
		return &hub.Write[*handlers.Work]{Verb: hub.Create, Body: template.NewReference(name)}
	})
}

func (f Controller) removeIfUnwanted(ctx context.Context, cluster, name string) error {
	unwanted := func(ref *handlers.Work) bool {
		return ref != nil && handlers.Unwanted(ref, f.Caches.Template(ref.Template.Namespace, ref.Template.Name), f.Clusters.Get("", cluster), f.Source)
	}
	ref := f.Caches.References.Get(cluster, name)
	if !unwanted(ref) {
		return nil
	}
	if err := f.reread(ctx, cluster, *ref.Template); err != nil {
		return err
	}
	return f.Caches.References.Apply(ctx, cluster, name, func(ref *handlers.Work) *hub.Write[*handlers.Work] {
		if !unwanted(ref) {
			return nil
		}
		return hub.Remove(ref)
	})
}

func (f Controller) syncTemplate(ctx context.Context, key queue.Key) error {
	cache := f.Caches.Templates[key.Cluster]
	if cache == nil {
		return nil
	}
	err := cache.Apply(ctx, key.Cluster, key.Name, func(template *handlers.Template) *hub.Write[*handlers.Template] {
		if template == nil {
			return nil
		}
		if write := protect(template, f.Caches.InUse(template.Reference())); write != nil {
			return write
		}
		return f.report(template)
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// report keeps the template's FannedOut condition true to its selector.
func (f Controller) report(template *handlers.Template) *hub.Write[*handlers.Template] {
	stored := meta.FindStatusCondition(template.Conditions, v1alpha1.ConditionFannedOut)
	problem := handlers.Stamped(template.Problem, stored, template.Generation, metav1.Now())
	if problem == stored {
		return nil
	}
	conditions := slices.Clone(template.Conditions)
	meta.RemoveStatusCondition(&conditions, v1alpha1.ConditionFannedOut)
	if problem != nil {
		conditions = append(conditions, *problem)
		f.Log.Warn("a template is not fanned out", "template", template.Reference(), "cause", problem.Message)
	}
	return &hub.Write[*handlers.Template]{Verb: hub.PatchStatus, Body: map[string]any{
		"metadata": map[string]any{"resourceVersion": template.ResourceVersion},
		"status":   map[string]any{"conditions": conditions},
	}}
}

// protect returns the write that puts ReferencesFinalizer on an object or takes it off, if one is due.
func protect[T interface {
	hub.Object
	metav1.Object
}](object T, needed bool) *hub.Write[T] {
	switch protected := slices.Contains(object.GetFinalizers(), v1alpha1.ReferencesFinalizer); {
	case needed && !protected && object.GetDeletionTimestamp() == nil:
		return hub.SetFinalizers(object, handlers.With(object.GetFinalizers(), v1alpha1.ReferencesFinalizer))
	case protected && !needed:
		return hub.SetFinalizers(object, handlers.Without(object.GetFinalizers(), v1alpha1.ReferencesFinalizer))
	}
	return nil
}
