package fanout

import (
	"context"
	"fmt"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/removal"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// removalCause says why a reference must go now, or is empty. Only two things remove one: its cluster's
// deletion, and a working selector that leaves a served cluster out, once the ledger has released it.
func (f *Controller) removalCause(ref *work.Work) string {
	if !ref.FannedOut() || ref.Terminating() {
		return ""
	}
	cluster, template := f.Clusters.Get("", ref.Namespace), f.template(*ref.Template)
	switch {
	case !handlers.Ours(cluster, f.Source):
		return ""
	case cluster.DeletionTimestamp != nil:
		return "the ManagedCluster was deleted"
	case !handlers.Served(cluster, f.Source) || !template.Deselects(cluster):
		return ""
	}
	if since, released := f.ledgers.of(*ref.Template).Released.Find(cluster.Name); !released || f.awaited(cluster, template, since) != nil {
		return ""
	}
	return fmt.Sprintf("the selector %s no longer matches the cluster", template.Selector)
}

// awaited returns a template that the cluster must apply before it loses another, or nil. That is one which it
// gained around the time since, or which shares a resource with the other. So an old, unrelated failure delays nothing.
func (f *Controller) awaited(cluster *clusterv1.ManagedCluster, leaving *work.Template, since time.Time) (first *work.Template) {
	await := func(template *work.Template) {
		if first == nil || template.Reference().String() < first.Reference().String() {
			first = template
		}
	}
	for _, template := range f.wanted(cluster) {
		if ref := f.Caches.References.Get(cluster.Name, template.Name); ref == nil || ref.Terminating() {
			await(template)
		}
	}
	for _, ref := range f.Caches.References.In(cluster.Name) {
		template := f.template(*ref.Template)
		if template == nil || ref.Terminating() || ref.FannedOut() && template.Deselects(cluster) || template.AppliedBy(ref) {
			continue
		}
		if ref.CreationTimestamp.After(since.Add(-removal.Window)) || template.Overlaps(leaving) {
			await(template)
		}
	}
	return first
}

func (f *Controller) removeIfDue(ctx context.Context, ref *work.Work) error {
	if f.removalCause(ref) == "" {
		return nil
	}
	if err := f.reread(ctx, ref.Namespace, *ref.Template); err != nil {
		return err
	}
	// Whether another template takes over a resource must rest on its present revision and selector.
	leaving := f.template(*ref.Template)
	for _, other := range f.allTemplates() {
		if leaving != nil && other.UID != leaving.UID && other.Overlaps(leaving) {
			if err := f.Caches.RefreshTemplate(ctx, new(other.Reference())); err != nil {
				return err
			}
		}
	}
	var cause string
	err := f.Caches.References.Apply(ctx, ref.Namespace, ref.Name, func(current *work.Work) *kube.Write[*work.Work] {
		if cause = f.removalCause(current); cause == "" {
			return nil
		}
		// A template of the same name needs this very reference, and takes it over without a gap.
		for _, heir := range f.wanted(f.Clusters.Get("", current.Namespace)) {
			if heir.Name == current.Name {
				cause += fmt.Sprintf(", and template %s takes its place", heir.Reference())
				return &kube.Write[*work.Work]{Verb: kube.Patch, Body: map[string]any{
					"metadata": map[string]any{"resourceVersion": current.ResourceVersion},
					"spec":     map[string]any{"workReference": heir.Reference()},
				}}
			}
		}
		return kube.Remove(current)
	})
	if err == nil && cause != "" {
		f.Log.Info("removing a template from a cluster", "template", ref.Template.String(), "cluster", ref.Namespace, "cause", cause)
	}
	return err
}
