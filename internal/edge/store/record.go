package store

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Record is all that the agent must remember of one work. Later releases must read its JSON.
type Record struct {
	Name string `json:"name"`
	// Delivery is replaced, never changed.
	Delivery *Delivery `json:"delivery"`
	// Leftovers are in no manifest any more, and may still be on the cluster.
	// With the manifests, they cover every resource that the work may have created.
	Leftovers []Resource `json:"leftovers,omitempty"`
	// Runs has the manifests that can complete, by Resource.Key.
	Runs map[string]Run `json:"runs,omitempty"`
}

// A Delivery is the hub's last word on a work.
type Delivery struct {
	UID        types.UID         `json:"uid"`
	Version    int64             `json:"version"`
	Source     string            `json:"source"`
	Labels     map[string]string `json:"labels,omitempty"`
	ClusterUID string            `json:"clusterUID,omitempty"`
	// Spec is the payload of the spec event. It is empty for a work that is known only from its delete.
	Spec jsontext.Value `json:"spec,omitempty"`
	// Serial rises with each change of any work's Spec.
	Serial    int64     `json:"serial"`
	DeletedAt time.Time `json:"deletedAt,omitzero"`
}

// A Resource is an object as a manifest names it.
type Resource struct {
	Group   string `json:"group,omitempty"`
	Version string `json:"version"`
	// Kind is the plural if the resource is known from an AppliedManifestWork.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Key is the same for every API version of the resource.
func (r Resource) Key() string { return r.Group + "/" + r.Kind + "/" + r.Namespace + "/" + r.Name }

// A Run is the one time that a manifest with a rule for Complete is applied.
type Run struct {
	// Manifest is the digest of the manifest whose resource has been seen.
	Manifest string `json:"manifest,omitempty"`
	// Complete is set once that rule has held, and Ready is the resource's health as last seen since.
	Complete *metav1.Condition `json:"complete,omitempty"`
	Ready    metav1.Condition  `json:"ready,omitzero"`
}
