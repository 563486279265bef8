package work

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// A Revision is what the bridge keeps of a ControllerRevision, which holds one content of a template.
type Revision struct {
	metav1.ObjectMeta
	Generation  int64 // the template's, when it was stored
	Spec        *Spec // nil if it cannot be read
	Substitutes bool
}

// revisionJSON is a ControllerRevision with our data. Later releases must read it.
type revisionJSON struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Revision        int64             `json:"revision"`
	Data            struct {
		Spec        jsontext.Value `json:"spec"`   // as on the wire
		Digest      []byte         `json:"digest"` // by which edges know it
		Substitutes bool           `json:"substitute,omitzero"`
	} `json:"data"`
}

// RevisionName returns the name of the ControllerRevision with the given id.
func (t *Template) RevisionName(id string) string {
	return fmt.Sprintf("%s-%s-%.8s", strings.TrimRight(t.Name[:min(len(t.Name), 200)], "."), id, t.UID)
}

// NewRevision returns the ControllerRevision for the template's content, as JSON. It goes when the template does.
func (t *Template) NewRevision() (jsontext.Value, error) {
	revision := revisionJSON{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "ControllerRevision"}, Revision: t.Generation,
		Metadata: metav1.ObjectMeta{
			Namespace: t.Namespace, Name: t.RevisionName(t.Rollout.Head.ID), Labels: map[string]string{v1alpha1.RevisionLabel: t.Rollout.Head.ID},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: workv1alpha1.GroupVersion.String(), Kind: "ManifestWorkReplicaSet", Name: t.Name, UID: t.UID}},
		},
	}
	revision.Data.Spec, revision.Data.Digest, revision.Data.Substitutes = t.Spec.Payload, t.Spec.digest[:], t.Rollout.Substitutes
	return json.Marshal(revision, json.OmitZeroStructFields(true))
}

// Revision decodes a ControllerRevision.
func (d Decoder) Revision(data []byte) (*Revision, error) {
	head, stored := struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}{}, revisionJSON{}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, err
	}
	revision := &Revision{ObjectMeta: head.Metadata}
	revision.ManagedFields = nil
	var bundle wire.Bundle
	if json.Unmarshal(data, &stored) == nil && len(stored.Data.Digest) == sha256.Size && json.Unmarshal(stored.Data.Spec, &bundle) == nil {
		digest := [sha256.Size]byte(stored.Data.Digest)
		if revision.Spec = d.Specs.find(digest); revision.Spec == nil {
			revision.Spec = newSpec(bundle, digest)
		}
		revision.Generation, revision.Substitutes = stored.Revision, stored.Data.Substitutes
	}
	return revision, nil
}

// Of reports whether the revision is one of the template's.
func (r *Revision) Of(template *Template) bool {
	return len(r.OwnerReferences) == 1 && r.OwnerReferences[0].UID == template.UID
}
