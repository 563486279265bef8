package work

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// maxIDBytes bounds the UIDs, hashes and revisions that an edge can make us remember.
const maxIDBytes = 64

// A Report is what a status event says about a work on an edge.
type Report struct {
	UID        types.UID
	Name       string // empty if the edge sent no metadata
	Version    int64
	Revision   string
	ClusterUID types.UID
	Foreign    bool // it belongs to another source
	Sequence   int64
	Hash       string

	Reply    bool  // it answers a status request
	Empty    bool  // no conditions: it proves receipt, and says nothing else
	Partial  bool  // just applied, so a second status follows within milliseconds
	Applied  int64 // the version that is Applied, or 0
	Deleting bool
	Deleted  bool

	// Payload is parsed in full only if it is stored. In a storm, most are replaced first.
	Payload []byte
}

// ParseReport reads a status event that was sent to source.
func ParseReport(event *wire.Event, source string) (*Report, error) {
	var metadata metav1.ObjectMeta
	if event.Metadata != "" {
		if err := wire.Unmarshal([]byte(event.Metadata), &metadata); err != nil {
			return nil, fmt.Errorf("metadata: %w", err)
		}
	}
	var status conditionsOnly
	if err := wire.Unmarshal(event.Payload, &status); err != nil {
		return nil, fmt.Errorf("payload: %w", err)
	}
	version, err := strconv.ParseInt(event.ResourceVersion, 10, 32)
	report := &Report{
		UID:        types.UID(event.ResourceID),
		Name:       metadata.Name,
		Version:    version,
		Revision:   metadata.Labels[v1alpha1.RevisionLabel],
		ClusterUID: types.UID(metadata.Annotations[v1alpha1.ClusterUIDAnnotation]),
		Foreign:    event.OriginalSource != "" && event.OriginalSource != source,
		Sequence:   event.SequenceID,
		Hash:       event.StatusHash,
		Reply:      event.Action == wire.StatusResyncResponse,
		Empty:      len(status.Conditions) == 0,
		Applied:    trueAt(status.Conditions, workv1.WorkApplied),
		Deleting:   metadata.DeletionTimestamp != nil || meta.IsStatusConditionTrue(status.Conditions, workv1.WorkDeleting),
		Deleted:    meta.IsStatusConditionTrue(status.Conditions, wire.WorkDeleted),
		Payload:    event.Payload,
	}
	available := meta.FindStatusCondition(status.Conditions, workv1.WorkAvailable)
	report.Partial = report.Deleting || available == nil || available.ObservedGeneration != version

	switch {
	case metadata.Namespace != "" && metadata.Namespace != event.Cluster:
		return nil, fmt.Errorf("%w: metadata.namespace is %.80q", wire.ErrWrongCluster, metadata.Namespace)
	case err != nil || version < 0:
		return nil, fmt.Errorf("%w: resourceversion is %.40q, not a generation", wire.ErrMalformed, event.ResourceVersion)
	case report.UID == "" || metadata.UID != "" && metadata.UID != report.UID:
		return nil, fmt.Errorf("%w: resourceid is missing or is not metadata.uid", wire.ErrMalformed)
	case !plain(report.Name, 253) || !plain(event.ResourceID, maxIDBytes) || !plain(report.Hash, maxIDBytes) ||
		!plain(report.Revision, maxIDBytes) || !plain(string(report.ClusterUID), maxIDBytes):
		return nil, fmt.Errorf("%w: a name, id or hash is too long or has odd characters", wire.ErrMalformed)
	}
	return report, nil
}

// status parses the whole payload. With an error, it still returns the work's own conditions.
func (r *Report) status() (workv1.ManifestWorkStatus, error) {
	var reported wire.BundleStatus
	err := wire.Unmarshal(r.Payload, &reported)
	if err != nil {
		var readable conditionsOnly
		_ = wire.Unmarshal(r.Payload, &readable) // ParseReport has done so before
		reported = wire.BundleStatus{Conditions: readable.Conditions}
	}
	reported.Conditions = edgeConditions(reported.Conditions)
	return reported.WorkStatus(), err
}

type conditionsOnly struct {
	Conditions []metav1.Condition `json:"conditions"`
}

// plain reports whether text is short, and needs no escaping wherever it goes.
func plain(text string, limit int) bool {
	return len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' })
}
