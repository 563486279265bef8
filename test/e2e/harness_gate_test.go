package e2e

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

// A gate stands between one bridge and the hub, and records its writes.
type gate struct {
	*testbed.Gate
	kubeconfig string

	mu      sync.Mutex
	written []string
}

func (f *fleet) startGate() *gate {
	f.t.Helper()
	g := &gate{kubeconfig: filepath.Join(f.t.TempDir(), "kubeconfig")}
	var err error
	g.Gate, err = f.hub.StartGate(g.kubeconfig)
	must(f.t, err)
	f.t.Cleanup(g.Stop)
	g.intercept(func(*http.Request) int { return 0 })
	return g
}

// intercept is Intercept, and keeps recording.
func (g *gate) intercept(hook func(*http.Request) int) {
	g.Intercept(func(r *http.Request) int {
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "accessreviews") {
			g.mu.Lock()
			g.written = append(g.written, r.URL.Path)
			g.mu.Unlock()
		}
		return hook(r)
	})
}

// hold keeps the chosen requests waiting until release is called.
func (g *gate) hold(f *fleet, chosen func(*http.Request) bool) (release func()) {
	released := make(chan struct{})
	g.intercept(func(r *http.Request) int {
		if chosen(r) {
			select {
			case <-released:
			case <-f.ctx.Done():
			}
		}
		return 0
	})
	return func() { close(released) }
}

// writes returns the path of each write request so far that contains part.
func (g *gate) writes(part string) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.written), func(path string) bool { return !strings.Contains(path, part) })
}

func writesWork(r *http.Request) bool {
	return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/manifestworks/")
}

func writesWorkStatus(r *http.Request) bool {
	return writesWork(r) && strings.HasSuffix(r.URL.Path, "/status")
}
