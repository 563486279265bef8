package works

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/apply"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/health"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/rules"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 30 * time.Second
	// quietFailures are not reported. A CRD or a namespace takes a moment before it can be used.
	quietFailures = 3
	// pollInterval is for a kind that the agent may not watch, and for a health that time alone can change.
	pollInterval = 15 * time.Second
)

var errVanished = errors.New("it was removed while the agent was not watching, and may have completed, so it is not run again. Change its manifest to run it")

// A manifest is one resource of a live work, as it was last seen.
type manifest struct {
	*apply.Manifest
	work      string
	ref       live.Ref
	protected bool         // the agent needs the resource itself
	object    *live.Object // nil if it does not exist
	againAt   time.Time    // when to look again although nothing has changed

	// appliedTo is what the last successful pass rested on. While that stays the same, there is nothing to do.
	appliedTo basis
	err       error
	failures  int

	feedback   []workv1.FeedbackValue
	synced     metav1.Condition
	conditions []metav1.Condition // by its rules
	ready      health.Result
}

type basis struct {
	object string // its resourceVersion
	owner  string // its UID
	shared bool   // with another manifest, which may change at any time
}

func (a *Agent) applyManifests(ctx context.Context, w *work, owner apply.Owner) {
	for _, m := range w.manifests {
		a.noteDeparture(w, m)
	}
	complete := w.complete()
	for _, wave := range apply.InWaves(w.manifests, func(m *manifest) int { return apply.Wave(m.Group, m.Kind) }) {
		apply.Together(wave, func(m *manifest) { a.applyManifest(ctx, m, owner, w.record.Runs[m.Key()], complete) })
	}
	for _, m := range w.manifests {
		if m.object != nil && m.Readable() && m.ready.Status != metav1.ConditionTrue {
			m.ready = a.health.Check(w.name, m.object.Content())
			if m.ready.Status == metav1.ConditionUnknown && m.againAt.IsZero() {
				m.againAt = time.Now().Add(pollInterval)
			}
		}
		w.noteRun(m)
	}
}

func (a *Agent) applyManifest(ctx context.Context, m *manifest, owner apply.Owner, run store.Run, workComplete bool) {
	if m.err != nil && time.Now().Before(m.againAt) && !a.changed(ctx, m) {
		return
	}
	var object *live.Object
	var err error
	m.againAt = time.Time{}
	if m.ref, err = a.applier.Locate(ctx, m.Manifest); err == nil {
		m.protected = a.applier.Protects(m.ref) && m.Settings(m.ref).Strategy != workv1.UpdateStrategyTypeReadOnly
		if !a.cluster.Watched(m.ref) {
			m.againAt = time.Now().Add(pollInterval)
		}
		if object, err = a.cluster.Read(ctx, m.ref); err == nil {
			now := basis{owner: string(owner[0].UID), shared: a.applier.Shared(m.ref)}
			if object != nil {
				now.object = object.ResourceVersion
			}
			if now == m.appliedTo && !now.shared {
				return
			}
			object, err = a.applyOnce(ctx, m, owner, run, workComplete)
			if m.appliedTo = now; object != nil {
				m.appliedTo.object = object.ResourceVersion
			}
		} else {
			object = m.object // an API server that is down has not deleted it
		}
	}
	m.observe(object)
	m.settle(err)
}

// applyOnce holds back a manifest that has completed, or may have.
func (a *Agent) applyOnce(ctx context.Context, m *manifest, owner apply.Owner, run store.Run, workComplete bool) (*live.Object, error) {
	settings, vanished := m.Settings(m.ref), false
	object, err := a.applier.Apply(ctx, m.Manifest, m.ref, owner, func(exists bool) (hold bool) {
		if workComplete || !settings.Completes() {
			return workComplete
		} else if run.Complete != nil || exists {
			return run.Complete != nil
		}
		vanished = run.Manifest == m.Digest && a.cluster.Departed(m.ref) == nil
		return vanished || a.completedOnDeparture(m) != nil
	})
	if vanished && err == nil {
		err = errVanished
	}
	return object, err
}

