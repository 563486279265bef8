package pki

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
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

func identityIn(dir string) Identity {
	return Identity{dir, filepath.Join(dir, CAFile), filepath.Join(dir, CertFile), filepath.Join(dir, KeyFile)}
}

func (ca *CA) identity(path ...string) Identity {
	return identityIn(filepath.Join(ca.Dir, filepath.Join(path...)))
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
	template := ca.leaf(brokerName, x509.ExtKeyUsageServerAuth)
	for _, host := range slices.Compact(hosts) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if len(validation.IsDNS1123Subdomain(strings.ToLower(host))) == 0 {
			template.DNSNames = append(template.DNSNames, host)
		} else {
			return Identity{}, fmt.Errorf("%q is not a host name or an IP address: leave out any scheme and port", host)
		}
	}
	successors, err := ca.endorseSuccessors()
	if err != nil {
		return Identity{}, err
	}
	ours := slices.DeleteFunc(successors, func(cross *x509.Certificate) bool { return !ca.SignsAs(cross) })
	return ca.Broker(), ca.issue(ca.Broker(), template, ours...)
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
	id := ca.identity("bridge")
	return id, ca.issue(id, ca.leaf(BridgeName, x509.ExtKeyUsageClientAuth))
}

// IssueCluster issues the client certificate of a cluster's box, and its JoinFile.
func (ca *CA) IssueCluster(name string, box int) (Identity, error) {
	if err := wire.CheckName(name); err != nil {
		return Identity{}, err
	}
	id := ca.Cluster(name)
	if err := ca.issue(id, ca.leaf(identity.Subject(name, box), x509.ExtKeyUsageClientAuth)); err != nil {
		return id, err
	}
	key, err := readKey(id.KeyFile)
	if err != nil {
		return id, err
	}
	joining, err := ca.IssueJoining(key.Public(), ca.cert.NotAfter)
	if err != nil {
		return id, err
	}
	return id, WriteFile(filepath.Join(id.Dir, JoinFile), joining.PEM())
}

// IssueJoining issues a certificate with which the holder of key may ask for another until the given end.
func (ca *CA) IssueJoining(key crypto.PublicKey, end time.Time) (trust.Certificates, error) {
	cert, err := trust.Sign(trust.Leaf(trust.JoinName, x509.ExtKeyUsageClientAuth, time.Now(), end), key, ca.cert, ca.key)
	return trust.Certificates{cert}, err
}

func (ca *CA) leaf(name string, usage x509.ExtKeyUsage) *x509.Certificate {
	return trust.Leaf(name, usage, time.Now(), time.Now().Add(ca.Lifetime))
}

func (ca *CA) issue(id Identity, template *x509.Certificate, chain ...*x509.Certificate) error {
	if ca.Lifetime <= 0 {
		return fmt.Errorf("a certificate's lifetime must be positive, not %s", ca.Lifetime)
	}
	key, err := readOrCreateKey(id.KeyFile)
	if err != nil {
		return err
	}
	cert, err := trust.Sign(template, key.Public(), ca.cert, ca.key)
	if err != nil {
		return err
	}
	if err := WriteFile(id.CAFile, ca.bundle.PEM()); err != nil {
		return err
	}
	return WriteFile(id.CertFile, append(trust.Certificates{cert}, chain...).PEM())
}
