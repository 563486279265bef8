// Package metrics holds the bridge's Prometheus collectors. No label names a
// cluster or a work, and no label value comes from an edge.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const prefix = "ocm_bridge_"

// Values of the direction label.
const (
	In  = "in"
	Out = "out"
)

// Metrics are the collectors that the bridge's parts update as they go.
type Metrics struct {
	Events           *prometheus.CounterVec // kind, direction, outcome
	WorkMessages     *prometheus.CounterVec // type
	DeliverySteps    *prometheus.CounterVec // step, reason
	HubWrites        *prometheus.CounterVec // resource, verb, outcome
	Retries          *prometheus.CounterVec // queue
	HubWriteSeconds  prometheus.Histogram
	StatusSeconds    prometheus.Histogram
	DeliverySeconds  prometheus.Histogram
	Connected        *prometheus.GaugeVec // connection
	Leader           prometheus.Gauge
	Works            *prometheus.GaugeVec // state
	StuckDeletes     prometheus.Gauge
	Strays           prometheus.Gauge
	RemovalsHeld     prometheus.Gauge
	RolloutPhase     *prometheus.GaugeVec // template, phase
	RolloutClusters  *prometheus.GaugeVec // template, state
	Clusters         *prometheus.GaugeVec // state
	EdgeCertificates *prometheus.GaugeVec // state
	EdgesBehindCA    prometheus.Gauge

	factory promauto.Factory
}

// New registers the collectors on registry.
func New(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + name, Help: help}, labels)
	}
	seconds := func(name, help string) prometheus.Histogram {
		buckets := prometheus.ExponentialBuckets(0.002, 2.5, 13)
		return factory.NewHistogram(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets})
	}
	return &Metrics{
		Events:           counter("events_total", "Events received and sent. A refused event has its reason as the outcome.", "kind", "direction", "outcome"),
		WorkMessages:     counter("work_messages_total", "Messages about works sent to edges: spec, delete, status_request, link_check or settled.", "type"),
		DeliverySteps:    counter("delivery_steps_total", "Steps that the delivery state machine has taken, and why.", "step", "reason"),
		HubWrites:        counter("hub_writes_total", "Write requests to the hub's API.", "resource", "verb", "outcome"),
		Retries:          counter("queue_retries_total", "Attempts that failed and were queued again.", "queue"),
		HubWriteSeconds:  seconds("hub_write_seconds", "Duration of write requests to the hub's API."),
		StatusSeconds:    seconds("status_seconds", "Time from receiving a work's status to storing it on the hub."),
		DeliverySeconds:  seconds("delivery_seconds", "Time from a change of a work to the edge's confirmation."),
		Connected:        gauge("broker_connected", "1 while a connection to the broker is up. Only the leader connects.", "connection"),
		Leader:           gauge("leader", "1 on the replica that serves the fleet.").WithLabelValues(),
		Works:            gauge("works", "Works of served clusters: delivered, behind, refused or deleting.", "state"),
		StuckDeletes:     gauge("stuck_deletes", "Deletes that the edge has not confirmed for five minutes, or for an audit interval if that is shorter.").WithLabelValues(),
		Strays:           gauge("strays", "Works of this source that an edge holds and the hub does not.").WithLabelValues(),
		RemovalsHeld:     gauge("removals_held", "References that fan-out will not remove without approval.").WithLabelValues(),
		RolloutPhase:     gauge("rollout_phase", "1 for the phase that a template's rollout is in.", "template", "phase"),
		RolloutClusters:  gauge("rollout_clusters", "A template's clusters: succeeded, in_progress, failed, waiting or offline.", "template", "state"),
		Clusters:         gauge("clusters", "Clusters with our source label: pending, connected, offline, or unmonitored if they have never sent a heartbeat.", "state"),
		EdgeCertificates: gauge("edge_certificates", "Served clusters by their certificate: valid, expiring, expired, or unknown if they do not renew.", "state"),
		EdgesBehindCA:    gauge("edges_behind_ca", "Served clusters that have yet to take the issuer's CA bundle, or a certificate from it.").WithLabelValues(),
		factory:          factory,
	}
}

// Observe registers a gauge whose value is read at each scrape.
func (m *Metrics) Observe(name, help string, labels prometheus.Labels, value func() float64) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help, ConstLabels: labels}, value)
}
