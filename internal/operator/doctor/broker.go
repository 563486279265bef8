package doctor

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	// largestWork is the packet of a work with the most manifests and metadata that an edge takes.
	largestWork = wire.MaxManifestBytes + math.MaxUint16

	fixACL = "use the bridge's certificate, and give it the rights that deploy/mosquitto/acl does"
)

// Broker connects with a validated config, and sends itself a message on each family of topics.
func (r *Report) Broker(ctx context.Context, config broker.Config, families ...wire.Topics) {
	endpoint, _ := config.Endpoint()
	if !r.checkTLS(ctx, config, endpoint) {
		return
	}
	var filters []string
	for _, topics := range families {
		filters = append(filters, string(topics.AgentEvents))
	}
	p, err := connect(ctx, config, filters)
	if err != nil {
		r.fail(fixFor(err), "cannot connect to the broker and subscribe: %v", err)
		return
	}
	defer p.close(ctx)
	r.ok("the broker admits this client")

	var working wire.Topic
	for _, topics := range families {
		if r.checkTopics(ctx, p, topics) {
			working = topics.AgentEvents
		}
	}
	r.checkPacketLimit(ctx, p, working)

	if config.Cert.IsSet() || config.Username != "" {
		if anonymous, err := connect(ctx, broker.Config{URL: endpoint.String(), CA: config.CA, AllowPlaintext: config.AllowPlaintext}, nil); err == nil {
			anonymous.close(ctx)
			r.warn("require them, as deploy/mosquitto/mosquitto.conf does", "the broker also admits clients without credentials")
		}
	}
}

func (r *Report) checkTopics(ctx context.Context, p *prober, topics wire.Topics) (works bool) {
	if _, err := p.conn.Publish(ctx, &paho.Publish{Topic: topics.SourceEvents.For(probeCluster)}); err != nil {
		r.fail(fixACL, "cannot publish on %s: %v", topics.SourceEvents, err)
		return false
	}
	err := p.roundTrip(ctx, topics.AgentEvents, 0)
	switch {
	case errors.Is(err, errSilence):
		r.fail(fixACL, "the subscription to %s is denied silently: a test message never arrived", topics.AgentEvents)
	case err != nil:
		r.warn("let this client publish on "+topics.AgentEvents.For(probeCluster), "cannot test the subscription to %s: %v", topics.AgentEvents, err)
	default:
		r.ok("published on %s and received on %s", topics.SourceEvents, topics.AgentEvents)
	}
	return err == nil
}

// checkPacketLimit also tries the limit on a working topic, if there is one, since a broker may not announce its own.
func (r *Report) checkPacketLimit(ctx context.Context, p *prober, working wire.Topic) {
	fix := fmt.Sprintf("raise the broker's packet limit to %d bytes", wire.MaxEventBytes)
	size := min(p.conn.MaxPacketSize(), largestWork)
	if working != "" {
		if err := p.roundTrip(ctx, working, size); err != nil {
			r.fail(fix+", or give its real limit as --max-packet-size", "a packet of %d bytes did not get through: %v", size, err)
			return
		}
	}
	if size < largestWork {
		r.warn(fix, "packets are limited to %d bytes, so larger works get Delivered=False", size)
	} else if working != "" {
		r.ok("a packet of %d bytes, the size of the largest work, got through", size)
	}
}
