package simedge

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

func (a *Agent) adopt(w *work) {
	if !w.deleting() && !w.adopted() {
		w.meta.Finalizers = append(slices.Clip(w.meta.Finalizers), workv1.ManifestWorkFinalizer)
		w.writes++
		a.after(a.config.Timing.Apply, apply, w.meta.Name)
	}
}

func complete(conditions []metav1.Condition) bool {
	return meta.IsStatusConditionTrue(conditions, workv1.WorkComplete)
}

// apply never touches a completed work, so its Applied condition and its owner references stay as they were.
func (a *Agent) apply(w *work) bool {
	if w.deleting() || !w.adopted() || complete(w.status.Conditions) || len(w.meta.Name) > maxWorkName {
		return true
	}
	// An owner that is being deleted is used all the same, and takes the new resources with it.
	key := a.keyOf(w.meta.Name)
	owner := a.applied[key]
	if owner == nil {
		owner = &appliedWork{owned: map[ResourceID]*resource{}}
		a.applied[key] = owner
	}
	next := w.status.clone()
	before := make(map[ResourceID]workv1.ManifestCondition, len(next.ResourceStatus))
	for _, entry := range next.ResourceStatus {
		before[idOf(entry)] = entry
	}
	next.ResourceStatus = nil
	generation := w.meta.Generation
	applied := condition(workv1.WorkApplied, true, generation, "AppliedManifestWorkComplete", "Apply manifest work complete")
	listed := make(map[ResourceID]bool, len(w.spec.manifests))
	for _, m := range w.spec.manifests {
		listed[m.id] = true
		entry := before[m.id]
		entry.ResourceMeta = m.meta
		result := condition(workv1.ManifestApplied, true, generation, "AppliedManifestComplete", "Apply manifest complete")
		if !complete(entry.Conditions) {
			if err := a.admit(w, m); err != nil {
				result = condition(workv1.ManifestApplied, false, generation, "AppliedManifestFailed", "Failed to apply manifest: "+err.Error())
				applied = condition(workv1.WorkApplied, false, generation, "AppliedManifestWorkFailed", "Failed to apply manifest work")
				a.after(a.config.Timing.Reapply, apply, w.meta.Name)
			} else {
				a.write(w, m, owner)
			}
		}
		entry.Conditions = slices.DeleteFunc(slices.Clone(entry.Conditions), func(c metav1.Condition) bool {
			return c.Type == workv1.ManifestApplied && c.ObservedGeneration != generation
		})
		a.setCondition(&entry.Conditions, result)
		next.ResourceStatus = append(next.ResourceStatus, entry)
	}
	a.setCondition(&next.Conditions, applied)
	if !owner.deleting {
		a.release(owner, listed, Incident{Cause: Pruned, Work: w.meta.Name, ByUID: w.uid()})
	}
	return a.setStatus(w, next)
}

func (a *Agent) admit(w *work, m manifest) error {
	if w.spec.executor {
		return errors.New("not allowed to apply the resource")
	}
	if a.config.Admit != nil {
		return a.config.Admit(m.id)
	}
	return nil
}

func idOf(entry workv1.ManifestCondition) ResourceID {
	m := entry.ResourceMeta
	return ResourceID{Group: m.Group, Resource: m.Resource, Namespace: m.Namespace, Name: m.Name}
}

// observe stamps the work's current generation on what it sees, whether or not that generation is applied.
func (a *Agent) observe(w *work) bool {
	if !w.adopted() || meta.FindStatusCondition(w.status.Conditions, workv1.WorkApplied) == nil {
		return true
	}
	rules := map[ResourceID]*workv1.ConditionRule{}
	for _, m := range w.spec.manifests {
		if m.complete != nil {
			rules[m.id] = m.complete
		}
	}
	next := w.status.clone()
	missing, ruled, done := 0, 0, 0
	for i := range next.ResourceStatus {
		entry := &next.ResourceStatus[i]
		if id := idOf(*entry); a.read(id, w) != nil {
			a.observeResource(entry, rules[id], w.meta.Generation)
		} else {
			missing++
			a.setCondition(&entry.Conditions, condition(workv1.ManifestAvailable, false, 0, "ResourceNotAvailable", "Resource is not available"))
		}
		if meta.FindStatusCondition(entry.Conditions, workv1.ManifestComplete) != nil {
			ruled++
		}
		if complete(entry.Conditions) {
			done++
		}
	}
	available := condition(workv1.WorkAvailable, true, w.meta.Generation, "ResourcesAvailable", "All resources are available")
	if missing > 0 {
		a.after(a.config.Timing.Reapply, apply, w.meta.Name)
		available = condition(workv1.WorkAvailable, false, w.meta.Generation, "ResourcesNotAvailable",
			fmt.Sprintf("%d of %d resources are not available", missing, len(next.ResourceStatus)))
	}
	a.setCondition(&next.Conditions, available)
	if ruled > 0 {
		a.setCondition(&next.Conditions, condition(workv1.WorkComplete, done == ruled, w.meta.Generation,
			"ConditionRulesAggregated", fmt.Sprintf("Aggregated from %d manifest conditions", ruled)))
	} else {
		meta.RemoveStatusCondition(&next.Conditions, workv1.WorkComplete)
	}
	return a.setStatus(w, next)
}

func (a *Agent) observeResource(entry *workv1.ManifestCondition, rule *workv1.ConditionRule, generation int64) {
	a.setCondition(&entry.Conditions, condition(workv1.ManifestAvailable, true, 0, "ResourceAvailable", "Resource is available"))
	a.setCondition(&entry.Conditions, condition("StatusFeedbackSynced", true, 0, "NoStatusFeedbackSynced", ""))
	if size := a.config.StatusPadding; size > 0 && entry.ResourceMeta.Ordinal == 0 && entry.StatusFeedbacks.Values == nil {
		entry.StatusFeedbacks.Values = []workv1.FeedbackValue{feedback("padding", strings.Repeat("x", size))}
	}
	if rule == nil {
		meta.RemoveStatusCondition(&entry.Conditions, workv1.ManifestComplete)
		return
	}
	id := idOf(*entry)
	if slices.Equal(rule.CelExpressions, []string{"true"}) {
		a.finished[id] = true
	}
	a.setCondition(&entry.Conditions, condition(workv1.ManifestComplete, a.finished[id], generation, "ConditionRuleEvaluated", ""))
}
