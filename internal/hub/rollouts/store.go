package rollouts

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/rollout"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// keep stores a template's content as a revision, unless it is stored or can never be sent.
func (c *Controller) keep(ctx context.Context, template *work.Template) error {
	cache, name := c.Caches.Revisions[template.Namespace], template.RevisionName(template.Rollout.Head.ID)
	if template.Spec.Refusal != nil || cache.Get(template.Namespace, name) != nil {
		return nil
	}
	revision, err := template.NewRevision()
	if err != nil {
		return err
	}
	err = cache.Apply(ctx, template.Namespace, name, func(*work.Revision) *kube.Write[*work.Revision] {
		return &kube.Write[*work.Revision]{Verb: kube.Create, Body: revision}
	})
	if apierrors.IsAlreadyExists(err) { // another source's bridge was first
		return nil
	}
	return err
}

// prune deletes the revisions that no record and no reference names, of any source.
func (c *Controller) prune(ctx context.Context, template *work.Template) error {
	needed := sets.New(template.Rollout.Head.ID)
	for _, record := range template.Rollouts {
		if record.Intent != template.Rollout.Digest() && !record.Retired {
			return nil // its bridge may be about to name one
		}
		needed.Insert(record.Revisions()...)
	}
	cache := c.Caches.Revisions[template.Namespace]
	unneeded := func(revision *work.Revision) bool {
		return revision != nil && revision.Of(template) && revision.Generation < template.Generation && !needed.Has(revision.Labels[v1alpha1.RevisionLabel])
	}
	revisions := cache.In(template.Namespace)
	if !slices.ContainsFunc(revisions, unneeded) {
		return nil
	}
	for _, user := range c.Caches.Users(template.Reference()) {
		if ref := c.Caches.References.Get(user.Cluster, user.Name); ref != nil && ref.Binding != nil && ref.Binding.Pin != nil {
			needed.Insert(ref.Binding.Pin.ID, ref.Binding.Pin.Previous.ID)
		}
	}
	var failures []error
	for _, revision := range revisions {
		if unneeded(revision) {
			failures = append(failures, cache.Apply(ctx, revision.Namespace, revision.Name, func(*work.Revision) *kube.Write[*work.Revision] {
				return kube.Remove(revision)
			}))
		}
	}
	return errors.Join(failures...)
}

// store writes our record, if we have one, and the conditions that follow from all of them.
func (c *Controller) store(ctx context.Context, planned *work.Template, record *rollout.Record) error {
	return c.Caches.ApplyTemplate(ctx, planned.Reference(), func(template *work.Template) *kube.Write[*work.Template] {
		if template.Rollout.Digest() != planned.Rollout.Digest() || template.Placed && !slices.ContainsFunc(template.Conditions, rollout.IsRecord) {
			return nil
		} else if template.Placed {
			return works.SetConditions(template, rollout.Owns, nil) // OCM's controller speaks for it now
		}
		all := maps.Clone(template.Rollouts)
		if record != nil {
			all[c.Source] = *record
		}
		for source, other := range all {
			other.Retired = !slices.ContainsFunc(c.Clusters.All(), func(cluster *clusterv1.ManagedCluster) bool { return handlers.Ours(cluster, source) })
			all[source] = other
		}
		return works.SetConditions(template, rollout.Owns, all.Conditions(template.Rollout))
	})
}

// announce logs a change of phase. One that needs an operator gets an Event too.
func (c *Controller) announce(ctx context.Context, template *work.Template, before, after rollout.Progress) {
	log := c.Log.With("template", template.Reference().String(), "phase", after.Phase, "progress", after.String())
	switch changed := before.Intent != after.Intent || before.Phase != after.Phase; {
	case changed && (after.Phase == rollout.PhaseStopped || after.Phase == rollout.PhaseRefused):
		log.Warn("a rollout cannot go on")
		c.Caches.Warn(ctx, template, "Rollout"+string(after.Phase), after.String(), log)
	case changed && (template.Rollout.Staged() || before.Intent != after.Intent):
		log.Info("a rollout has moved on")
	}
}

// observe sets a template's metrics, or drops them if progress is nil.
func (c *Controller) observe(template v1alpha1.WorkReference, progress *rollout.Progress) {
	name := template.String()
	if progress == nil {
		c.Metrics.RolloutPhase.DeletePartialMatch(prometheus.Labels{"template": name})
		c.Metrics.RolloutClusters.DeletePartialMatch(prometheus.Labels{"template": name})
		return
	}
	c.Metrics.RolloutPhase.WithLabelValues(name, string(progress.Phase)).Set(1)
	for _, phase := range rollout.Phases {
		if phase != progress.Phase {
			c.Metrics.RolloutPhase.DeleteLabelValues(name, string(phase))
		}
	}
	counts := progress.Counts
	for state, count := range map[string]int{
		"succeeded": counts.Succeeded, "in_progress": counts.InProgress, "failed": counts.Failed, "waiting": counts.Waiting, "offline": counts.Offline,
	} {
		c.Metrics.RolloutClusters.WithLabelValues(name, state).Set(float64(count))
	}
}
