package pki

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// The broker takes a client's identity from its common name. An edge's is its
// cluster's name, which cannot hold a colon, so no edge can have one of these.
const (
	BridgeName = "system:bridge"
	brokerName = "system:broker"
)

// BrokerService is the broker's host name in the chart and the compose file.
const BrokerService = "mosquitto"

// An Identity is a directory with a certificate, its key and the CA bundle.
type Identity struct {
	Dir                       string
	CAFile, CertFile, KeyFile string
}

func (ca *CA) identity(path ...string) Identity {
	dir := filepath.Join(ca.Dir, filepath.Join(path...))
	return Identity{dir, filepath.Join(dir, caFile), filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")}
}

// Broker returns where the broker's files are, whether or not they exist.
func (ca *CA) Broker() Identity { return ca.identity("broker") }

// Cluster returns where an edge's files are, whether or not they exist.
func (ca *CA) Cluster(name string) Identity { return ca.identity("clusters", name) }

// Certificate reads the identity's current certificate.
func (id Identity) Certificate() (*x509.Certificate, error) {
	chain, err := broker.Secret{File: id.CertFile}.Certificates()
	if err != nil {
		return nil, err
	}
	return chain[0], nil
}

// IssueBroker issues the only certificate that can serve. It is good for hosts,
// for BrokerService, and for all that the one before it was good for.
func (ca *CA) IssueBroker(hosts ...string) (Identity, error) {
	hosts = append(slices.Clone(hosts), BrokerService)
	if previous, err := ca.Broker().Certificate(); err == nil {
		hosts = append(hosts, Hosts(previous)...)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Identity{}, err
	}
	slices.Sort(hosts)
	template := &x509.Certificate{}
	for _, host := range slices.Compact(hosts) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if len(validation.IsDNS1123Subdomain(strings.ToLower(host))) == 0 {
			template.DNSNames = append(template.DNSNames, host)
		} else {
			return Identity{}, fmt.Errorf("%q is not a host name or an IP address: leave out any scheme and port", host)
		}
	}
	return ca.issue(ca.Broker(), brokerName, x509.ExtKeyUsageServerAuth, template)
}

// Hosts returns the names and addresses that a certificate can serve.
func Hosts(cert *x509.Certificate) []string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// IssueBridge issues the bridge's client certificate.
func (ca *CA) IssueBridge() (Identity, error) {
	return ca.issue(ca.identity("bridge"), BridgeName, x509.ExtKeyUsageClientAuth, &x509.Certificate{})
}

// IssueCluster issues an edge's client certificate.
func (ca *CA) IssueCluster(name string) (Identity, error) {
	if err := wire.CheckName(name); err != nil {
		return Identity{}, err
	}
	return ca.issue(ca.Cluster(name), name, x509.ExtKeyUsageClientAuth, &x509.Certificate{})
}

func (ca *CA) issue(id Identity, name string, usage x509.ExtKeyUsage, template *x509.Certificate) (Identity, error) {
	if ca.Lifetime <= 0 {
		return id, fmt.Errorf("a certificate's lifetime must be positive, not %s", ca.Lifetime)
	}
	key, err := readOrCreateKey(id.KeyFile)
	if err != nil {
		return id, err
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore = time.Now().Add(-backdate)
	template.NotAfter = time.Now().Add(min(ca.Lifetime, time.Until(ca.cert.NotAfter)))
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{usage}
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key)
	if err != nil {
		return id, fmt.Errorf("signing the certificate of %s: %w", name, err)
	}
	if err := writeCertificates(id.CAFile, ca.bundle...); err != nil {
		return id, err
	}
	return id, writeCertificates(id.CertFile, &x509.Certificate{Raw: der})
}
