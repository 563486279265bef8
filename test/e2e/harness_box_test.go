package e2e

import (
	"crypto/x509"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
	"github.com/ocm-mqtt-bridge/bridge/pkg/apis/identity"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

// A box is an agent with the credentials of an edge's YAML. It costs far less than an enrolledEdge, because it shares an API server.
type box struct {
	*daemon
	member
	in         *installation
	cluster    *edgeCluster
	site       *site // nil unless it applies works
	kubeconfig string
	namespace  string
	files      string // the directory that stands for its volume
}

func (in *installation) newBox(name, yamlPath string) *box {
	t := in.t
	t.Helper()
	cluster, err := sharedEdgeCluster()
	must(t, err)
	b := &box{member: member{in.fleet, name}, in: in, cluster: cluster, kubeconfig: cluster.Kubeconfig, namespace: fmt.Sprint("agent-", ownAgentCount.Add(1)), files: t.TempDir()}
	must(t, cluster.EnsureNamespace(in.ctx, b.namespace))
	files, _ := manifestIn(t, yamlPath)
	for file, content := range files {
		must(t, pki.WriteFile(filepath.Join(b.files, file), []byte(strings.ReplaceAll(string(content), edgeMountPath, b.files))))
	}
	return b
}

func (in *installation) enrollBox(flags ...string) *box {
	in.t.Helper()
	name := in.enroll(flags...)
	return in.newBox(name, filepath.Join(in.clusterDir(name), "edge.yaml"))
}

func (b *box) switchOn(flags ...string) *box {
	b.in.t.Helper()
	b.daemon = b.in.launch(append([]string{
		"agent", "--renew", "--cluster-name", b.name, "--kubeconfig", b.kubeconfig, "--namespace", b.namespace, "--mqtt-config", filepath.Join(b.files, "mqtt.yaml"),
	}, flags...))
	return b
}

func (b *box) applyWorks() *box {
	b.in.t.Helper()
	if b.site == nil {
		b.site = b.in.newSite(b.cluster, b.name)
	}
	return b.switchOn("--apply-works", "--agent-id", b.namespace)
}

func (b *box) createWork(name string) *work {
	b.in.t.Helper()
	return (&edge{f: b.in.fleet, name: b.name, workAgent: &ownAgent{site: b.site}}).createWork(name, "1")
}

func (b *box) stored() map[string][]byte {
	return b.in.storedCredentials(b.cluster.Hub, b.namespace)
}

func (in *installation) storedCredentials(cluster *testbed.Hub, namespace string) map[string][]byte {
	in.t.Helper()
	secret, err := cluster.Kube.CoreV1().Secrets(namespace).Get(in.ctx, "credentials", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(in.t, err)
	return secret.Data
}

// leafOf is nil if the files have no certificate.
func leafOf(files map[string][]byte) *x509.Certificate {
	var chain trust.Certificates
	if chain.UnmarshalText(files[pki.CertFile]) != nil || len(chain) == 0 {
		return nil
	}
	return chain[0]
}

func connectionOf(files map[string][]byte) broker.Config {
	return broker.Config{CA: broker.Secret{Data: files[pki.CAFile]}, Cert: broker.Secret{Data: files[pki.CertFile]}, Key: broker.Secret{Data: files[pki.KeyFile]}}
}

// record is the hub's EdgeIdentity of a name, or a new one.
func (f *fleet) record(name string) *identity.Edge {
	f.t.Helper()
	record, err := customAt[identity.Edge](f, kube.Identities, "", name).fetch()
	if apierrors.IsNotFound(err) {
		return identity.NewEdge(name)
	}
	must(f.t, err)
	return record
}

// awaitCertificate waits until the box has a certificate that ends after the given time, and the hub knows that.
func (b *box) awaitCertificate(after time.Time) (leaf *x509.Certificate) {
	b.in.t.Helper()
	eventually(b.in.t, b.name+" has a new certificate", func() error {
		if leaf = leafOf(b.stored()); leaf == nil || !leaf.NotAfter.After(after) {
			return expect(false, "it has none")
		}
		record := b.in.record(b.name)
		return expect(record.LiveKey() == trust.KeyID(leaf.PublicKey) && record.Status.Expires.After(after), "the hub has %+v", record.Status)
	})
	return leaf
}

// switchOffPastExpiry returns once the box's certificate has ended.
func (b *box) switchOffPastExpiry() {
	b.in.t.Helper()
	b.Kill()
	b.in.awaitRefusalOf(connectionOf(b.stored()))
}

func (in *installation) awaitRefusalOf(config broker.Config) {
	in.t.Helper()
	expiry, err := config.Cert.Expiry()
	must(in.t, err)
	eventually(in.t, "the broker refuses the expired certificate", func() error {
		if time.Now().Before(expiry) {
			return expect(false, "it lasts until %s", expiry)
		}
		_, err := in.tryConnect(config, "expired")
		return expect(err != nil, "it does not")
	})
}

// createToken returns a token's id and the path of its YAML.
func (in *installation) createToken(flags ...string) (id, path string) {
	in.t.Helper()
	out := in.operate(append([]string{"token", "create", "--pki", in.pki, "--source-id", in.source,
		"--broker", "mqtts://" + in.brokerAddr, "--image", "registry.example/ocm-bridge:1"}, flags...)...)
	id = regexp.MustCompile(`[0-9a-f]{32}`).FindString(out)
	return id, filepath.Join(in.pki, "tokens", id+".yaml")
}
