package engine

import (
	"context"
	"math"
	"net/http"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/internal/probe"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// observeCertificates reads the files at each scrape, so that a renewal shows at once.
func (e *engine) observeCertificates() {
	secrets := map[string]broker.Secret{"client": e.Broker.Cert, "ca": e.Broker.CA}
	if e.IssuerDir != "" {
		secrets["issuer"] = broker.Secret{File: filepath.Join(e.IssuerDir, pki.CertFile)}
	}
	for name, secret := range secrets {
		if !secret.IsSet() {
			continue
		}
		e.metrics.Observe("certificate_expiry_timestamp_seconds", "When the first certificate in a file of the bridge expires.",
			prometheus.Labels{"certificate": name}, func() float64 {
				expiry, err := secret.Expiry()
				if err != nil {
					return math.NaN()
				}
				return float64(expiry.Unix())
			})
	}
}

func (e *engine) listen(ctx context.Context, registry *prometheus.Registry) error {
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return probe.Listen(ctx, e.Listen, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if e.warm.Load() && e.leading.Load() {
			e.works.UpdateGauges()
			e.registration.UpdateGauges()
		}
		scrape.ServeHTTP(w, r)
	}), e.ready)
}

func (e *engine) ready() (bool, string) {
	switch {
	case !e.warm.Load():
		return false, "waiting for the hub"
	case !e.leading.Load() && !e.admitted.Load():
		return false, "waiting for the broker"
	case !e.leading.Load():
		return true, "ok: standby"
	case !e.works.Up() || !e.registration.Up():
		return false, "waiting for the broker"
	default:
		return true, "ok"
	}
}
