package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ocm-mqtt-bridge/bridge/internal/kube"
	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

var binaryDir string

func TestMain(m *testing.M) {
	var err error
	if binaryDir, err = os.MkdirTemp("", "bridge-bench-test-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaryDir)
	m.Run()
}

var buildOnce = sync.OnceValues(func() ([]string, error) { return buildDefaultBridge(context.Background(), binaryDir) })

func TestEveryScenarioEndsInTheRightState(t *testing.T) {
	t.Parallel()
	b := tinyBench(t)
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			if s.name == realEdgeScenario {
				t.Skip("it has a test of its own, which starts one edge instead of one for each contender")
			} else if b.real && !slices.Contains([]string{"rollout", "templates", "profiles", "addons"}, s.name) {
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
	t.Parallel()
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

func TestARealEdgeIsChecked(t *testing.T) {
	if !testbed.Real() {
		t.Skip("only kube-apiserver has Deployments")
	}
	t.Parallel()
	b := tinyBench(t)
	b.real, b.size = false, size{clusters: 1} // the embedded hub starts sooner
	a := apps{"work", 2, 4}
	err := b.onSite(t.Context(), ownAgent, func(ctx context.Context, s *site) error {
		if _, err := s.compete(ctx, a); err != nil {
			return err
		}
		s.contender = bareClient
		for _, tc := range []struct {
			bringTo, checkFor int
			want              string
		}{{created, edited, "differs from version 2"}, {edited, deleted, "still has ConfigMap"}, {deleted, created, "lacks 4 configmaps"}} {
			if err := errors.Join(s.bringTo(ctx, a, tc.bringTo), a.verify(ctx, s.edge, tc.bringTo)); err != nil {
				return err
			}
			if err := a.verify(ctx, s.edge, tc.checkFor); err == nil || !strings.Contains(err.Error(), tc.want) {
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
	about(apps{"work", 1, len(appParts)}.spec(0, created), 2000)
}

func tinyBench(t *testing.T) bench {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark reads /proc")
	}
	if err := testbed.DependOnSource(t.Context()); err != nil {
		t.Fatal(err)
	}
	command, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	opts := options{real: testbed.Real(), tls: true, scale: 0.0002, samples: 2, floodRate: 100, watch: 100 * time.Millisecond, stall: time.Minute}
	return bench{options: opts, command: command, dir: t.TempDir(), out: newOutput(io.Discard, io.Discard, false)}
}
