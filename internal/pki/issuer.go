package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// ErrNoIssuer means that the CA's path length forbids a CA below it.
var ErrNoIssuer = errors.New("the CA's certificate forbids a CA below it, so there is no issuer and edges cannot renew: use a CA whose path length is at least 1")

// IssueIssuer issues the CA with which the bridge renews edges. It lasts as long as this CA, and is good for clients only.
func (ca *CA) IssueIssuer() (Identity, error) {
	id := ca.identity("issuer")
	if ca.cert.MaxPathLenZero {
		return id, ErrNoIssuer
	}
	key, err := readOrCreateKey(id.KeyFile)
	if err != nil {
		return id, err
	}
	successors, err := ca.endorseSuccessors()
	if err != nil {
		return id, err
	}
	if err := WriteFile(filepath.Join(id.Dir, SuccessorsFile), successors.PEM()); err != nil {
		return id, err
	}
	return id, ca.issue(id, &x509.Certificate{
		Subject:   pkix.Name{CommonName: "ocm-mqtt-bridge issuer " + shortID(key.Public())},
		NotBefore: time.Now().Add(-trust.Backdate), NotAfter: ca.cert.NotAfter,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	})
}

// endorseSuccessors signs each other CA of the bundle, except those that came before this one, and returns all such
// certificates so far. With them an edge takes a new CA, and one that has missed the news still trusts the broker.
func (ca *CA) endorseSuccessors() (trust.Certificates, error) {
	path := filepath.Join(ca.Dir, SuccessorsFile)
	all, err := readOptional(path)
	if err != nil {
		return nil, err
	}
	endorses := func(signer, subject *x509.Certificate) bool {
		return slices.ContainsFunc(all, func(cross *x509.Certificate) bool {
			return trust.SameCA(cross, subject) && cross.CheckSignatureFrom(signer) == nil
		})
	}
	for _, other := range ca.bundle {
		if !other.IsCA || ca.SignsAs(other) || endorses(ca.cert, other) || endorses(other, ca.cert) {
			continue
		}
		cross, err := trust.Sign(&x509.Certificate{
			RawSubject: other.RawSubject, SubjectKeyId: other.SubjectKeyId, NotBefore: time.Now().Add(-trust.Backdate), NotAfter: other.NotAfter,
			KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
		}, other.PublicKey, ca.cert, ca.key)
		if err != nil {
			return nil, err
		}
		all = append(all, cross)
		if err := WriteFile(path, all.PEM()); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// readOptional takes a missing file for one without certificates.
func readOptional(path string) (certs trust.Certificates, err error) {
	pem, err := broker.Secret{File: path}.Read()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := certs.UnmarshalText(pem); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certs, nil
}

// ReadIssuer reads and checks the issuer in dir, which is pki/issuer or the Secret made of it.
func ReadIssuer(dir string, lifetime time.Duration) (*trust.Issuer, error) {
	id, issuer := identityIn(dir), &trust.Issuer{Lifetime: lifetime}
	var errs [4]error
	issuer.Chain, errs[0] = broker.Secret{File: id.CertFile}.Certificates()
	issuer.Key, errs[1] = readKey(id.KeyFile)
	issuer.Bundle, errs[2] = broker.Secret{File: id.CAFile}.Certificates()
	issuer.Successors, errs[3] = readOptional(filepath.Join(dir, SuccessorsFile))
	for _, err := range errs {
		if err != nil {
			return nil, fmt.Errorf("reading the issuer, which ocm-bridge certs makes: %w", err)
		}
	}
	if err := issuer.Check(time.Now()); err != nil {
		return nil, fmt.Errorf("the issuer in %s cannot be used: %w", dir, err)
	}
	return issuer, nil
}
