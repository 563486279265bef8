package certificate

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/v1alpha1"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers"
	"github.com/ocm-mqtt-bridge/bridge/pkg/handlers/cluster"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func newIssuer(t *testing.T) *trust.Issuer {
	return must(pki.ReadIssuer(must(must(pki.OpenOrCreate(t.TempDir())).IssueIssuer()).Dir, 100*time.Hour))
}

// A scene starts as a served cluster whose edge has a new certificate for the key on record.
type scene struct {
	handlers.Request
	Held
	claim        trust.Claim
	own, voucher crypto.Signer
}

func (s *scene) vouch(issuer *trust.Issuer, subject string, key crypto.Signer) {
	chain, _, err := issuer.Issue(subject, key.Public(), s.Now)
	s.claim.Voucher, s.voucher = must(chain, err), key
}

func (s *scene) after(hours int) { s.Now = s.Now.Add(time.Duration(hours) * time.Hour) }
func (s *scene) forget()         { s.Identity = identity.NewEdge("edge1") }

// byToken makes it a new edge with a token.
func (s *scene) byToken() {
	s.vouch(s.Issuer, trust.JoinName, newKey())
	s.Cluster, s.Identity = nil, identity.NewEdge("edge1")
	s.Token = &identity.Token{ObjectMeta: metav1.ObjectMeta{Name: "t"}, Spec: identity.TokenSpec{
		Source: "hub", Expires: metav1.NewTime(s.Now.Add(time.Hour)), Uses: 1, Labels: map[string]string{v1alpha1.SourceLabel: "other"},
	}}
}

func (s *scene) decide() (Decision, error) {
	payload, _, err := s.claim.Sign(s.own, s.voucher)
	return HandleRequest(s.Request, must(trust.OpenRequest(must(payload, err))), s.Held)
}

func (s *scene) join() { s.byToken(); s.Cluster = must(s.decide()).Create }

