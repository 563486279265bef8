package credentials

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// The Secret has these besides the files of an identity. Each of those replaces the installed file of its name, as it does
// in the stock work agent's volume. A key and its certificates are always stored together.
const (
	ownKey = "own.key"
	// ownKeySubject is that of the installed certificate when the key was made.
	ownKeySubject = "own.subject"
	// installedCert is the installed certificate at the time of the last grant.
	installedCert = "installed.crt"
)

// Files are the keys of a Secret.
type Files map[string][]byte

// readInstalled returns the credentials that the edge's YAML brought.
func readInstalled(config broker.Config) (Files, error) {
	files := Files{}
	var errs [3]error
	files[pki.CAFile], errs[0] = config.CA.Read()
	files[pki.CertFile], errs[1] = config.Cert.Read()
	files[pki.KeyFile], errs[2] = config.Key.Read()
	if config.Cert.File != "" {
		// Without it the edge still renews, and gets one then.
		files[pki.JoinFile], _ = broker.Secret{File: filepath.Join(filepath.Dir(config.Cert.File), pki.JoinFile)}.Read()
	}
	return files, errors.Join(errs[:]...)
}

// inUse returns the credentials to connect with. The stored ones win, so applying an old file again undoes nothing.
// The exception is a file that was made later: that is how an operator rescues an edge.
func inUse(installed, stored Files) Files {
	var file, granted trust.Certificates
	if len(stored[pki.CertFile]) > 0 && !bytes.Equal(installed[pki.CertFile], stored[installedCert]) &&
		errors.Join(file.UnmarshalText(installed[pki.CertFile]), granted.UnmarshalText(stored[pki.CertFile])) == nil &&
		len(file) > 0 && !file[0].NotBefore.Before(granted[0].NotBefore) {
		stored = stored.keyAlone()
	}
	files := maps.Clone(installed)
	maps.Copy(files, stored)
	return files
}

func (f Files) keyAlone() Files { return Files{ownKey: f[ownKey], ownKeySubject: f[ownKeySubject]} }

// config returns base with these credentials. cert names the certificate to present.
func (f Files) config(base broker.Config, cert string) broker.Config {
	base.CA, base.Cert, base.Key = broker.Secret{Data: f[pki.CAFile]}, broker.Secret{Data: f[cert]}, broker.Secret{Data: f[pki.KeyFile]}
	return base
}

// held is Files, parsed.
type held struct {
	Files
	bundle, chain trust.Certificates
	key           crypto.Signer
}

func parse(files Files) (h held, err error) {
	h.Files = files
	h.key, err = trust.ParseKey(files[pki.KeyFile])
	err = errors.Join(err, h.bundle.UnmarshalText(files[pki.CAFile]), h.chain.UnmarshalText(files[pki.CertFile]))
	if err == nil && (len(h.bundle) == 0 || len(h.chain) == 0) {
		err = errors.New("there is no CA or no certificate")
	}
	if err != nil {
		return h, fmt.Errorf("reading the edge's credentials: %w", err)
	}
	return h, nil
}

// onlyToken reports whether the edge has yet to get a certificate of its own.
func (h held) onlyToken() bool { return h.chain[0].Subject.CommonName == trust.JoinName }

// cluster returns the name that the certificate is for.
func (h held) cluster() string {
	name, _, _ := strings.Cut(h.chain[0].Subject.CommonName, ":")
	return name
}

// after returns the credentials that a grant leads to, unless the edge must not take them.
func (h held) after(grant *trust.Grant, cluster string, now time.Time) (held, error) {
	files := maps.Clone(h.Files)
	if len(grant.Certificate) > 0 && now.Before(grant.Certificate[0].NotBefore) {
		return h, fmt.Errorf("this machine's clock is at least %s behind the hub's", grant.Certificate[0].NotBefore.Sub(now).Round(time.Second))
	}
	if len(grant.Bundle) > 0 {
		if err := h.bundle.CheckSuccession(grant.Bundle, grant.Successors, now); err != nil {
			return h, err
		}
		files[pki.CAFile] = grant.Bundle.PEM()
	}
	if len(grant.Certificate) > 0 {
		files[pki.CertFile], files[pki.JoinFile], files[pki.KeyFile] = grant.Certificate.PEM(), grant.JoinCertificate.PEM(), files[ownKey]
	}
	next, err := parse(files)
	if err != nil || len(grant.Certificate) == 0 {
		return next, err
	}
	if leaf := next.chain[0]; next.cluster() != cluster || trust.KeyID(leaf.PublicKey) != trust.KeyID(next.key.Public()) {
		return h, fmt.Errorf("the certificate is for %.80q or another key", leaf.Subject.CommonName)
	}
	return next, next.chain.Verify(next.bundle, x509.ExtKeyUsageClientAuth, now)
}

// needsTrial reports whether the broker might judge next otherwise than it did these, or be judged otherwise.
func (h held) needsTrial(next held) bool {
	return h.bundle.BundleID() != next.bundle.BundleID() || h.chain.SignerID() != next.chain.SignerID()
}