// changed reports whether a failing manifest's resource is another than it failed on.
func (a *Agent) changed(ctx context.Context, m *manifest) bool {
	if !a.cluster.Follows(m.work, m.ref) || !a.cluster.Watched(m.ref) {
		return false
	}
	object, err := a.cluster.Read(ctx, m.ref)
	return err == nil && (a.applier.Shared(m.ref) || (object == nil) != (m.object == nil) || object != nil && object.ResourceVersion != m.object.ResourceVersion)
}

// observe evaluates the manifest's rules. An executor that may not read the resource learns only that it exists.
func (m *manifest) observe(object *live.Object) {
	m.object, m.ready = object, health.Result{}
	settings := m.Settings(m.ref)
	if !m.Readable() || len(settings.Feedback)+len(settings.Conditions) == 0 {
		object = nil
	}
	content := object.Content()
	m.feedback, m.synced = rules.Feedback(settings.Feedback, content)
	m.conditions = rules.Conditions(settings.Conditions, m.ref.Kind.GroupVersion().WithKind(m.Kind), content)
}

func (m *manifest) settle(err error) {
	if m.err = err; err == nil {
		m.failures = 0
		return
	}
	pause := backoff(m.failures)
	if contested, fighting := errors.AsType[apply.Contested](err); fighting {
		pause, m.failures = contested.Pause, quietFailures
	}
	m.appliedTo, m.againAt = basis{}, time.Now().Add(pause)
	m.failures++
}

func backoff(failures int) time.Duration {
	return wait.Jitter(min(firstRetry<<min(failures, 10), maxRetry), 0.2)
}

// settling reports whether a manifest has only just failed, and may well succeed in a moment.
func (w *work) settling() bool {
	return slices.ContainsFunc(w.manifests, func(m *manifest) bool { return m.err != nil && m.failures <= quietFailures })
}

// completedOnDeparture returns the condition Complete if the watch saw the resource go after it had completed.
func (a *Agent) completedOnDeparture(m *manifest) *metav1.Condition {
	settings, last := m.Settings(m.ref), a.cluster.Departed(m.ref)
	if last == nil || !settings.Completes() || !m.Readable() {
		return nil
	}
	return completion(rules.Conditions(settings.Conditions, m.ref.Kind.GroupVersion().WithKind(m.Kind), last.Content()))
}

func completion(conditions []metav1.Condition) *metav1.Condition {
	found := meta.FindStatusCondition(conditions, workv1.ManifestComplete)
	if found == nil || found.Status != metav1.ConditionTrue {
		return nil
	}
	complete := *found
	complete.LastTransitionTime = metav1.Now().Rfc3339Copy()
	return &complete
}

func (a *Agent) noteDeparture(w *work, m *manifest) {
	if run := w.record.Runs[m.Key()]; w.spec.Completes && run.Complete == nil {
		if run.Complete = a.completedOnDeparture(m); run.Complete != nil {
			run.Manifest, run.Ready = m.Digest, a.health.Check(w.name, a.cluster.Departed(m.ref).Content())
			w.record.Runs[m.Key()], w.unsaved, m.appliedTo = run, true, basis{}
		}
	}
}

// noteRun records that the resource of a manifest that can complete has been seen, has completed, and how it ended.
func (w *work) noteRun(m *manifest) {
	if m.object == nil || !m.Settings(m.ref).Completes() {
		return
	}
	before := w.record.Runs[m.Key()]
	run := before
	if m.err == nil {
		run.Manifest = m.Digest
	}
	if run.Complete == nil {
		run.Complete = completion(m.conditions)
	}
	if run.Complete != nil && m.ready.Status != "" && m.ready.Status != metav1.ConditionUnknown {
		run.Ready = m.ready
	}
	if run != before {
		w.record.Runs[m.Key()], w.unsaved = run, true
	}
}

// complete reports whether every manifest that can complete has. None of the work is applied again then.
func (w *work) complete() (complete bool) {
	if !w.spec.Completes {
		return false
	}
	for _, m := range w.manifests {
		if w.record.Runs[m.Key()].Complete != nil {
			complete = true
		} else if m.Settings(m.ref).Completes() {
			return false
		}
	}
	return complete
}
