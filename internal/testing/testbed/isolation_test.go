package testbed_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func TestBridgeLinksNoEmbeddedServer(t *testing.T) {
	check(t, testbed.DependOnSource(t.Context()))
	deps := must(exec.CommandContext(t.Context(), "go", "list", "-deps", testbed.Module+"/cmd/bridge").Output())
	if !strings.Contains(string(deps), testbed.Module+"/pkg/broker\n") {
		t.Fatalf("this is not the bridge's dependency list:\n%s", deps)
	}
	for dep := range strings.Lines(string(deps)) {
		for _, banned := range []string{
			"github.com/mochi-mqtt/", "go.etcd.io/", "k8s.io/apiserver/", "k8s.io/apiextensions-apiserver/pkg/apiserver",
			testbed.Module + "/internal/testing/simedge", testbed.Module + "/internal/testing/testbed",
		} {
			if strings.HasPrefix(dep, banned) {
				t.Errorf("cmd/bridge links %s", strings.TrimSpace(dep))
			}
		}
	}
}
