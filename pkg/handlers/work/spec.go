package work

import (
	"crypto/sha256"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// maxTTLSeconds is 200 years. A Duration overflows at 292.
const maxTTLSeconds = 200 * 365 * 24 * 60 * 60

// A Spec is a ManifestWorkSpec, checked and ready to send.
type Spec struct {
	Payload []byte
	// Orphans is true if deleting the work must leave some of its resources.
	Orphans bool
	// Refusal is set if the stock agent would drop the spec without a word.
	Refusal *metav1.Condition

	rules         []string       // the conditions that it has rules for
	ttl           *time.Duration // ttlSecondsAfterFinished
	manifestBytes int            // as the stock agent counts them
	digest        [sha256.Size]byte
	form          func() *form
	orphaning     sync.Map // of *Spec: itself with the delete option of another, by that one's digest
}

func (s *Spec) completes() bool { return slices.Contains(s.rules, workv1.ManifestComplete) }

// orphaningAs returns the spec with the delete option of another.
func (s *Spec) orphaningAs(other *Spec) *Spec {
	if known, found := s.orphaning.Load(other.digest); found {
		return known.(*Spec)
	}
	var ours, theirs wire.Bundle
	if json.Unmarshal(s.Payload, &ours) != nil || json.Unmarshal(other.Payload, &theirs) != nil {
		return other // it is refused, which holds the delete
	}
	ours.DeleteOption = theirs.DeleteOption
	known, _ := s.orphaning.LoadOrStore(other.digest, newSpec(ours, sha256.Sum256(append(s.digest[:], ours.DeleteOption...))))
	return known.(*Spec)
}

// Specs keeps one copy of each distinct spec, for as long as a work holds it.
// A fleet mostly runs the same few. The zero value is ready to use.
type Specs struct {
	byDigest sync.Map // of weak.Pointer[Spec]
}

// Of returns the Spec for the JSON of a ManifestWorkSpec.
func (s *Specs) Of(data []byte) *Spec {
	digest := sha256.Sum256(data)
	if spec := s.find(digest); spec != nil {
		return spec
	}
	if len(data) == 0 {
		data = []byte("{}")
	}
	spec := unreadableSpec(digest)
	if bundle, err := wire.BundleOf(data); err == nil {
		spec = newSpec(bundle, digest)
	}
	pointer := weak.Make(spec)
	s.byDigest.Store(digest, pointer)
	runtime.AddCleanup(spec, func(digest [sha256.Size]byte) { s.byDigest.CompareAndDelete(digest, pointer) }, digest)
	return spec
}

func (s *Specs) find(digest [sha256.Size]byte) *Spec {
	if known, found := s.byDigest.Load(digest); found {
		return known.(weak.Pointer[Spec]).Value()
	}
	return nil
}

// unreadableSpec has a policy that is unknown, so it assumes the one that deletes less.
func unreadableSpec(digest [sha256.Size]byte) *Spec {
	return &Spec{digest: digest, Orphans: true, Refusal: v1alpha1.NotDelivered(v1alpha1.ReasonInvalidManifest, "The spec is not a ManifestWork's.")}
}

func newSpec(bundle wire.Bundle, digest [sha256.Size]byte) *Spec {
	var option workv1.DeleteOption
	if len(bundle.DeleteOption) > 0 && json.Unmarshal(bundle.DeleteOption, &option) != nil {
		return unreadableSpec(digest)
	}
	spec := &Spec{
		digest: digest, rules: conditionRules(bundle),
		Orphans: option.PropagationPolicy == workv1.DeletePropagationPolicyTypeOrphan ||
			option.PropagationPolicy == workv1.DeletePropagationPolicyTypeSelectivelyOrphan,
	}
	var names []string
	names, spec.Refusal = spec.checkManifests(bundle)
	if seconds := option.TTLSecondsAfterFinished; seconds != nil && *seconds < 0 {
		spec.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonInvalidManifest,
			"ttlSecondsAfterFinished is %d. Give 0 or more, or leave it out to keep the work.", *seconds)
	} else if seconds != nil {
		spec.ttl = new(time.Duration(min(*seconds, maxTTLSeconds)) * time.Second)
	}
	if spec.Refusal == nil {
		spec.Payload, _ = json.Marshal(bundle, jsontext.PreserveRawStrings(true)) // its parts have just been parsed
	}
	spec.form = sync.OnceValue(func() *form { return newForm(spec.Payload, names) })
	return spec
}

func conditionRules(bundle wire.Bundle) (conditions []string) {
	for _, raw := range bundle.ManifestConfigs {
		var config workv1.ManifestConfigOption
		if json.Unmarshal(raw, &config) == nil {
			for _, rule := range config.ConditionRules {
				conditions = append(conditions, rule.Condition)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(conditions)))
}

func tooLarge(size int) *metav1.Condition {
	return v1alpha1.NotDelivered(v1alpha1.ReasonTooLarge,
		"The manifests take %d bytes, and the work agent's limit is %d. Split the work.", size, wire.MaxManifestBytes)
}

// checkManifests applies the stock agent's own checks. Its messages never quote a manifest. It returns the names that may be placeholders.
func (s *Spec) checkManifests(bundle wire.Bundle) (names []string, refusal *metav1.Condition) {
	if len(bundle.Manifests) == 0 {
		return nil, v1alpha1.NotDelivered(v1alpha1.ReasonNoManifests, "The spec has no manifests, and the edge needs at least 1. It keeps what it has.")
	}
	for _, manifest := range bundle.Manifests {
		s.manifestBytes += sizeForAgent(len(manifest))
	}
	if s.manifestBytes > wire.MaxManifestBytes {
		return nil, tooLarge(s.manifestBytes)
	}
	for i, manifest := range bundle.Manifests {
		var head struct {
			Kind     string `json:"kind"`
			Metadata struct {
				Name         string `json:"name"`
				GenerateName string `json:"generateName"`
			} `json:"metadata"`
		}
		if json.Unmarshal(manifest, &head) != nil || head.Kind == "" || head.Metadata.Name == "" || head.Metadata.GenerateName != "" {
			return nil, v1alpha1.NotDelivered(v1alpha1.ReasonInvalidManifest,
				"Manifest %d needs a kind and a metadata.name, and must not have a metadata.generateName.", i)
		} else if head.Metadata.Name[0] == '$' {
			names = append(names, head.Metadata.Name)
		}
	}
	return names, nil
}

// sizeForAgent counts a manifest as the agent does: as a protobuf field, with a tag and a length.
func sizeForAgent(length int) int {
	size := length + 2
	for rest := length >> 7; rest > 0; rest >>= 7 {
		size++
	}
	return size
}
