package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	operator "github.com/ocm-mqtt-bridge/bridge/internal/operator/fleet"
	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/trust"
)

func TestAnEdgeRenewsUnderLoadAndAnOldFileUndoesNothing(t *testing.T) {
	withEitherAgent(t, renewUnderLoad)
}

func renewUnderLoad(t *testing.T, agent string) {
	in := install(t)
	bridge := in.startBridgeWithLifetime("8s")
	e := in.newEnrolledEdge("--work-agent", agent)
	in.operate("enroll", e.name, "--pki", in.pki, "--lifetime", "20s")
	enrolled := in.credentials(in.clusterDir(e.name))
	e.kubectl("apply", "--server-side")
	e.startPods()
	stored := func() map[string][]byte { return in.storedCredentials(e.cluster, edgeNamespace) }

	web, serials, keys := e.createWork("web", "0"), sets.New[string](), sets.New[string]()
	edit := 0
	eventually(t, "the edge has renewed three times", func() error {
		edit++
		web.set(fmt.Sprint(edit))
		e.workPod.syncVolumes()
		if leaf := leafOf(stored()); leaf != nil {
			serials.Insert(leaf.SerialNumber.String())
			keys.Insert(trust.KeyID(leaf.PublicKey))
			must(t, expect(leaf.Subject.CommonName == e.name && len(leaf.DNSNames) == 0, "it is for %v", leaf.Subject))
		}
		return expect(serials.Len() > 3, "it has had %d certificates", serials.Len())
	})
	e.awaitApplied(web)
	must(t, expect(keys.Len() == 1 && keys.Has(in.record(e.name).LiveKey()) && string(stored()[pki.KeyFile]) != readText(t, enrolled.Key.File), "its keys are %v", keys))
	must(t, expect(!strings.Contains(e.agent.Log(), "was lost"), "a renewal dropped a connection:\n%s", e.agent.Log()))
	must(t, expect(!strings.Contains(e.agent.Log(), "writing the Secret"), "it could not store its credentials:\n%s", e.agent.Log()))
	requireNoRightMissing(t, bridge, e.agent)

	in.awaitRefusalOf(enrolled)
	e.kubectl("apply", "--server-side")
	e.startPods()
	web.set("last")
	e.awaitApplied(web)
	must(t, expect(keys.Has(trust.KeyID(leafOf(stored()).PublicKey)), "it has another key"))
	c := in.status(e.name).Clusters[0]
	must(t, expect(!c.Expires.IsZero() && c.CA == operator.CACurrent && c.AgentVersion != "" && c.AppliesWorks == (agent == "bridge"), "status has %+v", c))
}

func TestAnEdgeReturnsAfterItsExpiryOnlyIfItIsAccepted(t *testing.T) {
	in := install(t)
	bridge := in.startBridgeWithLifetime("6s")
	b := in.enrollBox("--lifetime", "1s")
	in.awaitRefusalOf(in.credentials(b.files)) // it was on a shelf for all of its first certificate
	b.applyWorks().awaitCertificate(time.Now())
	web := b.createWork("web").awaitApplied()

	b.switchOffPastExpiry()
	bridge.awaitMetric(1, "edge_certificates", "state=expired")
	in.awaitStatus([]string{b.name}, "its certificate has expired")
	b.accept(false)
	bridge.awaitMetric(0, "edge_certificates") // it has seen that
	expired := leafOf(b.stored())
	b.applyWorks().awaitLog("the hub has not accepted cluster " + b.name)
	b.awaitLog("the broker refused our certificate")
	b.awaitLog("the next attempt is in")
	must(t, expect(leafOf(b.stored()).Equal(expired), "it got a certificate"))

	b.accept(true)
	b.awaitCertificate(expired.NotAfter)
	web.set("2").awaitApplied()
	web.edge.requireRemoved()
}

// After each crash the edge stays off until what it had is of no use, so only the key on record can bring it back.
func TestNoCrashDuringARenewalLocksAnEdgeOut(t *testing.T) {
	in := install(t)
	bridge := in.startBridgeWithLifetime("6s")
	for _, crash := range []struct {
		step   string
		writes int // of its Secret that go through; then it stops at its next write, or at its next read
		atRead bool
	}{
		{"before it stores its key", 0, false},
		{"before the hub hears of its key", 1, true},
		{"before it stores its certificate", 1, false},
		{"before the hub hears of that", 2, true},
	} {
		t.Log(crash.step)
		b := in.enrollBox("--lifetime", "4s")
		b.kubeconfig = in.file("kubeconfig", "")
		gate, err := b.cluster.StartGate(b.kubeconfig)
		must(t, err)
		t.Cleanup(gate.Stop)
		var writes atomic.Int32
		var stopped atomic.Bool
		gate.Intercept(func(r *http.Request) int {
			if read := r.Method == http.MethodGet; !strings.Contains(r.URL.Path, "/secrets") {
				return 0
			} else if stopped.Load() || int(writes.Load()) == crash.writes && read == crash.atRead {
				stopped.Store(true)
				return http.StatusServiceUnavailable
			} else if !read {
				writes.Add(1)
			}
			return 0
		})
		hubDown := crash.writes == 1 && crash.atRead
		if hubDown {
			bridge.Kill()
		}
		b.switchOn()
		eventually(t, "it has come that far", func() error { return expect(stopped.Load(), "it has not") })
		if b.Kill(); hubDown {
			bridge.restart()
		}
		if in.awaitRefusalOf(in.credentials(b.files)); leafOf(b.stored()) != nil {
			b.switchOffPastExpiry()
		}
		b.kubeconfig = b.cluster.Kubeconfig
		b.switchOn().awaitCertificate(time.Now())
		b.awaitOnline()
		b.Kill()
	}
}

