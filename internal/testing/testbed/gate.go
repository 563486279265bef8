package testbed

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
)

// A Gate is an HTTP proxy in front of a hub. It can hold or fail requests, and make a watch lag.
type Gate struct {
	server  *httptest.Server
	hook    atomic.Pointer[func(*http.Request) int]
	webhook atomic.Pointer[func(*http.Request, string) string]
	stalled sync.Map // by resource, a channel that is closed when its watches may go on
}

// StartGate starts a gate, and writes a kubeconfig that leads through it.
func (h *Hub) StartGate(kubeconfig string) (*Gate, error) {
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(h.Config))
	if err != nil {
		return nil, err
	}
	g := &Gate{}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: h.Addr})
	proxy.Transport, proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.URL.Query().Has("watch") {
			response.Body = gatedWatch{response.Body, g, response.Request}
		}
		return nil
	}
	g.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch code := (*g.hook.Load())(request); code {
		case 0:
			if g.admit(w, request) {
				proxy.ServeHTTP(w, request)
			}
		case http.StatusTooManyRequests:
			w.Header().Set("Retry-After", "1")
			fallthrough
		default:
			http.Error(w, "failed by the gate", code)
		}
	}))
	g.Intercept(func(*http.Request) int { return 0 })
	g.server.EnableHTTP2, g.server.Config.ErrorLog = true, proxy.ErrorLog
	g.server.StartTLS()

	config := rest.CopyConfig(h.Config)
	config.Host = g.server.URL
	if config.CAData, err = certutil.EncodeCertificates(g.server.Certificate()); err == nil {
		err = WriteKubeconfig(kubeconfig, config)
	}
	if err != nil {
		g.Stop()
		return nil, err
	}
	return g, nil
}

// Stop ends every connection.
func (g *Gate) Stop() {
	g.server.CloseClientConnections()
	g.server.Close()
}

// Intercept runs hook before each request. It may block, and fails the request by returning a status code other than 0.
func (g *Gate) Intercept(hook func(*http.Request) int) { g.hook.Store(&hook) }

// Webhook answers as the hub does for a validating webhook: a write is denied if judge returns words for it.
func (g *Gate) Webhook(judge func(request *http.Request, body string) (words string)) {
	g.webhook.Store(&judge)
}

func (g *Gate) admit(w http.ResponseWriter, request *http.Request) bool {
	judge := g.webhook.Load()
	if judge == nil || request.Method == http.MethodGet {
		return true
	}
	body, _ := io.ReadAll(request.Body) // the hub refuses what is cut short
	request.Body = io.NopCloser(bytes.NewReader(body))
	words := (*judge)(request, string(body))
	if words == "" {
		return true
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusForbidden)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // the client may have gone
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: http.StatusForbidden,
		Message: `admission webhook "gate.example.com" denied the request: ` + words,
	})
	return false
}

// Stall holds back the watch events of a resource, such as "manifestworks", until resume is called.
func (g *Gate) Stall(resource string) (resume func()) {
	resumed := make(chan struct{})
	g.stalled.Store(resource, resumed)
	return func() { close(resumed) }
}

type gatedWatch struct {
	io.ReadCloser
	gate    *Gate
	request *http.Request
}

func (w gatedWatch) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if resumed, found := w.gate.stalled.Load(path.Base(w.request.URL.Path)); found {
		select {
		case <-resumed.(chan struct{}):
		case <-w.request.Context().Done():
		}
	}
	return n, err
}
