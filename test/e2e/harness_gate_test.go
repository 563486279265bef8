package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/ocm-mqtt-bridge/bridge/internal/testbed"
)

// A gate is an HTTP proxy in front of the hub. It records one bridge's writes, and can hold or fail its requests.
type gate struct {
	kubeconfig string

	mu      sync.Mutex
	written []string
	hook    func(*http.Request) int
}

func (f *fleet) startGate() *gate {
	f.t.Helper()
	transport, err := rest.TransportFor(f.hub.Config)
	must(f.t, err)
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: f.hub.Addr}) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	g := &gate{kubeconfig: filepath.Join(f.t.TempDir(), "kubeconfig")}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		hook := g.hook
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "accessreviews") {
			g.written = append(g.written, r.URL.Path)
		}
		g.mu.Unlock()
		if hook != nil {
			if code := hook(r); code != 0 {
				http.Error(w, "failed by the test", code)
				return
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	f.t.Cleanup(server.Close)
	must(f.t, testbed.WriteKubeconfig(g.kubeconfig, &rest.Config{Host: server.URL}))
	return g
}

// intercept runs hook before each request. It may block, and fails the request by returning a status code other than 0.
func (g *gate) intercept(hook func(*http.Request) int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hook = hook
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
