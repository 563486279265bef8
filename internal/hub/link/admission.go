package link

import (
	"context"
	"fmt"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/pki"
	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

// ProbeCluster cannot be a cluster's name, so no edge hears a probe and no bridge acts on one.
const ProbeCluster = pki.BridgeName

// CheckAdmission returns an error unless the broker lets this client connect,
// subscribe and publish as the links for these families of topics would.
func CheckAdmission(ctx context.Context, config broker.Config, source string, families ...wire.Topics) error {
	options := broker.Options{Name: "bridge-" + source + "-admission"}
	for _, topics := range families {
		options.Subscriptions = append(options.Subscriptions, subscriptions(topics)...)
	}
	config.PublishQoS = nil // at QoS 0 a refusal is silent
	conn, err := broker.Try(ctx, config, options)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }() // the answer is in
	for _, topics := range families {
		if _, err := conn.Publish(ctx, &paho.Publish{Topic: topics.SourceEvents.For(ProbeCluster)}); err != nil {
			return fmt.Errorf("publishing on %s: %w", topics.SourceEvents, err)
		}
	}
	return nil
}

func subscriptions(topics wire.Topics) []string {
	if topics.AgentBroadcast == "" {
		return []string{string(topics.AgentEvents)}
	}
	return []string{string(topics.AgentEvents), string(topics.AgentBroadcast)}
}
