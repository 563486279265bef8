package apply

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/edge/live"
	"github.com/ocm-mqtt-bridge/bridge/internal/edge/store"
	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
)

// A Spec is one version of a work, parsed. It is never changed.
type Spec struct {
	Work      string
	Manifests []*Manifest
	// Completes is true if it has a rule for the condition Complete.
	Completes bool

	serial       int64
	deleteOption workv1.DeleteOption
	configs      []workv1.ManifestConfigOption
	executor     *workv1.ManifestWorkExecutor
}

// A Manifest is one resource of a Spec.
type Manifest struct {
	store.Resource
	Ordinal int
	Digest  string

	spec *Spec
	json []byte
	// hasOwners is true if it names owners of its own, with which the resource would be deleted.
	hasOwners bool
	settings  atomic.Pointer[Settings]
	// authorized is true while the last check has found that the work's executor may apply it.
	authorized atomic.Bool
}

// Parse reads a delivery. One without a spec has no manifests.
func Parse(work string, delivery *store.Delivery) (*Spec, error) {
	spec := &Spec{Work: work, serial: delivery.Serial}
	if len(delivery.Spec) == 0 {
		return spec, nil
	}
	var bundle struct {
		Manifests    []jsontext.Value              `json:"manifests"`
		DeleteOption workv1.DeleteOption           `json:"deleteOption"`
		Configs      []workv1.ManifestConfigOption `json:"manifestConfigs"`
		Executor     *workv1.ManifestWorkExecutor  `json:"executer"`
	}
	if err := json.Unmarshal(delivery.Spec, &bundle); err != nil {
		return nil, fmt.Errorf("it is not a ManifestWork's spec: %.200s", err.Error())
	} else if len(bundle.Manifests) == 0 {
		return nil, fmt.Errorf("work %s has no manifests", work)
	}
	spec.deleteOption, spec.configs, spec.executor = bundle.DeleteOption, bundle.Configs, bundle.Executor
	spec.Completes = slices.ContainsFunc(spec.configs, func(c workv1.ManifestConfigOption) bool { return completes(c.ConditionRules) })
	for i, raw := range bundle.Manifests {
		head, err := kube.JSON[struct {
			metav1.TypeMeta `json:",inline"`
			Metadata        struct {
				Namespace string           `json:"namespace"`
				Name      string           `json:"name"`
				Owners    []jsontext.Value `json:"ownerReferences"`
			} `json:"metadata"`
		}](raw)
		if err != nil || head.Kind == "" || head.Metadata.Name == "" {
			return nil, fmt.Errorf("manifest %d needs a kind and a metadata.name", i)
		}
		gvk := head.GroupVersionKind()
		spec.Manifests = append(spec.Manifests, &Manifest{
			Resource: store.Resource{Group: gvk.Group, Version: gvk.Version, Kind: head.Kind, Namespace: head.Metadata.Namespace, Name: head.Metadata.Name},
			Ordinal:  i, Digest: fmt.Sprintf("%.12x", sha256.Sum256(raw)), spec: spec, json: raw, hasOwners: len(head.Metadata.Owners) > 0,
		})
	}
	return spec, nil
}

// GuessRef is where the resource would be, for as long as the cluster does not serve its kind.
func (m *Manifest) GuessRef() live.Ref {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: m.Group, Version: m.Version, Kind: m.Kind})
	return live.Kind{Resource: kube.Resource{GroupVersionResource: plural, Kind: m.Kind}, Namespaced: m.Namespace != ""}.At(m.Namespace, m.Name)
}

// Settings are what a spec's manifestConfigs say about one resource.
type Settings struct {
	Strategy   workv1.UpdateStrategyType
	Feedback   []workv1.FeedbackRule
	Conditions []workv1.ConditionRule

	id           workv1.ResourceIdentifier
	manager      string
	force        bool
	ignoreFields []workv1.IgnoreField
}

// Completes reports whether the resource has a rule for the condition Complete.
func (s *Settings) Completes() bool { return completes(s.Conditions) }

func completes(rules []workv1.ConditionRule) bool {
	return slices.ContainsFunc(rules, func(rule workv1.ConditionRule) bool { return rule.Condition == workv1.ManifestComplete })
}

// Settings takes the strategy, the feedback rules and the condition rules each from the first config that matches and has them.
func (m *Manifest) Settings(ref live.Ref) *Settings {
	id := ref.ID()
	if known := m.settings.Load(); known != nil && known.id == id {
		return known
	}
	settings := &Settings{id: id, Strategy: workv1.UpdateStrategyTypeUpdate, manager: workv1.DefaultFieldManager, force: true}
	var strategy *workv1.UpdateStrategy
	for _, config := range slices.Backward(m.spec.configs) {
		if !matches(config.ResourceIdentifier, id) {
			continue
		}
		if config.UpdateStrategy != nil {
			strategy = config.UpdateStrategy
		}
		if len(config.FeedbackRules) > 0 {
			settings.Feedback = config.FeedbackRules
		}
		if len(config.ConditionRules) > 0 {
			settings.Conditions = config.ConditionRules
		}
	}
	if strategy != nil && strategy.Type != "" {
		settings.Strategy = strategy.Type
	}
	if settings.Strategy == workv1.UpdateStrategyTypeServerSideApply {
		settings.force = false
		if options := strategy.ServerSideApply; options != nil {
			settings.force, settings.ignoreFields = options.Force, options.IgnoreFields
			if options.FieldManager != "" {
				settings.manager = options.FieldManager
			}
		}
	}
	m.settings.Store(settings)
	return settings
}

// updates reports whether the strategy keeps the resource equal to its manifest.
func (s *Settings) updates() bool {
	return s.Strategy == workv1.UpdateStrategyTypeUpdate || s.Strategy == workv1.UpdateStrategyTypeServerSideApply
}

func matches(pattern, id workv1.ResourceIdentifier) bool {
	glob := func(pattern, name string) bool {
		matched, _ := path.Match(pattern, name) // a name such as "a[b" is no pattern, and matches only itself
		return matched || pattern == name
	}
	return pattern.Group == id.Group && pattern.Resource == id.Resource && glob(pattern.Namespace, id.Namespace) && glob(pattern.Name, id.Name)
}

// orphans reports whether the spec's delete option keeps the resource. As in
// manifestConfigs a rule may hold wildcards: taking them literally would delete what the user meant to keep.
func (s *Spec) orphans(ref live.Ref) bool {
	switch option := s.deleteOption; option.PropagationPolicy {
	case workv1.DeletePropagationPolicyTypeOrphan:
		return true
	case workv1.DeletePropagationPolicyTypeSelectivelyOrphan:
		return option.SelectivelyOrphan != nil && slices.ContainsFunc(option.SelectivelyOrphan.OrphaningRules, func(rule workv1.OrphaningRule) bool {
			return matches(workv1.ResourceIdentifier(rule), ref.ID())
		})
	default:
		return false
	}
}
