package simedge

import (
	"encoding/json"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	workv1 "open-cluster-management.io/api/work/v1"
)

// The stock agent's limits. They are stated apart from package wire, which the simulator is there to check.
const (
	maxManifestBytes = 500 * 1024
	maxWorkName      = 253 - len("-") - 64 // an AppliedManifestWork's name starts with a SHA-256
)

type spec struct {
	payload   []byte
	manifests []manifest
	executor  bool
}

type manifest struct {
	raw      []byte
	id       ResourceID
	meta     workv1.ManifestResourceMeta
	orphan   bool
	strategy workv1.UpdateStrategyType
	complete *workv1.ConditionRule
}

// parseSpec returns nil for a payload that the stock agent drops.
func parseSpec(payload []byte) *spec {
	var bundle struct {
		Manifests       []workv1.Manifest             `json:"manifests"`
		DeleteOption    *workv1.DeleteOption          `json:"deleteOption"`
		ManifestConfigs []workv1.ManifestConfigOption `json:"manifestConfigs"`
		Executer        *workv1.ManifestWorkExecutor  `json:"executer"`
	}
	if json.Unmarshal(payload, &bundle) != nil || len(bundle.Manifests) == 0 {
		return nil
	}
	s := &spec{payload: payload, executor: bundle.Executer != nil}
	size := 0
	for ordinal, raw := range bundle.Manifests {
		m, ok := parseManifest(raw.Raw, ordinal)
		// Size is the protobuf size: 2 to 4 bytes more than the JSON.
		if size += raw.Size(); !ok || size > maxManifestBytes {
			return nil
		}
		m.orphan = orphans(bundle.DeleteOption, m.id)
		m.configure(bundle.ManifestConfigs)
		s.manifests = append(s.manifests, m)
	}
	return s
}

func parseManifest(raw []byte, ordinal int) (manifest, bool) {
	var object struct {
		APIVersion, Kind string
		Metadata         struct{ Name, GenerateName, Namespace string }
	}
	if json.Unmarshal(raw, &object) != nil || object.Kind == "" || object.Metadata.Name == "" || object.Metadata.GenerateName != "" {
		return manifest{}, false
	}
	plural, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(object.APIVersion, object.Kind))
	id := ResourceID{Group: plural.Group, Resource: plural.Resource, Namespace: object.Metadata.Namespace, Name: object.Metadata.Name}
	return manifest{raw: raw, id: id, meta: workv1.ManifestResourceMeta{
		Ordinal: int32(ordinal), //nolint:gosec // the size limit keeps it small
		Group:   id.Group, Version: plural.Version, Kind: object.Kind, Resource: id.Resource, Namespace: id.Namespace, Name: id.Name,
	}}, true
}

func orphans(option *workv1.DeleteOption, id ResourceID) bool {
	switch {
	case option == nil || option.PropagationPolicy == workv1.DeletePropagationPolicyTypeForeground:
		return false
	case option.PropagationPolicy == workv1.DeletePropagationPolicyTypeOrphan:
		return true
	}
	return option.SelectivelyOrphan != nil && slices.Contains(option.SelectivelyOrphan.OrphaningRules, workv1.OrphaningRule(id))
}

// configure takes the first strategy and the first condition rules that match.
func (m *manifest) configure(configs []workv1.ManifestConfigOption) {
	var rules []workv1.ConditionRule
	for _, config := range configs {
		id := config.ResourceIdentifier
		if id.Group != m.id.Group || id.Resource != m.id.Resource || !matches(id.Namespace, m.id.Namespace) || !matches(id.Name, m.id.Name) {
			continue
		}
		if m.strategy == "" && config.UpdateStrategy != nil {
			m.strategy = config.UpdateStrategy.Type
		}
		if len(rules) == 0 {
			rules = config.ConditionRules
		}
	}
	for _, rule := range rules {
		if rule.Condition == workv1.ManifestComplete {
			m.complete = &rule
		}
	}
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // a bad pattern matches nothing
	return matched
}
