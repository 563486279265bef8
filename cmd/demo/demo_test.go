package main

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func TestTourConvergesOutsideTheCheckoutAndLeavesNoFiles(t *testing.T) {
	// Not t.TempDir: its name is too long for etcd's socket on some systems.
	temp, err := os.MkdirTemp("", "") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	t.Setenv("TMPDIR", temp)

	var out bytes.Buffer
	if err := run(t.Context(), &out, true); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if got, want := strings.Count(out.String(), "✓"), len(steps(t.Context(), nil)); got != want {
		t.Errorf("%d steps are shown as done, want %d:\n%s", got, want, &out)
	}
	if strings.Contains(out.String(), "\x1b") {
		t.Errorf("a pipe got terminal codes: %q", &out)
	}
	if err := os.Remove(temp); err != nil {
		t.Errorf("files were left behind: %v", err)
	}
}

func TestExamplesFitTheHubsSchemas(t *testing.T) {
	ctx := t.Context()
	h, err := testbed.StartHub(ctx, testbed.HubOptions{Real: testbed.Real()})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Stop()
	for _, namespace := range []string{"edge-1", "edge-2", "bridge-templates"} {
		if err := h.EnsureNamespace(ctx, namespace); err != nil {
			t.Fatal(err)
		}
	}
	client := hubClient{h.Kube.RESTClient()}
	for file, resource := range map[string]kube.Resource{
		"cluster.yaml": kube.Clusters, "work.yaml": kube.Works, "template.yaml": kube.Templates, "reference.yaml": kube.References,
	} {
		if err := client.apply(ctx, resource, file); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestAStepThatDoesNotConvergeFailsTheTour(t *testing.T) {
	w := new(world)
	defer w.stop()
	ctx, err := w.start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	w.broker.Kill()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var out bytes.Buffer
	if err := tour(ctx, w, newScreen(&out)); err == nil || strings.Contains(out.String(), "✓") {
		t.Errorf("without a broker the tour gave %v and showed:\n%s", err, &out)
	}
}

func TestTableShowsTextFromAnEdgeAsText(t *testing.T) {
	table := new(screen).table(fleet{{name: "edge-1", works: []work{{state: "\x1b[2J\nReason"}}}})
	if strings.Contains(table, "\x1b") || strings.Count(table, "\n") != 1 {
		t.Errorf("control characters got through: %q", table)
	}
}
