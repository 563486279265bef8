package work

import (
	jsonv1 "encoding/json"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// The agent stops applying what is Complete, but forgets that when it restarts.
// Sent as it was, a finished Job would run again; withheld, it would be evicted.
// So the hub remembers what has finished, and sends that part as read-only.

// A Finished is a manifest that the agent no longer applies.
type Finished struct {
	ID      workv1.ResourceIdentifier
	Version int64 // at which the agent found it Complete
	Gone    bool  // its resource has been cleaned up
}

func identify(resource workv1.ManifestResourceMeta) workv1.ResourceIdentifier {
	return workv1.ResourceIdentifier{Group: resource.Group, Resource: resource.Resource, Namespace: resource.Namespace, Name: resource.Name}
}

func finishedManifests(status workv1.ManifestWorkStatus) (finished []Finished) {
	whole := meta.IsStatusConditionTrue(status.Conditions, workv1.WorkComplete)
	for _, manifest := range status.ResourceStatus.Manifests {
		if whole || meta.IsStatusConditionTrue(manifest.Conditions, workv1.ManifestComplete) {
			finished = append(finished, Finished{
				ID: identify(manifest.ResourceMeta), Version: trueAt(manifest.Conditions, workv1.ManifestComplete),
				Gone: meta.IsStatusConditionFalse(manifest.Conditions, workv1.ManifestAvailable),
			})
		}
	}
	return finished
}

// finished reports whether part of the work must not run again. As on the agent, that holds until the rules are removed.
func (o *Offer) finished() bool {
	return len(o.Status.Finished) > 0 && o.Spec != nil && o.Spec.completes()
}

// MustReapply reports whether the agent has to be made to apply the spec afresh.
// It never looks at finished manifests again, so an orphan policy would not reach them.
func (o *Offer) MustReapply() bool { return o.finished() && o.Spec.Orphans && !o.Applied() }

// WireRevision is the revision that the spec is sent with.
func (o *Offer) WireRevision() string {
	switch {
	case o.MustReapply():
		return o.Revision + wire.ReappliedSuffix
	case o.finished():
		return o.Revision + wire.ReadOnlySuffix
	default:
		return o.Revision
	}
}

// Satisfied reports whether an edge that echoes revision needs no spec.
func (o *Offer) Satisfied(revision string) bool {
	return revision == o.WireRevision() ||
		o.finished() && !o.MustReapply() && (revision == o.Revision || revision == o.Revision+wire.ReappliedSuffix)
}

// keepComplete puts back the Complete conditions that a status lacks: a delayed one, or that of a
// restarted agent whose finished resource is gone. Only its verdict on a later version takes them away.
func (o *Offer) keepComplete(status *workv1.ManifestWorkStatus) {
	if !o.finished() {
		return
	}
	keep := func(conditions *[]metav1.Condition, stored metav1.Condition) {
		reported := meta.FindStatusCondition(*conditions, stored.Type)
		if reported == nil {
			*conditions = append(*conditions, stored)
		} else if reported.Status != metav1.ConditionTrue && reported.ObservedGeneration <= stored.ObservedGeneration {
			*reported = stored
		}
	}
	if whole := meta.FindStatusCondition(o.Status.Conditions, workv1.WorkComplete); whole != nil && whole.Status == metav1.ConditionTrue {
		keep(&status.Conditions, *whole)
		return
	}
	for _, finished := range o.Status.Finished {
		for i := range status.ResourceStatus.Manifests {
			manifest := &status.ResourceStatus.Manifests[i]
			judgedAgain := o.Version > finished.Version && meta.IsStatusConditionTrue(manifest.Conditions, workv1.ManifestAvailable)
			if identify(manifest.ResourceMeta) == finished.ID && !judgedAgain {
				keep(&manifest.Conditions, metav1.Condition{
					Type: workv1.ManifestComplete, Status: metav1.ConditionTrue, ObservedGeneration: finished.Version,
					Reason: "CompletedEarlier", Message: "The agent reported the manifest as Complete before",
					LastTransitionTime: o.CreationTimestamp, // a fixed time, or the same report would be written again and again
				})
			}
		}
	}
}

// payload returns the spec with an update strategy for each finished manifest.
// The new entries come first, because the agent takes the first strategy that matches.
func (o *Offer) payload() ([]byte, error) {
	if !o.finished() || o.Spec.Payload == nil {
		return o.Content(), nil
	}
	var bundle wire.Bundle
	if err := json.Unmarshal(o.Content(), &bundle); err != nil {
		return nil, err
	}
	own := map[workv1.ResourceIdentifier]workv1.ManifestConfigOption{}
	for _, raw := range slices.Backward(bundle.ManifestConfigs) {
		var config workv1.ManifestConfigOption
		if err := json.Unmarshal(raw, &config); err != nil {
			return nil, err
		}
		own[config.ResourceIdentifier] = config
	}
	configs := make([]jsontext.Value, len(o.Status.Finished))
	for i, finished := range o.Status.Finished {
		config := own[finished.ID] // keeps its feedback and condition rules
		config.ResourceIdentifier = finished.ID
		readOnly := config.UpdateStrategy != nil && config.UpdateStrategy.Type == workv1.UpdateStrategyTypeReadOnly
		config.UpdateStrategy = &workv1.UpdateStrategy{Type: workv1.UpdateStrategyTypeReadOnly}
		if o.MustReapply() && !finished.Gone && !readOnly {
			config.UpdateStrategy.Type = workv1.UpdateStrategyTypeCreateOnly // changes nothing but the owner references
		}
		var err error
		if configs[i], err = jsonv1.Marshal(config); err != nil {
			return nil, err
		}
	}
	bundle.ManifestConfigs = slices.Concat(configs, bundle.ManifestConfigs)
	return json.Marshal(bundle, jsontext.PreserveRawStrings(true))
}
