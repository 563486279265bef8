package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/ocm-mqtt-bridge/bridge/internal/testbed"
)

const slowWrite = 2 * time.Second

// busyHub shows whether the bridge is a good neighbour: how hard it presses a
// hub in trouble while it has a status for every work, and how soon it recovers.
func busyHub(ctx context.Context, b *bench) error {
	return b.onRig(ctx, func(ctx context.Context, r *rig) error {
		gate, err := r.gateHub(ctx)
		if err != nil {
			return err
		}
		if err := r.converge(ctx, workload{shape: small}); err != nil {
			return err
		}
		for _, trouble := range []struct {
			name string
			on   *atomic.Bool
		}{{"says 429", &gate.refuse}, {"is slow", &gate.slow}} {
			trouble.on.Store(true)
			r.reportAll(trouble.name)
			// The first period gives the bridge time to notice.
			if err := r.idle(ctx, "the hub "+trouble.name, b.watchTime()); err != nil {
				return err
			}
			gate.writes.Store(0)
			if err := r.idle(ctx, "the hub still "+trouble.name, b.watchTime()); err != nil {
				return err
			}
			b.out.figure("writes tried while the hub "+trouble.name, float64(gate.writes.Load())/b.watchTime().Seconds(), "/s", "")

			trouble.on.Store(false)
			c, err := r.measure(ctx, r.awaiting(ctx, "statuses", r.works.expect(r.size.works, noted(trouble.name))))
			if err != nil {
				return err
			}
			b.out.seconds("recovery after the hub "+trouble.name, c.elapsed, "")
		}
		return r.verifyWorks(ctx)
	})
}

// A hubGate stands between the bridge and the hub, and troubles its writes.
type hubGate struct {
	next         http.Handler
	refuse, slow atomic.Bool
	writes       atomic.Int64
}

func (g *hubGate) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.Method != http.MethodGet {
		g.writes.Add(1)
		if g.refuse.Load() {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too many requests", http.StatusTooManyRequests)
			return
		}
		if g.slow.Load() {
			time.Sleep(slowWrite)
		}
	}
	g.next.ServeHTTP(w, request)
}

// gateHub points the bridge's kubeconfig at a gate, which passes its token on.
func (r *rig) gateHub(ctx context.Context) (*hubGate, error) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: r.hub.Addr})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	var err error
	if proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(r.hub.Config)); err != nil {
		return nil, err
	}
	gate := &hubGate{next: proxy}
	server := httptest.NewUnstartedServer(gate)
	server.EnableHTTP2 = true
	server.Config.ErrorLog = proxy.ErrorLog
	server.StartTLS()
	context.AfterFunc(ctx, server.Close)

	config := rest.CopyConfig(r.hub.Config)
	config.Host = server.URL
	if config.CAData, err = certutil.EncodeCertificates(server.Certificate()); err != nil {
		return nil, err
	}
	r.kubeconfig = filepath.Join(r.dir, "gated.kubeconfig")
	return gate, testbed.WriteKubeconfig(r.kubeconfig, config)
}
