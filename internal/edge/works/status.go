package works

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/apply"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/health"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/rules"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// maxMessage keeps a status small. An API server's error can quote the whole object.
const maxMessage = 1024

// The reasons are those of OCM's agent, which users' tools read.
func condition(kind string, holds bool, reason, format string, args ...any) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, args...)}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	return c
}

// status describes a live work.
func (w *work) status() wire.BundleStatus {
	before := make(map[workv1.ManifestResourceMeta]*workv1.ManifestCondition, len(w.lastStatus.ResourceStatus))
	for i, entry := range w.lastStatus.ResourceStatus {
		entry.ResourceMeta.Ordinal = 0
		before[entry.ResourceMeta] = &w.lastStatus.ResourceStatus[i]
	}
	var status wire.BundleStatus
	for _, m := range w.manifests {
		status.ResourceStatus = append(status.ResourceStatus, w.manifestStatus(m, before))
	}
	conditions := append([]metav1.Condition{w.applied(), w.available()}, rules.Aggregate(status.ResourceStatus)...)
	if meta.FindStatusCondition(conditions, v1alpha1.ConditionReady) == nil { // a user's own rule of that name wins
		conditions = append(conditions, w.ready())
	}
	// A time to live counts from this, so it must survive restarts.
	if complete := meta.FindStatusCondition(conditions, workv1.WorkComplete); complete != nil && complete.Status == metav1.ConditionTrue {
		for _, run := range w.record.Runs {
			if run.Complete != nil && run.Complete.LastTransitionTime.After(complete.LastTransitionTime.Time) {
				complete.LastTransitionTime = run.Complete.LastTransitionTime
			}
		}
	}
	status.Conditions = w.stamp(conditions, w.lastStatus.Conditions)
	w.lastStatus = status
	return status
}

func (w *work) manifestStatus(m *manifest, before map[workv1.ManifestResourceMeta]*workv1.ManifestCondition) workv1.ManifestCondition {
	id := m.ref.ID()
	entry := workv1.ManifestCondition{
		ResourceMeta:    workv1.ManifestResourceMeta{Group: m.Group, Version: m.Version, Kind: m.Kind, Resource: id.Resource, Namespace: id.Namespace, Name: m.Name},
		StatusFeedbacks: workv1.StatusFeedbackResult{Values: m.feedback},
	}
	last := cmp.Or(before[entry.ResourceMeta], &workv1.ManifestCondition{})
	entry.ResourceMeta.Ordinal = int32(m.Ordinal) //nolint:gosec // a work is too small to overflow it

	applied := condition(workv1.ManifestApplied, true, workv1.AppliedManifestComplete, "")
	if m.err != nil {
		failure, _ := errors.AsType[apply.Failure](m.err)
		applied = condition(workv1.ManifestApplied, false, cmp.Or(failure.Reason, workv1.AppliedManifestFailed), "%v", m.err)
	}
	conditions := []metav1.Condition{applied, condition(workv1.ManifestAvailable, false, "ResourceNotAvailable", "The resource does not exist")}
	if m.object != nil {
		synced := m.synced
		if !equality.Semantic.DeepEqual(m.feedback, last.StatusFeedbacks.Values) {
			synced.LastTransitionTime = metav1.Now().Rfc3339Copy() // it says how fresh the values are
		}
		conditions = []metav1.Condition{applied, condition(workv1.ManifestAvailable, true, "ResourceAvailable", ""), synced}
	}
	conditions = append(conditions, m.conditions...)
	if complete := w.record.Runs[m.Key()].Complete; complete != nil && m.Settings(m.ref).Completes() {
		conditions = append(slices.DeleteFunc(conditions, func(c metav1.Condition) bool { return c.Type == complete.Type }), *complete)
	}
	entry.Conditions = w.stamp(conditions, last.Conditions)
	return entry
}

// stamp gives conditions the work's version and a bounded message, and those without a time that of their last change.
func (w *work) stamp(conditions, before []metav1.Condition) []metav1.Condition {
	for i := range conditions {
		c := &conditions[i]
		c.ObservedGeneration = w.record.Delivery.Version
		if len(c.Message) > maxMessage { // the cause is as often at the end
			c.Message = c.Message[:maxMessage/2] + " … " + c.Message[len(c.Message)-maxMessage/2:]
		}
		c.Message = strings.ToValidUTF8(c.Message, "")
		if last := meta.FindStatusCondition(before, c.Type); c.LastTransitionTime.IsZero() && last != nil && last.Status == c.Status {
			c.LastTransitionTime = last.LastTransitionTime
		} else if c.LastTransitionTime.IsZero() {
			c.LastTransitionTime = metav1.Now().Rfc3339Copy()
		}
	}
	return conditions
}

// firstOf returns the first manifest that matches, and words for how many more do.
func (w *work) firstOf(match func(*manifest) bool) (first *manifest, more string) {
	matching := slices.DeleteFunc(slices.Clone(w.manifests), func(m *manifest) bool { return !match(m) })
	if len(matching) == 0 {
		return nil, ""
	}
	return matching[0], andMore(len(matching))
}

func andMore(count int) string {
	if count <= 1 {
		return ""
	}
	return fmt.Sprintf(" (and %d more)", count-1)
}

