package trust

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// An Issuer signs the edges' certificates. Its own certificate rules out servers.
type Issuer struct {
	Chain      Certificates
	Key        crypto.Signer
	Bundle     Certificates // what edges should trust
	Successors Certificates // see CheckSuccession
	Lifetime   time.Duration
}

// Check reports why the issuer must not be used.
func (i *Issuer) Check(now time.Time) error {
	switch {
	case !i.Chain[0].IsCA:
		return errors.New("its certificate is not that of a CA")
	case KeyID(i.Chain[0].PublicKey) != KeyID(i.Key.Public()):
		return errors.New("its key is not that of its certificate")
	}
	sample, err := i.sign("sample", i.Key.Public(), now, now.Add(time.Minute))
	if err == nil {
		err = sample.Verify(i.Bundle, x509.ExtKeyUsageClientAuth, now)
	}
	if err != nil {
		return fmt.Errorf("its CA bundle would not trust what it signs: %w", err)
	}
	server, err := Sign(Leaf("sample", x509.ExtKeyUsageServerAuth, now, now.Add(time.Minute)), i.Key.Public(), i.Chain[0], i.Key)
	if err == nil && append(Certificates{server}, i.Chain...).Verify(i.Bundle, x509.ExtKeyUsageServerAuth, now) == nil {
		return errors.New("it could also sign for the broker: use a CA below the root whose only extended key usage is client authentication")
	}
	return err
}

// SignerID is that of every chain that the issuer makes.
func (i *Issuer) SignerID() string {
	leaf := &x509.Certificate{RawIssuer: i.Chain[0].RawSubject, AuthorityKeyId: i.Chain[0].SubjectKeyId}
	return append(Certificates{leaf}, i.Chain...).SignerID()
}

// Term is how long a certificate that is issued now would last.
func (i *Issuer) Term(now time.Time) time.Duration {
	return min(i.Lifetime, i.Chain[0].NotAfter.Sub(now))
}

// Issue returns an edge's certificate, and one for the same key with which it can ask for another after that has expired.
func (i *Issuer) Issue(subject string, key crypto.PublicKey, now time.Time) (own, joining Certificates, err error) {
	if own, err = i.sign(subject, key, now, now.Add(i.Lifetime)); err == nil {
		joining, err = i.sign(JoinName, key, now, i.Chain[0].NotAfter)
	}
	return own, joining, err
}

func (i *Issuer) sign(name string, key crypto.PublicKey, now, end time.Time) (Certificates, error) {
	leaf, err := Sign(Leaf(name, x509.ExtKeyUsageClientAuth, now, end), key, i.Chain[0], i.Key)
	return append(Certificates{leaf}, i.Chain...), err
}

// A Grant is the hub's answer to a Request. It has only what the edge lacks.
type Grant struct {
	Certificate     Certificates `json:"certificate,omitempty"`
	JoinCertificate Certificates `json:"joinCertificate,omitempty"`
	Bundle          Certificates `json:"bundle,omitempty"`
	Successors      Certificates `json:"successors,omitempty"`
	// AskAgain is in seconds from now, so that the edge's clock plays no part.
	AskAgain int64 `json:"askAgain"`
	// NoIssuer is true if the bridge renews nothing.
	NoIssuer bool `json:"noIssuer,omitempty"`
}
