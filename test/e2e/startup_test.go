package e2e

import (
	"strings"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// requireRefusal requires that the bridge exits with an error and one line that mentions each of want.
func (f *fleet) requireRefusal(args []string, want ...string) {
	f.t.Helper()
	output, code := f.command(args...)
	for _, text := range want {
		if code == 0 || strings.Count(output, "\n") != 1 || !strings.Contains(output, text) {
			f.t.Errorf("bridge %v exited with %d and %q, want a failure and one line with %q", args[1:], code, output, text)
		}
	}
}

func TestBadFlagGetsOneLineWithItsFix(t *testing.T) {
	f := newFleet(t)
	listen := "--listen=" + testbed.FreeAddr()
	// 0.0.0.0 is not loopback, and still goes nowhere if the guard fails.
	_, port, _ := strings.Cut(f.broker.Addr, ":")
	for _, test := range []struct{ flag, want string }{
		{"--no-such-flag", "--help"},
		{"--broker=", "--broker mqtt://HOST:PORT"},
		{"--broker=" + f.broker.Addr, "SCHEME://HOST:PORT"},
		{"--broker=mqtt://0.0.0.0:" + port, "--allow-plaintext"},
		{"--source-id=a/b", "--source-id"},
		{"--kubeconfig=missing", "--kubeconfig"},
		{"--mqtt-config=missing", "--mqtt-config"},
		{"--mqtt-config=" + f.file("typo.yaml", "cafile: ca.crt\n"), "cafile"},
		{"--ca-file=missing", "CA"},
		{"--cert-file=" + f.file("tls.crt", ""), "--key-file"},
		{"--password-file=missing", "password"},
		{"--audit-interval=0", "--audit-interval"},
		{"--stray-grace=-1h", "--stray-grace"},
		{"--log-level=loud", "--log-level"},
		{"--listen=" + f.broker.Addr, "--listen"},
	} {
		f.requireRefusal(f.runArgs(listen, test.flag), test.want)
	}
}

func TestMissingCRDGetsOneLineWithItsFix(t *testing.T) {
	f := newFleet(t)
	f.useOwnHub(testbed.HubOptions{Without: []string{"manifestworks"}})
	f.requireRefusal(f.runArgs("--listen="+testbed.FreeAddr()), "manifestworks", "install")
}

func TestMissingPermissionGetsOneLineWithItsFix(t *testing.T) {
	f := newFleet(t)
	if !f.hub.Real {
		t.Skip("the embedded hub has no RBAC")
	}
	kubeconfig, err := f.hub.ServiceAccountKubeconfig(f.ctx, "default", f.source)
	must(t, err)
	f.requireRefusal(f.runArgs("--listen="+testbed.FreeAddr(), "--kubeconfig", kubeconfig), "permission", "manifestworks", "grant")
}

func TestMetricsDescribeTheTrafficAndNameNoWork(t *testing.T) {
	f := newFleet(t)
	bridge := f.startBridge()
	edge := f.addEdge()
	edge.createWork("storefront", "v1").awaitApplied()

	bridge.awaitMetric(1, "works", "state=delivered")
	for _, series := range [][]string{
		{"events_total", "kind=work", "direction=in", "outcome=ok"},
		{"events_total", "kind=work", "direction=out", "outcome=ok"},
		{"work_messages_total", "type=spec"},
		{"hub_writes_total", "resource=manifestworks", "outcome=ok"},
		{"hub_write_seconds_count"},
		{"status_seconds_count"},
		{"delivery_seconds_count"},
		{"broker_connected"},
	} {
		bridge.awaitMetricAtLeast(1, series[0], series[1:]...)
	}
	metrics, err := testbed.Scrape(f.ctx, bridge.addr)
	must(t, err)
	text := model.Vector(metrics).String()
	for part, want := range map[string]bool{"ocm_bridge_queue_depth": true, "ocm_bridge_queue_oldest_seconds": true, "storefront": false, edge.name: false} {
		if strings.Contains(text, part) != want {
			t.Errorf("the metrics mention %s: %v", part, !want)
		}
	}
}
