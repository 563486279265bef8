package fanout

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// namespaceRetry is how often we look whether a cluster's terminating namespace has been made again.
const namespaceRetry = 10 * time.Second

func (f *Controller) syncCluster(ctx context.Context, name string) error {
	cluster := f.Clusters.Get("", name)
	if cluster == nil || cluster.Labels[v1alpha1.SourceLabel] != "" && !handlers.Ours(cluster, f.Source) {
		return nil
	}
	missing := slices.DeleteFunc(f.wanted(cluster), func(template *work.Template) bool {
		return f.Caches.References.Get(name, template.Name) != nil
	})
	if err := f.protectCluster(ctx, cluster, len(missing) > 0); err != nil {
		return err
	}
	var failures []error
	for _, template := range missing {
		failures = append(failures, f.createIfWanted(ctx, name, template.Reference()))
	}
	for _, ref := range f.Caches.References.In(name) {
		failures = append(failures, f.removeIfDue(ctx, ref))
	}
	return errors.Join(failures...)
}

// wanted returns the templates that select a cluster, if we serve it.
func (f *Controller) wanted(cluster *clusterv1.ManagedCluster) []*work.Template {
	if !handlers.Served(cluster, f.Source) {
		return nil
	}
	return slices.DeleteFunc(f.allTemplates(), func(template *work.Template) bool { return !f.wants(template, cluster) })
}

// Expected returns the clusters that are about to get a reference to a template.
func (f *Controller) Expected(template *work.Template) (names []string) {
	for _, cluster := range f.Clusters.All() {
		if f.Caches.References.Get(cluster.Name, template.Name) == nil && handlers.Served(cluster, f.Source) && f.wants(template, cluster) {
			names = append(names, cluster.Name)
		}
	}
	return names
}

func (f *Controller) wants(template *work.Template, cluster *clusterv1.ManagedCluster) bool {
	return template.WantsReference(cluster) && !f.ledgers.expired(template.Reference()).Has(cluster.Name)
}

// protectCluster keeps a deleted cluster served until its edge has confirmed every delete.
// No finalizer can be added to a deleted cluster, so ours goes on with the first work.
func (f *Controller) protectCluster(ctx context.Context, cluster *clusterv1.ManagedCluster, gaining bool) error {
	name := cluster.Name
	needed := func(cluster *clusterv1.ManagedCluster) bool {
		holds := func(work *work.Work) bool {
			return work.FannedOut() || work.Finalized() && (cluster.DeletionTimestamp == nil || work.Terminating())
		}
		return gaining || slices.ContainsFunc(f.Caches.References.In(name), holds) || slices.ContainsFunc(f.Caches.Works.In(name), holds)
	}
	deleted := cluster.DeletionTimestamp != nil
	if deleted && slices.Contains(cluster.Finalizers, v1alpha1.ReferencesFinalizer) && !needed(cluster) {
		// The watches may have yet to show a delete that came before the cluster's.
		for _, cache := range []*kube.Cache[*work.Work]{f.Caches.Works, f.Caches.References} {
			for _, work := range cache.In(name) {
				if err := cache.Refresh(ctx, name, work.Name); err != nil {
					return err
				}
			}
		}
	}
	return f.Clusters.Apply(ctx, "", name, func(cluster *clusterv1.ManagedCluster) *kube.Write[*clusterv1.ManagedCluster] {
		if cluster == nil || deleted != (cluster.DeletionTimestamp != nil) {
			return nil // it has just changed, and is queued again
		}
		keep := needed(cluster)
		if keep && !handlers.Served(cluster, f.Source) {
			return nil
		}
		return protect(cluster, keep)
	})
}

// reread comes before each change, because two caches can each be a step behind, and together show a state that the hub never had.
func (f *Controller) reread(ctx context.Context, cluster string, template v1alpha1.WorkReference) error {
	return errors.Join(f.Clusters.Refresh(ctx, "", cluster), f.Caches.RefreshTemplate(ctx, &template))
}

func (f *Controller) createIfWanted(ctx context.Context, name string, target v1alpha1.WorkReference) error {
	if err := f.reread(ctx, name, target); err != nil {
		return err
	}
	// The ledger must first take note that the last reference went, or its release would cover this one too.
	if _, released := f.ledgers.of(target).Released.Find(name); released {
		f.clusters.AddAfter(name, surveyDelay)
		return nil
	}
	err := f.Caches.References.Apply(ctx, name, target.Name, func(ref *work.Work) *kube.Write[*work.Work] {
		cluster, template := f.Clusters.Get("", name), f.template(target)
		if ref != nil || template == nil || !handlers.Served(cluster, f.Source) || !f.wants(template, cluster) {
			return nil
		}
		return &kube.Write[*work.Work]{Verb: kube.Create, Body: template.NewReference(name)}
	})
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		f.clusters.AddAfter(name, namespaceRetry)
		return nil
	}
	return err
}
