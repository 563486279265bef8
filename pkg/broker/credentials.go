package broker

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	certutil "k8s.io/client-go/util/cert"
)

// A Secret is a credential, given inline or as a file. A file is read again for
// every connection, so a renewed one needs no restart.
type Secret struct {
	File string
	Data []byte // wins over File
}

// IsSet reports whether the secret was given at all.
func (s Secret) IsSet() bool { return s.File != "" || len(s.Data) > 0 }

// String names the secret without showing it.
func (s Secret) String() string {
	if len(s.Data) > 0 {
		return "(inline)"
	}
	return s.File
}

// Read returns the secret's current text.
func (s Secret) Read() ([]byte, error) {
	if len(s.Data) > 0 || s.File == "" {
		return s.Data, nil
	}
	data, err := os.ReadFile(s.File)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// Certificates parses the secret as a PEM bundle.
func (s Secret) Certificates() ([]*x509.Certificate, error) {
	pem, err := s.Read()
	if err != nil {
		return nil, err
	}
	certificates, err := certutil.ParseCertsPEM(pem)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	return certificates, nil
}

// Expiry returns when the first of the secret's certificates expires.
func (s Secret) Expiry() (time.Time, error) {
	certificates, err := s.Certificates()
	var first time.Time
	for _, certificate := range certificates {
		if first.IsZero() || certificate.NotAfter.Before(first) {
			first = certificate.NotAfter
		}
	}
	return first, err
}

func (c Config) password() ([]byte, error) {
	password, err := c.Password.Read()
	if err != nil {
		return nil, fmt.Errorf("reading the broker password: %w", err)
	}
	return bytes.TrimRight(password, "\r\n"), nil
}

// TLS builds the TLS settings from the certificates as they are now.
func (c Config) TLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CA.IsSet() {
		roots, err := c.CA.Certificates()
		if err != nil {
			return nil, fmt.Errorf("reading the broker's CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		for _, root := range roots {
			config.RootCAs.AddCert(root)
		}
	}
	if c.Cert.IsSet() != c.Key.IsSet() {
		return nil, errors.New("a client certificate and its key go together: give both --cert-file and --key-file")
	}
	if c.Cert.IsSet() {
		pair, err := c.keyPair()
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate %s and its key %s: %w", c.Cert, c.Key, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (c Config) keyPair() (tls.Certificate, error) {
	cert, err := c.Cert.Read()
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := c.Key.Read()
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}
