// Package certificate decides who gets a certificate for a cluster.
package certificate

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// longestSilence is how soon a hub that has lost its records hears from every edge again.
const longestSilence = 24 * time.Hour

// Held is what the hub holds about a request, besides its cluster.
type Held struct {
	Issuer   *trust.Issuer
	Identity *identity.Edge  // never nil: that of a name which has had no box is new
	Token    *identity.Token // the one whose key signed the request, or nil
	Spent    bool            // that token has added all the clusters that it may, and this one is not among them
}

// A Decision is either a cluster to create, after which the handler is asked again, or a record to store and an answer.
type Decision struct {
	Create *clusterv1.ManagedCluster

	Record   *identity.Edge
	Issue    bool // a certificate for the record's box and the request's key
	AskAgain time.Duration
}

// HandleRequest serves a join, a renewal and a return after expiry. The topic proves nothing here: the signatures do.
func HandleRequest(r handlers.Request, asked *trust.Request, held Held, bridgeNamespaces ...string) (Decision, error) {
	if asked.Source != r.Source || asked.Cluster != r.Event.Cluster {
		return Decision{}, fmt.Errorf("%w: the request is for cluster %s of source %s", wire.ErrWrongCluster, asked.Cluster, asked.Source)
	}
	record, voucher := *held.Identity, asked.Voucher[0]
	onRecord := record.LiveKey()
	certified := voucher.Subject.CommonName == identity.Subject(record.Name, record.Box()) &&
		asked.Voucher.Verify(held.Issuer.Bundle, x509.ExtKeyUsageClientAuth, r.Now) == nil
	switch {
	case onRecord == "" && (record.Status.Key == asked.KeyID || record.Status.Key == asked.VoucherKeyID):
		return Decision{}, fmt.Errorf("%w: this edge has been revoked", wire.ErrForbidden)
	case certified, onRecord == asked.KeyID, onRecord == asked.VoucherKeyID:
	case onRecord == "" && r.Cluster != nil && r.Cluster.Annotations[identity.ApplicantAnnotation] == applicant(&record, asked):
		record.Status.Token = r.Cluster.Labels[identity.TokenLabel]
	default:
		pending, err := handleToken(r, asked, held, bridgeNamespaces)
		return Decision{Create: pending}, err
	}
	if err := r.Admit(); err != nil {
		return Decision{}, err
	}

	record.SetKey(asked.KeyID)
	record.Status.Bundle = asked.Bundle
	if certified {
		record.Status.Expires, record.Status.Signer = metav1.NewTime(voucher.NotAfter), asked.Voucher.SignerID()
	}
	// Half of its term is left when a certificate is renewed. One that would outlast a new one is replaced too.
	left, term := voucher.NotAfter.Sub(r.Now), held.Issuer.Term(r.Now)
	fit := certified && asked.VoucherKeyID == asked.KeyID && record.Status.Signer == held.Issuer.SignerID() &&
		left > term/2 && left <= term+trust.Backdate
	return Decision{Record: &record, Issue: !fit, AskAgain: min(max(left-term/2, 0), longestSilence)}, nil
}

func applicant(record *identity.Edge, asked *trust.Request) string {
	return identity.Subject(record.Name, record.Box()) + " " + asked.KeyID
}

// handleToken returns the cluster that a token adds.
func handleToken(r handlers.Request, asked *trust.Request, held Held, bridgeNamespaces []string) (*clusterv1.ManagedCluster, error) {
	var refusal string
	switch token, name := held.Token, asked.Cluster; {
	case token == nil && asked.Voucher[0].Subject.CommonName == trust.JoinName:
		refusal = "the hub does not know this token, or it has been revoked"
	case token == nil:
		refusal = "its certificate has expired or been revoked, and the hub has no record of its key"
	case token.Spec.Source != r.Source:
		refusal = "the token is for the source " + token.Spec.Source
	case !r.Now.Before(token.Spec.Expires.Time):
		refusal = "the token expired at " + token.Spec.Expires.UTC().Format(time.RFC3339)
	case r.Cluster != nil:
		refusal = "the cluster " + name + " exists, and a token takes over none: choose another name, or run ocm-bridge replace " + name
	case held.Identity.LiveKey() != "":
		refusal = "an earlier cluster " + name + " may still have a certificate: run ocm-bridge revoke " + name + " to free the name"
	case held.Spent:
		refusal = fmt.Sprintf("the token has had its %d uses", token.Spec.Uses)
	}
	if refusal != "" {
		return nil, fmt.Errorf("%w: %s", wire.ErrForbidden, refusal)
	}
	joining, err := cluster.Pending(asked.Cluster, r.Source, bridgeNamespaces...)
	if err != nil {
		return nil, err
	}
	labels := map[string]string{}
	maps.Copy(labels, held.Token.Spec.Labels)
	maps.Copy(labels, joining.Labels)
	labels[identity.TokenLabel] = held.Token.Name
	joining.Labels, joining.Spec.HubAcceptsClient = labels, held.Token.Spec.Accept
	joining.Annotations = map[string]string{identity.ApplicantAnnotation: applicant(held.Identity, asked)}
	return joining, nil
}

// Outdated reports whether an edge has reported other CAs than the issuer's record has. Either may be nil.
func Outdated(edge, issuer *identity.Edge) bool {
	return edge.LiveKey() != "" && edge.Status.Bundle != "" && issuer != nil &&
		(edge.Status.Bundle != issuer.Status.Bundle || cmp.Or(edge.Status.Signer, issuer.Status.Signer) != issuer.Status.Signer)
}

// A State is that of an edge's certificate. Its text is a metric label.
type State string

// The states.
const (
	Valid    State = "valid"
	Expiring State = "expiring" // it has a quarter of its lifetime left, and was due for renewal at half
	Expired  State = "expired"
	Unknown  State = "unknown" // the edge does not renew
)

// StateOf judges an edge's record, which may be nil.
func StateOf(edge *identity.Edge, lifetime time.Duration, now time.Time) State {
	switch {
	case edge.LiveKey() == "" || edge.Status.Expires.IsZero():
		return Unknown
	case !now.Before(edge.Status.Expires.Time):
		return Expired
	case edge.Status.Expires.Sub(now) < lifetime/4:
		return Expiring
	default:
		return Valid
	}
}
