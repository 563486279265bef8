// Package trust is the cryptography of renewal: an edge's signed request, the issuer that answers
// it, and the rule by which an edge takes a new CA. It does no I/O.
package trust

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// JoinName is the common name under which the broker lets a client ask for a certificate, and do nothing else.
const JoinName = "system:join"

// Backdate lets a machine whose clock is slow accept a new certificate.
const Backdate = time.Hour

// KeyID names a public key. A kind of key that cannot be encoded matches none of ours.
func KeyID(key crypto.PublicKey) string {
	der, _ := x509.MarshalPKIXPublicKey(key)
	return fmt.Sprintf("%.16x", sha256.Sum256(der))
}

// NewKey makes a key on P-256, and returns it in PEM too.
func NewKey() (crypto.Signer, []byte, error) {
	pem, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, nil, err
	}
	key, err := ParseKey(pem)
	return key, pem, err
}

// ParseKey reads a private key in PEM.
func ParseKey(pem []byte) (crypto.Signer, error) {
	key, _ := keyutil.ParsePrivateKeyPEM(pem) // its error says less than the one below
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errors.New("it holds no unencrypted PEM signing key")
	}
	return signer, nil
}

// Certificates are a chain, which starts with its leaf, or a bundle of CAs. As text they are PEM.
type Certificates []*x509.Certificate

// PEM encodes the certificates.
func (c Certificates) PEM() []byte {
	pem, _ := certutil.EncodeCertificates(c...) // a buffer takes everything
	return pem
}

// MarshalText is PEM.
func (c Certificates) MarshalText() ([]byte, error) { return c.PEM(), nil }

// UnmarshalText reads PEM. An empty text has no certificates.
func (c *Certificates) UnmarshalText(pem []byte) (err error) {
	if *c = nil; len(pem) > 0 {
		*c, err = certutil.ParseCertsPEM(pem)
	}
	return err
}

// BundleID names a bundle, whatever its order.
func (c Certificates) BundleID() string {
	var parts [][]byte
	for _, cert := range c {
		parts = append(parts, cert.Raw)
	}
	slices.SortFunc(parts, bytes.Compare)
	return shortID(parts)
}

// SignerID names the CAs that signed a chain.
func (c Certificates) SignerID() string {
	var parts [][]byte
	for _, cert := range c {
		parts = append(parts, cert.RawIssuer, cert.AuthorityKeyId)
	}
	return shortID(parts)
}

func shortID(parts [][]byte) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(bytes.Join(parts, nil)))
}

func (c Certificates) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range c {
		pool.AddCert(cert)
	}
	return pool
}

// Verify reports why a chain would not be trusted for usage by whoever has the bundle.
func (c Certificates) Verify(bundle Certificates, usage x509.ExtKeyUsage, now time.Time) error {
	_, err := c[0].Verify(x509.VerifyOptions{Roots: bundle.pool(), Intermediates: c[1:].pool(), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: now})
	return err
}

// SameCA reports whether two certificates are of one CA, whoever signed them.
func SameCA(a, b *x509.Certificate) bool {
	return a.IsCA && b.IsCA && bytes.Equal(a.RawSubject, b.RawSubject) && KeyID(a.PublicKey) == KeyID(b.PublicKey)
}

// CheckSuccession reports why an edge that trusts the bundle c must not trust next instead. Each CA in next must be
// one that it has, or have a certificate among successors by which it could vouch for the broker already.
// The issuer cannot make such a certificate, so it cannot slip in a CA of its own and then pose as the broker.
func (c Certificates) CheckSuccession(next, successors Certificates, now time.Time) error {
	for _, ca := range next {
		known := func(held *x509.Certificate) bool { return held.Equal(ca) || SameCA(held, ca) }
		endorsed := func(cross *x509.Certificate) bool {
			return SameCA(cross, ca) && append(Certificates{cross}, successors...).Verify(c, x509.ExtKeyUsageServerAuth, now) == nil
		}
		if !slices.ContainsFunc(c, known) && !slices.ContainsFunc(successors, endorsed) {
			return fmt.Errorf("no CA that the edge trusts has signed the new CA %.100q", ca.Subject.CommonName)
		}
	}
	return nil
}

// Leaf returns the template of a certificate that is good for one usage, from now until the given end.
func Leaf(name string, usage x509.ExtKeyUsage, now, end time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-Backdate), NotAfter: end,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage}, BasicConstraintsValid: true,
	}
}

// Sign makes a certificate for key. It never outlives the CA.
func Sign(template *x509.Certificate, key crypto.PublicKey, ca *x509.Certificate, caKey crypto.Signer) (*x509.Certificate, error) {
	bounded := *template
	if bounded.NotAfter.After(ca.NotAfter) {
		bounded.NotAfter = ca.NotAfter
	}
	der, err := x509.CreateCertificate(rand.Reader, &bounded, ca, key, caKey)
	if err != nil {
		return nil, fmt.Errorf("signing the certificate of %s: %w", template.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}
