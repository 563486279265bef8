package handlers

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

func identify(resource workv1.ManifestResourceMeta) workv1.ResourceIdentifier {
	return workv1.ResourceIdentifier{Group: resource.Group, Resource: resource.Resource, Namespace: resource.Namespace, Name: resource.Name}
}

// finishedManifests returns what the agent no longer applies, and at which version it found that.
func finishedManifests(status workv1.ManifestWorkStatus) (finished []workv1.ResourceIdentifier, version int64) {
	whole := trueAt(status.Conditions, workv1.WorkComplete)
	for _, manifest := range status.ResourceStatus.Manifests {
		if at := max(whole, trueAt(manifest.Conditions, workv1.ManifestComplete)); at > 0 {
			finished, version = append(finished, identify(manifest.ResourceMeta)), max(version, at)
		}
	}
	return finished, version
}

// keepComplete puts back the Complete conditions that a restarted agent has
// forgotten, and cannot work out again once the finished resource is cleaned up.
// since must be a fixed time, or the same report would be written again and again.
func keepComplete(status *workv1.ManifestWorkStatus, stored Summary, since metav1.Time) {
	whole := meta.FindStatusCondition(stored.Conditions, workv1.WorkComplete)
	if whole != nil && whole.Status == metav1.ConditionTrue {
		if !meta.IsStatusConditionTrue(status.Conditions, workv1.WorkComplete) {
			meta.RemoveStatusCondition(&status.Conditions, workv1.WorkComplete)
			status.Conditions = append(status.Conditions, *whole)
		}
		return
	}
	for i := range status.ResourceStatus.Manifests {
		manifest := &status.ResourceStatus.Manifests[i]
		if slices.Contains(stored.Finished, identify(manifest.ResourceMeta)) && !meta.IsStatusConditionTrue(manifest.Conditions, workv1.ManifestComplete) {
			meta.SetStatusCondition(&manifest.Conditions, metav1.Condition{
				Type: workv1.ManifestComplete, Status: metav1.ConditionTrue, ObservedGeneration: stored.FinishedAt,
				LastTransitionTime: since, Reason: "CompletedEarlier", Message: "Manifest was Complete before the agent restarted",
			})
		}
	}
}

// withStrategy returns payload with the given update strategy for resources.
// The new entries come first, because the agent takes the first strategy that matches.
func withStrategy(payload []byte, resources []workv1.ResourceIdentifier, strategy workv1.UpdateStrategyType) ([]byte, error) {
	var bundle wire.Bundle
	if err := json.Unmarshal(payload, &bundle); err != nil {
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
	configs := make([]jsontext.Value, len(resources))
	for i, resource := range resources {
		config := own[resource] // keeps its feedback and condition rules
		config.ResourceIdentifier, config.UpdateStrategy = resource, &workv1.UpdateStrategy{Type: strategy}
		var err error
		if configs[i], err = jsonv1.Marshal(config); err != nil {
			return nil, err
		}
	}
	bundle.ManifestConfigs = slices.Concat(configs, bundle.ManifestConfigs)
	return json.Marshal(bundle, jsontext.PreserveRawStrings(true))
}
