package testbed

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"os"
	"path/filepath"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// KeyPair names the PEM files of a certificate, its key and its issuer.
type KeyPair struct{ CertFile, KeyFile, CAFile string }

// CA is a throwaway certificate authority, kept as ca.crt and ca.key.
type CA struct {
	KeyPair
	cert *x509.Certificate
	key  crypto.Signer
}

// NewCA creates an authority that keeps its files, and those it issues, in dir.
func NewCA(dir string) (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "testbed", NotBefore: time.Now().Add(-time.Hour)}, key)
	if err != nil {
		return nil, err
	}
	ca := &CA{KeyPair: KeyPair{CAFile: filepath.Join(dir, "ca.crt")}, cert: cert, key: key}
	ca.KeyPair, err = ca.save(dir, "ca", cert.Raw, key)
	return ca, err
}

// Issue writes NAME.crt and NAME.key, replacing earlier ones. The certificate has
// the common name NAME, and is good for a client and for a server on loopback or hosts.
func (ca *CA) Issue(name string, hosts ...string) (KeyPair, error) {
	return ca.issueIn(filepath.Dir(ca.CAFile), name, hosts...)
}

func (ca *CA) issueIn(dir, name string, hosts ...string) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    append([]string{"localhost"}, hosts...),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore:   ca.cert.NotBefore,
		NotAfter:    ca.cert.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, ca.cert, key.Public(), ca.key)
	if err != nil {
		return KeyPair{}, err
	}
	return ca.save(dir, name, der, key)
}

func (ca *CA) save(dir, name string, der []byte, key crypto.Signer) (KeyPair, error) {
	base := filepath.Join(dir, name)
	pair := KeyPair{CertFile: base + ".crt", KeyFile: base + ".key", CAFile: ca.CAFile}
	certPEM, err := certutil.EncodeCertificates(&x509.Certificate{Raw: der})
	if err != nil {
		return pair, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return pair, err
	}
	if err := certutil.WriteCert(pair.CertFile, certPEM); err != nil {
		return pair, err
	}
	return pair, os.WriteFile(pair.KeyFile, keyPEM, 0o600)
}

// TLSConfig presents the certificate and trusts its issuer, as a client or a server.
func (p KeyPair) TLSConfig() (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(p.CertFile, p.KeyFile)
	if err != nil {
		return nil, err
	}
	pool, err := certutil.NewPool(p.CAFile)
	if err != nil {
		return nil, err
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: pool, ClientCAs: pool, MinVersion: tls.VersionTLS12}, nil
}