func TestWhoGetsACertificate(t *testing.T) {
	issuer, foreign := newIssuer(t), newIssuer(t)
	const keeps, issues, creates = "keeps", "issues", "creates"
	for name, c := range map[string]struct {
		edit func(*scene)
		want string // one of the three, or words of the refusal
	}{
		"a new certificate":               {func(*scene) {}, keeps},
		"one with over half left":         {func(s *scene) { s.after(49) }, keeps},
		"one with under half left":        {func(s *scene) { s.after(51) }, issues},
		"one that has expired":            {func(s *scene) { s.after(5000) }, issues},
		"one of a CA that has gone":       {func(s *scene) { s.vouch(foreign, "edge1", s.own) }, issues},
		"a hub that has lost its records": {(*scene).forget, keeps},
		"an enrolled key":                 {func(s *scene) { s.forget(); s.vouch(issuer, "edge1", newKey()) }, issues},
		"an expired key on record": {func(s *scene) {
			s.vouch(issuer, "edge1", newKey())
			s.Identity.SetKey(trust.KeyID(s.voucher.Public()))
			s.after(200)
		}, issues},

		"expired and not on record":      {func(s *scene) { s.forget(); s.after(200) }, "no record of its key"},
		"a neighbour's certificate":      {func(s *scene) { s.own = newKey(); s.vouch(issuer, "edge2", s.own) }, "no record of its key"},
		"another fleet's certificate":    {func(s *scene) { s.own = newKey(); s.vouch(foreign, "edge1", s.own) }, "no record of its key"},
		"a claim for another cluster":    {func(s *scene) { s.claim.Cluster = "edge2" }, "wrong_cluster"},
		"a claim for another source":     {func(s *scene) { s.claim.Source = "other" }, "wrong_cluster"},
		"a cluster that is not accepted": {func(s *scene) { s.Cluster.Spec.HubAcceptsClient = false }, "not accepted"},
		"a cluster that is deleted":      {func(s *scene) { s.Cluster = nil }, "no cluster"},
		"a revoked edge":                 {func(s *scene) { s.Identity.Spec.Box++ }, "revoked"},
		"a revoked edge with a new key":  {func(s *scene) { s.Identity.Spec.Box++; s.own = newKey() }, "revoked"},
		"a replaced edge":                {func(s *scene) { s.Identity.Spec.Box++; s.Identity.SetKey("other") }, "revoked"},
		"its successor":                  {func(s *scene) { s.Identity.Spec.Box++; s.own = newKey(); s.vouch(issuer, "edge1:1", newKey()) }, issues},

		"a token":                   {(*scene).byToken, creates},
		"a token that waits":        {(*scene).join, "not accepted"},
		"a token that is accepted":  {func(s *scene) { s.join(); s.Cluster.Spec.HubAcceptsClient, s.Token = true, nil }, issues},
		"a second key for its name": {func(s *scene) { s.join(); s.Cluster.Spec.HubAcceptsClient, s.own = true, newKey() }, "takes over none"},
		"a revoked applicant":       {func(s *scene) { s.join(); s.Cluster.Spec.HubAcceptsClient, s.Identity.Spec.Box = true, 1 }, "takes over none"},
		"a token for a used name":   {func(s *scene) { s.byToken(); s.Identity.SetKey("other") }, "may still have a certificate"},
		"a token for a freed name":  {func(s *scene) { s.byToken(); s.Identity.SetKey("other"); s.Identity.Spec.Box++ }, creates},
		"an unknown token":          {func(s *scene) { s.byToken(); s.Token = nil }, "does not know this token"},
		"an expired token":          {func(s *scene) { s.byToken(); s.after(1) }, "expired at"},
		"a spent token":             {func(s *scene) { s.byToken(); s.Spent = true }, "has had its 1 uses"},
		"another source's token":    {func(s *scene) { s.byToken(); s.Token.Spec.Source = "other" }, "for the source other"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &scene{
				Request: handlers.Request{Event: &wire.Event{Cluster: "edge1"}, Source: "hub", Cluster: must(cluster.Pending("edge1", "hub")), Now: time.Now()},
				Held:    Held{Issuer: issuer, Identity: identity.NewEdge("edge1")},
				claim:   trust.Claim{Source: "hub", Cluster: "edge1", Bundle: issuer.Bundle.BundleID()}, own: newKey(),
			}
			s.Cluster.Spec.HubAcceptsClient = true
			s.vouch(issuer, "edge1", s.own)
			s.Identity.SetKey(trust.KeyID(s.own.Public()))
			c.edit(s)

			got := keeps
			switch decision, err := s.decide(); {
			case err != nil:
				got = "refused: " + err.Error()
			case decision.Create != nil:
				got = creates
				if !handlers.Ours(decision.Create, "hub") || decision.Create.Spec.HubAcceptsClient {
					t.Errorf("it creates %+v", decision.Create)
				}
			case decision.Record.LiveKey() != trust.KeyID(s.own.Public()):
				t.Errorf("it records %+v", decision.Record.Status)
			case decision.Issue:
				got = issues
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("it %s, want %q", got, c.want)
			}
		})
	}
}

func TestWhatTheIssuerSignsIsOnlyGoodForAClient(t *testing.T) {
	issuer := newIssuer(t)
	own, joining, err := issuer.Issue("mosquitto", newKey().Public(), time.Now())
	for _, chain := range []trust.Certificates{must(own, err), joining} {
		if err := chain.Verify(issuer.Bundle, x509.ExtKeyUsageClientAuth, time.Now()); err != nil || chain.SignerID() != issuer.SignerID() {
			t.Errorf("a client cannot use it: %v", err)
		}
		if chain[0].IsCA || chain.Verify(issuer.Bundle, x509.ExtKeyUsageServerAuth, time.Now()) == nil {
			t.Error("it can sign or serve")
		}
	}
}
