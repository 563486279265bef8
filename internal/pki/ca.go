// Package pki keeps a certificate authority, and what it issues, in one directory:
//
//	ca.crt, ca.key    the trusted bundle, and the key of the one authority in it that signs
//	successors.crt    each later authority, signed by the one before it
//	broker/           ca.crt, tls.crt and tls.key, named as in a Kubernetes Secret
//	bridge/           the same
//	issuer/           the same, of the authority with which the bridge renews edges, and successors.crt
//	clusters/NAME/    the same, and join.crt
//	tokens/           the YAML and the settings of each token
//
// A key is made once and never overwritten. Issuing again renews the certificate.
package pki

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// DefaultLifetime is how long an issued certificate lasts.
const DefaultLifetime = 365 * 24 * time.Hour

// A CA issues certificates.
type CA struct {
	Dir      string
	Lifetime time.Duration // of new certificates, none of which outlives the CA

	bundle trust.Certificates
	cert   *x509.Certificate
	key    crypto.Signer
}

// OpenOrCreate opens the CA in dir. If there is none, it makes one that lasts ten years.
func OpenOrCreate(dir string) (*CA, error) {
	certFile := filepath.Join(dir, CAFile)
	if _, err := os.Stat(certFile); errors.Is(err, fs.ErrNotExist) {
		key, err := readOrCreateKey(filepath.Join(dir, caKeyFile))
		if err != nil {
			return nil, err
		}
		// OpenSSL finds an issuer by name, so two CAs in one bundle must not share theirs.
		name := "ocm-mqtt-bridge CA " + shortID(key.Public())
		cert, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: name, NotBefore: time.Now().Add(-trust.Backdate)}, key)
		if err != nil {
			return nil, err
		}
		if err := WriteFile(certFile, trust.Certificates{cert}.PEM()); err != nil {
			return nil, err
		}
	}
	return Open(dir)
}

// Open reads the CA in dir.
func Open(dir string) (*CA, error) {
	certFile, keyFile := filepath.Join(dir, CAFile), filepath.Join(dir, caKeyFile)
	ca := &CA{Dir: dir, Lifetime: DefaultLifetime}
	var err error
	if ca.bundle, err = (broker.Secret{File: certFile}).Certificates(); err != nil {
		return nil, fmt.Errorf("reading the CA: %w", err)
	}
	if ca.key, err = readKey(keyFile); err != nil {
		return nil, fmt.Errorf("reading the CA's key: %w", err)
	}
	for _, cert := range ca.bundle {
		if trust.KeyID(cert.PublicKey) == trust.KeyID(ca.key.Public()) && (ca.cert == nil || cert.NotAfter.After(ca.cert.NotAfter)) {
			ca.cert = cert
		}
	}
	switch {
	case ca.cert == nil:
		return nil, fmt.Errorf("%s is not the key of any certificate in %s", keyFile, certFile)
	case !ca.cert.IsCA:
		return nil, fmt.Errorf("%s is not a CA: its basic constraints do not let it sign", certFile)
	case time.Now().After(ca.cert.NotAfter):
		return nil, fmt.Errorf("the CA in %s expired on %s", certFile, ca.cert.NotAfter.Format(time.DateOnly))
	}
	return ca, nil
}

// Bundle returns the CAs that are trusted.
func (ca *CA) Bundle() trust.Certificates { return ca.bundle }

// SignsAs reports whether cert is of the CA that signs here.
func (ca *CA) SignsAs(cert *x509.Certificate) bool { return trust.SameCA(cert, ca.cert) }
