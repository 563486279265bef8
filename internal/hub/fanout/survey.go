package fanout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/hub/works"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/removal"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/work"
)

// stalledAfter is how long after a cluster stopped matching the template says what its removal waits for.
const stalledAfter = 3 * removal.Wait

// ledgers are this source's, as the hub last stored them. Nothing is removed on a decision that a restart would forget.
type ledgers struct{ byTemplate sync.Map }

type noted struct {
	ledger  removal.Ledger
	expired sets.Set[string] // by the ledgers of all sources
}

func (l *ledgers) noted(template v1alpha1.WorkReference) noted {
	stored, _ := l.byTemplate.Load(template)
	found, _ := stored.(noted)
	return found
}

func (l *ledgers) of(template v1alpha1.WorkReference) removal.Ledger { return l.noted(template).ledger }

// note takes the ledger of a template, which is nil if it is gone.
func (l *ledgers) note(name v1alpha1.WorkReference, template *work.Template, source string, gauge prometheus.Gauge) {
	before := l.of(name).Held()
	if template == nil {
		l.byTemplate.Delete(name)
	} else {
		all := removal.Read(template.Conditions)
		l.byTemplate.Store(name, noted{all[source], all.Expired(template.Has)})
	}
	gauge.Add(float64(len(l.of(name).Held()) - len(before)))
}

// survey brings a template's ledger and conditions up to date, and queues the clusters that it may leave.
func (f *Controller) survey(ctx context.Context, key v1alpha1.WorkReference) error {
	var template *work.Template
	var before, after removal.Ledger
	var ready []string
	err := f.Caches.ApplyTemplate(ctx, key, func(current *work.Template) *kube.Write[*work.Template] {
		all, now := removal.Read(current.Conditions), time.Now()
		// Nobody else would clear the hold of a source that has been retired.
		for source, ledger := range all {
			if !f.hasClusters(source) {
				all[source] = removal.Ledger{Expired: ledger.Expired.Binding(current.Has).With(nil, nil, f.exists)}
			}
		}
		template, before = current, all[f.Source]
		after = before.Next(f.facts(template), now)
		ready, after.Stalled = f.sortReleased(template, after.Released, now)
		after.Expired = f.expiries(template, before.Expired, now)
		all[f.Source] = after
		return f.report(template, all)
	})
	if err != nil || template == nil {
		return err
	}
	f.announce(ctx, template, before, after)
	for _, cluster := range ready {
		f.clusters.Add(cluster)
	}
	if delay, due := after.Due(time.Now()); due {
		f.surveys.AddAfter(key, delay)
	}
	return nil
}

func (f *Controller) exists(cluster string) bool { return f.Clusters.Get("", cluster) != nil }

func (f *Controller) hasClusters(source string) bool {
	return slices.ContainsFunc(f.Clusters.All(), func(cluster *clusterv1.ManagedCluster) bool { return handlers.Ours(cluster, source) })
}

func (f *Controller) facts(template *work.Template) removal.Facts {
	facts := removal.Facts{Having: sets.New[string](), Leaving: sets.New[string](), Approval: template.Approval}
	for _, user := range f.Caches.Users(template.Reference()) {
		cluster, ref := f.Clusters.Get("", user.Cluster), f.Caches.References.Get(user.Cluster, user.Name)
		if !handlers.Served(cluster, f.Source) || cluster.DeletionTimestamp != nil || ref == nil || ref.Terminating() || *ref.Template != template.Reference() {
			continue
		}
		facts.Having.Insert(cluster.Name)
		if ref.FannedOut() && template.Deselects(cluster) {
			facts.Leaving.Insert(cluster.Name)
		}
	}
	return facts
}

// sortReleased returns the released clusters that wait for nothing, and a message about those that have waited long.
func (f *Controller) sortReleased(template *work.Template, released removal.Batches, now time.Time) (ready []string, stalled string) {
	waiting, example := sets.New[string](), ""
	for _, batch := range released {
		for _, name := range batch.Clusters {
			cluster := f.Clusters.Get("", name)
			if cluster == nil {
				continue
			}
			if awaited := f.awaited(cluster, template, batch.At); awaited == nil {
				ready = append(ready, name)
			} else if now.Sub(batch.At) >= stalledAfter {
				waiting.Insert(name)
				example = cmp.Or(example, fmt.Sprintf("%s has yet to apply template %s, and `ocm-bridge status %[1]s` says why.", name, awaited.Reference()))
			}
		}
	}
	if len(waiting) == 0 {
		return ready, ""
	}
	return ready, fmt.Sprintf("The removal from %s waits until what they gained is applied: %s", removal.Some(waiting), example)
}

// report returns the write that stores the ledgers and keeps FannedOut true to them and to the selector, if one is due.
func (f *Controller) report(template *work.Template, all removal.Ledgers) *kube.Write[*work.Template] {
	ours, problem := all.Pages(), template.Problem
	if template.Selector != nil {
		problem = all.Problem(template.Reference(), template.Selector.String())
	}
	if problem != nil {
		ours = append(ours, *problem)
	}
	if stored := meta.FindStatusCondition(template.Conditions, v1alpha1.ConditionFannedOut); template.Problem != nil && (stored == nil || stored.Message != problem.Message) {
		f.Log.Warn("a template is not fanned out", "template", template.Reference(), "cause", problem.Message)
	}
	return works.SetConditions(template, func(c metav1.Condition) bool { return c.Type == v1alpha1.ConditionFannedOut || removal.IsPage(c) }, ours)
}

// announce says when a hold begins or ends, and when a removal stalls.
func (f *Controller) announce(ctx context.Context, template *work.Template, before, after removal.Ledger) {
	log := f.Log.With("template", template.Reference().String())
	switch approved := before.Held().Intersection(after.Released.Clusters()); {
	case len(approved) > 0:
		log.Info("a held removal is approved", "id", before.Hold.ID, "clusters", len(approved))
	case before.Hold != nil && after.Hold == nil:
		log.Info("a held removal is undone")
	case before.Hold == nil && after.Hold != nil:
		why := after.Why(template.Selector.String())
		log.Warn("a removal is held", "cause", why)
		f.Caches.Warn(ctx, template, v1alpha1.ReasonRemovalHeld, fmt.Sprintf("%s Undo the edit, or run `ocm-bridge rollout approve %s`.", why, template.Reference()), log)
	}
	if before.Stalled == "" && after.Stalled != "" {
		log.Warn("a removal waits", "cause", after.Stalled)
	}
}
