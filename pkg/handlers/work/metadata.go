package work

import (
	"cmp"
	"crypto/sha256"
	jsonv1 "encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// maxMetadataBytes bounds the labels and annotations sent with a work. The edge
// echoes them in every status, and some brokers allow only 32 KB of properties.
const maxMetadataBytes = 16 << 10

// trimMetadata keeps the labels and annotations that can make the round trip,
// labels first and then smallest first. The agent echoes them as Go's JSON, which
// leaves some control characters raw, and the broker would disconnect it for those.
func (w *Work) trimMetadata() {
	digest := sha256.New()
	trim := func(all map[string]string) (kept map[string]string) {
		bySize := func(a, b string) int { return cmp.Or(cmp.Compare(len(all[a]), len(all[b])), cmp.Compare(a, b)) }
		for _, key := range slices.SortedFunc(maps.Keys(all), bySize) {
			if key == corev1.LastAppliedConfigAnnotation || key == v1alpha1.DeleteSentAnnotation || key == v1alpha1.CompletedAtAnnotation || len(all[key]) > maxMetadataBytes {
				continue
			}
			entry, _ := jsonv1.Marshal([]string{key, all[key]}) // strings always encode
			if w.metadataBytes+len(entry) > maxMetadataBytes || !wire.SafeText(string(entry)) {
				continue
			}
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = all[key]
			w.metadataBytes += len(entry)
			digest.Write(entry)
		}
		digest.Write([]byte{0})
		return kept
	}
	w.Labels = trim(w.Labels)
	w.Annotations = trim(w.Annotations)
	w.metadataDigest = string(digest.Sum(nil))
}

// wireMetadata is the metadata extension of a spec or a delete. It has no
// finalizers: one that the agent does not know would block its Deleted for good.
type wireMetadata struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func (m wireMetadata) String() string {
	encoded, _ := jsonv1.Marshal(m) // strings always encode
	return string(encoded)
}

func with(entries map[string]string, key, value string) map[string]string {
	all := make(map[string]string, len(entries)+1)
	maps.Copy(all, entries)
	all[key] = value
	return all
}
