package engine

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// observeCertificates reads the files at each scrape, so that a renewal shows at once.
func (e *engine) observeCertificates() {
	for name, secret := range map[string]broker.Secret{"client": e.Broker.Cert, "ca": e.Broker.CA} {
		if !secret.IsSet() {
			continue
		}
		e.metrics.Observe("certificate_expiry_timestamp_seconds", "When the first certificate in a file for the broker connection expires.",
			prometheus.Labels{"certificate": name}, func() float64 {
				expiry, err := secret.Expiry()
				if err != nil {
					return math.NaN()
				}
				return float64(expiry.Unix())
			})
	}
}

func (e *engine) listen(ctx context.Context, running *sync.WaitGroup, registry *prometheus.Registry) error {
	if e.Listen == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", e.Listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if e.warm.Load() && e.leading.Load() {
			e.works.UpdateGauges()
		}
		scrape.ServeHTTP(w, r)
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "ok", http.StatusOK) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case !e.warm.Load():
			http.Error(w, "waiting for the hub", http.StatusServiceUnavailable)
		case !e.leading.Load():
			http.Error(w, "ok: standby", http.StatusOK)
		case !e.works.Up() || !e.registration.Up():
			http.Error(w, "waiting for the broker", http.StatusServiceUnavailable)
		default:
			http.Error(w, "ok", http.StatusOK)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	running.Go(func() { _ = server.Serve(listener) }) // returns when it is closed
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return nil
}