func (w *work) applied() metav1.Condition {
	if m, more := w.firstOf(func(m *manifest) bool { return m.err != nil }); m != nil {
		return condition(workv1.WorkApplied, false, "AppliedManifestWorkFailed", "%s: %v%s", m.ref, m.err, more)
	}
	applied := condition(workv1.WorkApplied, true, "AppliedManifestWorkComplete", "All manifests are applied")
	if m, more := w.firstOf(func(m *manifest) bool { return w.record.Runs[m.Key()].Complete != nil }); w.complete() {
		applied.Message = "The work has completed, and is no longer updated"
	} else if m != nil {
		applied.Message += fmt.Sprintf(". %s has completed, and is no longer updated%s", m.ref, more)
	}
	if m, more := w.firstOf(func(m *manifest) bool { return m.protected }); m != nil {
		applied.Message += fmt.Sprintf(". %s is the agent's own, and stays when the work goes%s", m.ref, more)
	}
	if i := slices.IndexFunc(w.leftovers, func(l *leftover) bool { return l.Removal == apply.Needed }); i >= 0 {
		applied.Message += ". " + w.leftovers[i].String()
	}
	return applied
}

func (w *work) available() metav1.Condition {
	if m, more := w.firstOf(func(m *manifest) bool { return m.object == nil }); m != nil {
		return condition(workv1.WorkAvailable, false, "ResourcesNotAvailable", "%s does not exist%s", m.ref, more)
	}
	return condition(workv1.WorkAvailable, true, "ResourcesAvailable", "All resources exist")
}

// ready is the health of the least healthy resource.
func (w *work) ready() metav1.Condition {
	complete := w.complete()
	healthOf := func(m *manifest) health.Result {
		switch run := w.record.Runs[m.Key()]; {
		case m.err != nil:
			return health.Result{Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonApplyFailed, Message: m.err.Error()}
		case m.object != nil:
			return m.ready
		case run.Complete != nil || complete || w.finishedOnHub(m): // it has been cleaned up
			return cmp.Or(run.Ready, health.Result{Status: metav1.ConditionTrue})
		default:
			return health.Result{Status: metav1.ConditionUnknown, Reason: v1alpha1.ReasonProgressing, Message: "it does not exist"}
		}
	}
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonReady, Message: "All resources are ready"}
	for _, ready.Status = range []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionUnknown} {
		if m, more := w.firstOf(func(m *manifest) bool { return healthOf(m).Status == ready.Status }); m != nil {
			ready.Reason, ready.Message = healthOf(m).Reason, fmt.Sprintf("%s: %s%s", m.ref, healthOf(m).Message, more)
			return ready
		}
	}
	if going := slices.DeleteFunc(slices.Clone(w.leftovers), func(l *leftover) bool { return l.Removal == apply.Needed }); len(going) > 0 {
		ready.Reason, ready.Message = v1alpha1.ReasonProgressing, describe(going)
		return ready
	}
	ready.Status = metav1.ConditionTrue
	return ready
}

// finishedOnHub reports whether the hub sends a manifest as ReadOnly because it completed under an agent before us.
func (w *work) finishedOnHub(m *manifest) bool {
	return wire.HasFinished(w.record.Delivery.Labels[v1alpha1.RevisionLabel]) && m.Settings(m.ref).Strategy == workv1.UpdateStrategyTypeReadOnly
}

// describe names the leftover that holds up the others.
func describe(leftovers []*leftover) string {
	first := slices.MaxFunc(leftovers, func(a, b *leftover) int { return cmp.Compare(a.wave(), b.wave()) })
	return first.String() + andMore(len(leftovers))
}

func (w *work) deletingStatus() wire.BundleStatus {
	deleting := condition(workv1.WorkDeleting, true, "WorkDeleting", "%s", describe(w.leftovers))
	w.lastStatus.Conditions = w.stamp([]metav1.Condition{deleting}, w.lastStatus.Conditions)
	return wire.BundleStatus{Conditions: w.lastStatus.Conditions}
}

// failedStatus is for a work of which nothing could be tried.
func (w *work) failedStatus(err error) wire.BundleStatus {
	w.lastStatus.Conditions = w.stamp([]metav1.Condition{
		condition(workv1.WorkApplied, false, "AppliedManifestWorkFailed", "%v", err),
		condition(v1alpha1.ConditionReady, false, v1alpha1.ReasonApplyFailed, "%v", err),
	}, w.lastStatus.Conditions)
	return w.lastStatus
}

// resources lists what exists of the work, for its AppliedManifestWork.
func (w *work) resources() (resources []workv1.AppliedManifestResourceMeta) {
	for _, m := range w.manifests {
		if m.object != nil {
			resources = append(resources, workv1.AppliedManifestResourceMeta{ResourceIdentifier: m.ref.ID(), Version: m.ref.Kind.Version, UID: string(m.object.UID)})
		}
	}
	for _, l := range w.leftovers {
		if l.Object != nil {
			resources = append(resources, workv1.AppliedManifestResourceMeta{ResourceIdentifier: l.Ref.ID(), Version: l.Ref.Kind.Version, UID: string(l.Object.UID)})
		}
	}
	return resources
}
