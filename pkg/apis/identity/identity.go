// Package identity has the hub's records of who may speak for a cluster. They hold digests of public keys, and no secret.
package identity

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What a ManagedCluster says about its edge.
const (
	// TokenLabel names the token that the cluster joined with.
	TokenLabel = "bridge.open-cluster-management.io/token"
	// ApplicantAnnotation is the subject and the key that asked with that token. Accepting the cluster accepts that key.
	ApplicantAnnotation = "bridge.open-cluster-management.io/applicant"
	// VersionAnnotation is the version of ocm-bridge agent, as the edge reports it.
	VersionAnnotation = "agent.open-cluster-management.io/bridge-version"
	// AppliesWorksAnnotation is "true" if that agent also applies the works.
	AppliesWorksAnnotation = "agent.open-cluster-management.io/bridge-applies-works"
)

// An Edge is an EdgeIdentity. It has its cluster's name, and outlives the ManagedCluster as the edge's certificate does.
type Edge struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              EdgeSpec   `json:"spec"`
	Status            EdgeStatus `json:"status"`
}

// EdgeSpec is the operator's part.
type EdgeSpec struct {
	// Box counts the machines that have been locked out of this name. Raising it locks out the present one.
	Box int `json:"box"`
}

// EdgeStatus is what is known of the edge.
type EdgeStatus struct {
	// Key is the id of the edge's key, and KeyBox the box that it was recorded for. An earlier box's key is revoked.
	Key    string `json:"key,omitempty"`
	KeyBox int    `json:"keyBox,omitempty"`
	// Token is the id of the token that it joined with.
	Token string `json:"token,omitempty"`
	// LockedOut is how many boxes the bridge has put on the broker's list.
	LockedOut int `json:"lockedOut,omitempty"`

	// The rest is what the edge has reported to hold.
	Expires metav1.Time `json:"expires,omitzero"`
	Signer  string      `json:"signer,omitempty"` // the id of the CAs that signed its certificate
	Bundle  string      `json:"bundle,omitempty"` // the id of the CAs that it trusts
}

// LiveKey returns the id of the present box's key, or nothing. e may be nil.
func (e *Edge) LiveKey() string {
	if e == nil || e.Status.KeyBox != e.Spec.Box {
		return ""
	}
	return e.Status.Key
}

// Box returns the number of the present box. e may be nil.
func (e *Edge) Box() int {
	if e == nil {
		return 0
	}
	return e.Spec.Box
}

// SetKey records the present box's key, and forgets what an earlier box has reported.
func (e *Edge) SetKey(key string) {
	if e.LiveKey() == "" {
		e.Status = EdgeStatus{Token: e.Status.Token, LockedOut: e.Status.LockedOut}
	}
	e.Status.Key, e.Status.KeyBox = key, e.Spec.Box
}

// NewEdge returns the identity of a name that has had no box.
func NewEdge(name string) *Edge {
	return &Edge{TypeMeta: metav1.TypeMeta{APIVersion: APIVersion, Kind: "EdgeIdentity"}, ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// APIVersion is that of both kinds.
const APIVersion = "bridge.open-cluster-management.io/v1alpha1"

// Subject is the common name in the certificate of a cluster's box. The broker tells boxes apart by it.
func Subject(cluster string, box int) string {
	if box == 0 {
		return cluster
	}
	return cluster + ":" + strconv.Itoa(box)
}

// IssuerName is the EdgeIdentity whose status has the signer and the bundle that a source's edges should have. No cluster's name has a dot.
func IssuerName(source string) string { return "issuer." + source }

// A Token is a JoinToken. Its name is the id of a key, and whoever has that key may add clusters.
type Token struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              TokenSpec `json:"spec"`
}

// TokenSpec is what a token allows.
type TokenSpec struct {
	Source  string            `json:"source"`
	Expires metav1.Time       `json:"expires"`
	Uses    int               `json:"uses"` // how many clusters it may add
	Labels  map[string]string `json:"labels,omitempty"`
	Accept  bool              `json:"accept,omitempty"`
}
