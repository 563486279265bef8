package work

import (
	"crypto/sha256"
	"runtime"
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

	completes bool           // it has a rule for the Complete condition
	ttl       *time.Duration // ttlSecondsAfterFinished
	digest    [sha256.Size]byte
}

// Specs keeps one copy of each distinct spec, for as long as a work holds it.
// A fleet mostly runs the same few. The zero value is ready to use.
type Specs struct {
	byDigest sync.Map // of weak.Pointer[Spec]
}

// Of returns the Spec for the JSON of a ManifestWorkSpec.
func (s *Specs) Of(data []byte) *Spec {
	digest := sha256.Sum256(data)
	if known, found := s.byDigest.Load(digest); found {
		if spec := known.(weak.Pointer[Spec]).Value(); spec != nil {
			return spec
		}
	}
	spec := newSpec(data)
	spec.digest = digest
	pointer := weak.Make(spec)
	s.byDigest.Store(digest, pointer)
	runtime.AddCleanup(spec, func(digest [sha256.Size]byte) { s.byDigest.CompareAndDelete(digest, pointer) }, digest)
	return spec
}

func newSpec(data []byte) *Spec {
	if len(data) == 0 {
		data = []byte("{}")
	}
	var option workv1.DeleteOption
	bundle, err := wire.BundleOf(data)
	if err == nil && len(bundle.DeleteOption) > 0 {
		err = json.Unmarshal(bundle.DeleteOption, &option)
	}
	if err != nil {
		// The policy is unknown, so assume the one that deletes less.
		return &Spec{Orphans: true, Refusal: v1alpha1.NotDelivered(v1alpha1.ReasonInvalidManifest, "The spec is not a ManifestWork's.")}
	}
	spec := &Spec{
		Refusal:   checkManifests(bundle),
		completes: hasCompleteRule(bundle),
		Orphans: option.PropagationPolicy == workv1.DeletePropagationPolicyTypeOrphan ||
			option.PropagationPolicy == workv1.DeletePropagationPolicyTypeSelectivelyOrphan,
	}
	if seconds := option.TTLSecondsAfterFinished; seconds != nil && *seconds < 0 {
		spec.Refusal = v1alpha1.NotDelivered(v1alpha1.ReasonInvalidManifest,
			"ttlSecondsAfterFinished is %d. Give 0 or more, or leave it out to keep the work.", *seconds)
	} else if seconds != nil {
		spec.ttl = new(time.Duration(min(*seconds, maxTTLSeconds)) * time.Second)
	}
	if spec.Refusal == nil {
		spec.Payload, _ = json.Marshal(bundle, jsontext.PreserveRawStrings(true)) // its parts have just been parsed
	}
	return spec
}

// checkManifests applies the stock agent's own checks. Its messages never quote a manifest.
func checkManifests(bundle wire.Bundle) *metav1.Condition {
	if len(bundle.Manifests) == 0 {
		return v1alpha1.NotDelivered(v1alpha1.ReasonNoManifests, "The spec has no manifests, and the edge needs at least 1. It keeps what it has.")
	}
	size := 0
	for _, manifest := range bundle.Manifests {
		size += sizeForAgent(len(manifest))
	}
	if size > wire.MaxManifestBytes {
		return v1alpha1.NotDelivered(v1alpha1.ReasonTooLarge,
			"The manifests take %d bytes, and the work agent's limit is %d. Split the work.", size, wire.MaxManifestBytes)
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
			return v1alpha1.NotDelivered(v1alpha1.ReasonInvalidManifest,
				"Manifest %d needs a kind and a metadata.name, and must not have a metadata.generateName.", i)
		}
	}
	return nil
}

// sizeForAgent counts a manifest as the agent does: as a protobuf field, with a tag and a length.
func sizeForAgent(length int) int {
	size := length + 2
	for rest := length >> 7; rest > 0; rest >>= 7 {
		size++
	}
	return size
}
