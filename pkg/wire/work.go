package wire

import (
	"crypto/sha256"
	"encoding/hex"
	jsonv1 "encoding/json"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"
)

// What the stock work agent accepts. Past these it drops a work without a word.
const (
	MaxManifestBytes = 512_000
	MaxWorkName      = 188
)

// WorkDeleted is the condition with which an edge confirms a delete.
const WorkDeleted = "Deleted"

// Our own actions on the work topics. Only an agent that asks gets an answer, so a stock agent sees neither.
const (
	// SpecSettleRequest asks the hub to say when the edge has every work that it should have by now. ResourceID is any token.
	SpecSettleRequest Action = "spec.settle_request"
	// SpecSettled says so, and repeats the token.
	SpecSettled Action = "spec.settled"
)

// standInPrefix marks a UID that the hub uses for a moment in place of a work's own, to make an agent forget the work's status.
const standInPrefix = "reset-"

// StandIn returns the UID that stands in for uid.
func StandIn(uid types.UID) types.UID { return standInPrefix + uid }

// RealUID returns the UID that uid stands in for, or else uid itself.
func RealUID(uid types.UID) types.UID {
	return types.UID(strings.TrimPrefix(string(uid), standInPrefix))
}

// Suffixes of a work's revision, for a spec whose finished manifests the hub has given another update strategy.
const (
	ReadOnlySuffix  = "-r"
	ReappliedSuffix = "-c"
)

// HasFinished reports whether a revision has one of those suffixes.
func HasFinished(revision string) bool {
	return strings.HasSuffix(revision, ReadOnlySuffix) || strings.HasSuffix(revision, ReappliedSuffix)
}

// A Bundle is the payload of a work's spec event. Its parts stay raw JSON, so
// that fields newer than this build reach the edge.
type Bundle struct {
	Manifests       []jsontext.Value `json:"manifests"`
	DeleteOption    jsontext.Value   `json:"deleteOption,omitempty"`
	ManifestConfigs []jsontext.Value `json:"manifestConfigs,omitempty"`
	// The misspelling is OCM's. Under "executor", a work would run with the agent's own rights.
	Executor jsontext.Value `json:"executer,omitempty"`
}

// BundleOf converts the JSON of a ManifestWorkSpec.
func BundleOf(spec []byte) (Bundle, error) {
	var parts struct {
		Workload struct {
			Manifests []jsontext.Value `json:"manifests"`
		} `json:"workload"`
		DeleteOption    jsontext.Value   `json:"deleteOption"`
		ManifestConfigs []jsontext.Value `json:"manifestConfigs"`
		Executor        jsontext.Value   `json:"executor"`
	}
	err := json.Unmarshal(spec, &parts)
	return Bundle{parts.Workload.Manifests, parts.DeleteOption, parts.ManifestConfigs, parts.Executor}, err
}

// BundleStatus is the payload of a work's status event.
type BundleStatus struct {
	Conditions     []metav1.Condition         `json:"conditions"`
	ResourceStatus []workv1.ManifestCondition `json:"resourceStatus,omitempty"`
}

// WorkStatus returns the status in its Kubernetes shape.
func (s BundleStatus) WorkStatus() workv1.ManifestWorkStatus {
	return workv1.ManifestWorkStatus{
		Conditions:     s.Conditions,
		ResourceStatus: workv1.ManifestResourceStatus{Manifests: s.ResourceStatus},
	}
}

// StatusHash returns the hash by which an agent compares statuses: SHA-256 of
// the JSON that Go gives for the status as a map.
func StatusHash(status workv1.ManifestWorkStatus) (string, error) {
	encoded, err := jsonv1.Marshal(status)
	if err != nil {
		return "", err
	}
	sorted := jsontext.Value(encoded)
	if err := sorted.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(true)); err != nil {
		return "", err
	}
	sum := sha256.Sum256(sorted)
	return hex.EncodeToString(sum[:]), nil
}

// SpecResync is the payload of an agent's spec resync request: what it holds.
type SpecResync struct {
	Versions []ResourceVersion `json:"resourceVersions"`
}

// A ResourceVersion is one entry of a SpecResync.
type ResourceVersion struct {
	ResourceID string `json:"resourceID"`
	Version    int64  `json:"resourceVersion"`
}

// StatusResync is the payload of a source's status resync request. The agent
// answers for each listed work whose hash differs, or for all if the list is empty.
type StatusResync struct {
	Hashes []ResourceHash `json:"statusHashes"`
}

// A ResourceHash is one entry of a StatusResync. An empty hash always differs.
type ResourceHash struct {
	ResourceID string `json:"resourceID"`
	Hash       string `json:"statusHash"`
}

// Unmarshal decodes JSON from the other side of the broker.
func Unmarshal(data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%w: %.200s", ErrMalformed, err.Error())
	}
	return nil
}
