package e2e

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// rollOut issues certificates and brings them to every pod, as docs/security.md says.
func (e *enrolledEdge) rollOut(flags ...string) {
	e.f.t.Helper()
	e.in.issueCertificates(flags...)
	e.kubectl("apply", "--server-side")
	for _, p := range []*pod{e.in.mosquitto, e.in.bridge, e.agentPod, e.workPod} {
		if p != nil {
			p.syncVolumes()
		}
	}
	e.in.awaitServedCertificate()
}

// awaitServedCertificate waits until the broker presents the certificate that was issued last.
func (in *installation) awaitServedCertificate() {
	in.t.Helper()
	issued, err := in.credentials(filepath.Join(in.pki, "broker")).Cert.Certificates()
	must(in.t, err)
	settings, err := in.credentials(filepath.Join(in.pki, "bridge")).TLS()
	must(in.t, err)
	eventually(in.t, "the broker serves its new certificate", func() error {
		conn, err := tls.Dial("tcp", in.brokerAddr, settings)
		if err != nil {
			return err
		}
		defer conn.Close()
		return expect(conn.ConnectionState().PeerCertificates[0].Equal(issued[0]), "it serves the old one")
	})
}

func (d *daemon) awaitExpiryOf(certificate string, secret broker.Secret) {
	d.f.t.Helper()
	expiry, err := secret.Expiry()
	must(d.f.t, err)
	d.awaitMetric(float64(expiry.Unix()), "certificate_expiry_timestamp_seconds", "certificate="+certificate)
}

func TestCertificatesAndThenTheCAAreReplacedUnderARunningFleet(t *testing.T) {
	withEitherAgent(t, replaceCertificatesAndTheCA)
}

func replaceCertificatesAndTheCA(t *testing.T, agent string) {
	in := install(t)
	bridge := in.bridge.startBridge()
	e := in.addEnrolledEdge("--work-agent", agent)
	e.deliver("before")

	// A renewal drops no connection.
	bystander := in.connectAs(in.credentials(in.clusterDir(e.name)), "bystander")
	e.rollOut("--lifetime", (48 * time.Hour).String())
	_, up := in.topicsOf(e.name)
	must(t, bystander.send(up[1]))
	bridge.awaitExpiryOf("client", in.credentials(filepath.Join(in.pki, "bridge")).Cert)
	e.deliver("renewed")

	retired := t.TempDir()
	must(t, os.CopyFS(retired, os.DirFS(in.clusterDir(e.name))))
	next := t.TempDir()
	in.succeed("certs", "--pki", next, "--host", "127.0.0.1")
	read := func(dir, name string) string {
		content, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		return string(content)
	}
	for _, step := range []struct{ name, file, content string }{
		{"trust-both", "ca.crt", read(in.pki, "ca.crt") + read(next, "ca.crt")},
		{"sign-with-new", "ca.key", read(next, "ca.key")},
		{"trust-new", "ca.crt", read(next, "ca.crt")},
	} {
		must(t, os.WriteFile(filepath.Join(in.pki, step.file), []byte(step.content), 0o600))
		witness := in.connectAs(in.credentials(in.clusterDir(e.name)), "witness")
		e.rollOut()
		if step.file == "ca.crt" {
			eventually(t, "the broker has restarted", func() error { return expect(witness.send(up[1]) != nil, "it has not") })
			in.awaitBroker(in.clusterDir(e.name))
		}
		e.deliver(step.name)
	}

	bridge.awaitExpiryOf("ca", in.credentials(in.pki).CA)
	e.agent.awaitReady()
	old := in.credentials(retired)
	old.CA = in.credentials(in.pki).CA
	if _, err := in.tryConnect(old, "retired"); err == nil {
		t.Error("the broker still admits a certificate of the retired CA")
	}
}