func TestTheCAIsReplacedWithoutAVisit(t *testing.T) {
	in := install(t)
	bridge := in.bridge.startBridge()
	online, away := in.enrollBox(), in.enrollBox()
	for _, b := range []*box{online, away} {
		in.patchCluster(b.name, `{"spec":{"leaseDurationSeconds":1}}`)
		b.switchOn().awaitCertificate(time.Now())
	}
	away.Kill()
	retired := online.stored()
	next := t.TempDir()
	in.succeed("certs", "--pki", next, "--host", "127.0.0.1")
	step := func(file, content string) {
		must(t, os.WriteFile(filepath.Join(in.pki, file), []byte(content), 0o600))
		in.issueCertificates()
		in.bridge.syncVolumes()
	}
	awaitCA := func(b *box, want string) {
		t.Helper()
		issuer, err := pki.ReadIssuer(filepath.Join(in.pki, "issuer"), time.Hour)
		must(t, err)
		eventually(t, b.name+" is "+want, func() error {
			hub, got := in.record("issuer."+in.source).Status, in.status(b.name).Clusters[0].CA
			return expect(hub.Bundle == issuer.Bundle.BundleID() && hub.Signer == issuer.SignerID() && got == want, "it is %s", got)
		})
	}

	step("ca.crt", readText(t, filepath.Join(in.pki, "ca.crt"))+readText(t, filepath.Join(next, "ca.crt")))
	awaitCA(online, operator.CACurrent)
	awaitCA(away, operator.CALacksBundle)
	bridge.awaitMetric(1, "edges_behind_ca")
	in.awaitStatus(nil, "Clusters that lack the new bundle: 1")

	// The broker has yet to trust the new CA, so an edge must not take its certificate.
	step("ca.key", readText(t, filepath.Join(next, "ca.key")))
	online.awaitLog("the new ones do not connect")
	awaitCA(online, operator.CAOldSigner)
	in.mosquitto.syncVolumes()
	in.awaitServedCertificate()
	awaitCA(online, operator.CACurrent)
	// The operator did not wait for this one.
	awaitCA(away.switchOn(), operator.CACurrent)

	step("ca.crt", readText(t, filepath.Join(next, "ca.crt")))
	in.mosquitto.syncVolumes()
	in.awaitServedCertificate()
	for _, b := range []*box{online, away} {
		awaitCA(b, operator.CACurrent)
		must(t, expect(string(b.stored()[pki.CAFile]) == readText(t, filepath.Join(next, "ca.crt")), "%s still trusts the old CA", b.name))
		b.restart()
		b.awaitOnline()
	}
	retired[pki.CAFile] = online.stored()[pki.CAFile]
	if _, err := in.tryConnect(connectionOf(retired), rand.Text()); err == nil {
		t.Error("the broker still admits a certificate of the retired CA")
	}
}

func TestWhoeverHoldsTheIssuerCannotGiveEdgesACAOfTheirOwn(t *testing.T) {
	in := install(t)
	own := t.TempDir()
	in.succeed("certs", "--pki", own, "--host", "127.0.0.1")
	bundle := filepath.Join(in.bridge.root, "etc/issuer", pki.CAFile)
	must(t, pki.WriteFile(bundle, []byte(readText(t, bundle)+readText(t, filepath.Join(own, pki.CAFile)))))
	in.bridge.startBridge()
	b := in.enrollBox().switchOn()
	b.awaitLog("no CA that the edge trusts has signed the new CA")
	must(t, expect(b.stored()[pki.CAFile] == nil, "it took the bundle"))
	b.awaitOnline()

	must(t, pki.WriteFile(filepath.Join(own, pki.CertFile), []byte(readText(t, filepath.Join(own, pki.CAFile)))))
	must(t, pki.WriteFile(filepath.Join(own, pki.KeyFile), []byte(readText(t, filepath.Join(own, "ca.key")))))
	in.fail(in.runArgs("--issuer", own), "it could also sign for the broker")
}
