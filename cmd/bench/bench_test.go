package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func TestEveryScenarioEndsInTheRightState(t *testing.T) {
	b := tinyBench(t)
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			if b.real && !slices.Contains([]string{"rollout", "templates", "profiles", "addons"}, s.name) {
				t.Skip("a real hub is slow to start, and four scenarios write every kind that the others do")
			}
			t.Parallel()
			var figures bytes.Buffer
			b := b
			b.name, b.size, b.dir, b.out = s.name, s.size.adjusted(b.options), t.TempDir(), newOutput(&figures, io.Discard, true)
			if err := s.run(t.Context(), &b); err != nil {
				t.Fatal(err)
			}
			var first struct{ Figure string }
			if err := json.NewDecoder(&figures).Decode(&first); err != nil || first.Figure == "" {
				t.Errorf("it reported no figure: %v", err)
			}
		})
	}
}

func TestAWrongFinalStateFailsTheRun(t *testing.T) {
	b := tinyBench(t)
	b.size = size{clusters: 1, works: 1}
	err := b.onRig(t.Context(), func(ctx context.Context, r *rig) error {
		if err := inOrder(func() error { return r.converge(ctx, workload{shape: small}) }, r.stopBridge); err != nil {
			return err
		}
		k := r.workKey(0)
		// The changes add up, so they go from the last check to the first.
		for _, tc := range []struct {
			change func() (*object, error)
			want   string
		}{
			{func() (*object, error) { r.edges.report(k, "lost"); return nil, nil }, "last status"},
			{func() (*object, error) {
				return r.api.patch(ctx, kube.Works, k, fields{"metadata": fields{"finalizers": nil}})
			}, "no finalizer"},
			{func() (*object, error) { return r.editWork(ctx, k, small, 0) }, "other manifests"},
		} {
			if _, err := tc.change(); err != nil {
				return err
			}
			if err := r.verifyWorks(ctx); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want an error with %q", err, tc.want)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestShapesHaveTheirStatedSizes(t *testing.T) {
	about := func(value any, want int) {
		if data, err := json.Marshal(value); err != nil || len(data) < want*9/10 || len(data) > want*11/10 {
			t.Errorf("%T has %d bytes, want about %d (%v)", value, len(data), want, err)
		}
	}
	for _, tc := range []struct {
		shape
		specBytes, statusBytes int
	}{{small, 1000, 1000}, {large, 29000, 6500}} {
		about(tc.spec(0), tc.specBytes)
		about(workState{version: 1, manifests: tc.manifests, available: true}.status(), tc.statusBytes)
	}
}

func tinyBench(t *testing.T) bench {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark reads /proc")
	}
	if err := testbed.DependOnSource(t.Context()); err != nil {
		t.Fatal(err)
	}
	command, err := buildDefaultBridge(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	opts := options{real: testbed.Real(), tls: true, scale: 0.0002, samples: 2, floodRate: 100, watch: 100 * time.Millisecond, stall: time.Minute}
	return bench{options: opts, command: command, dir: t.TempDir(), out: newOutput(io.Discard, io.Discard, false)}
}
