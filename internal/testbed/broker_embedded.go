package testbed

import (
	"context"
	"crypto/tls"
	"log/slog"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"
)

func (b *Broker) startEmbedded(ctx context.Context) error {
	config := listeners.Config{ID: "testbed", Address: b.Addr}
	if b.opts.CA != nil {
		var err error
		if config.TLSConfig, err = b.serving.TLSConfig(); err != nil {
			return err
		}
		if b.opts.RequireClientCert {
			config.TLSConfig.ClientAuth = tls.RequireAndVerifyClientCert
		}
	}
	var listener listeners.Listener = listeners.NewTCP(config)
	if b.opts.WebSocket {
		listener = listeners.NewWebsocket(config)
	}

	capabilities := mqtt.NewDefaultServerCapabilities()
	capabilities.MaximumPacketSize = b.opts.MaxPacketSize
	server := mqtt.New(&mqtt.Options{Capabilities: capabilities, Logger: slog.New(slog.DiscardHandler)})
	if err := server.AddHook(&admission{opts: b.opts}, nil); err != nil {
		return err
	}
	if err := server.AddListener(listener); err != nil {
		return err
	}
	b.kill = func() { _ = server.Close() }
	if err := server.Serve(); err != nil {
		return err
	}
	return Poll(ctx, startTimeout, b.listening)
}

// admission checks passwords, opens every topic, and announces the packet limit.
type admission struct {
	mqtt.HookBase
	opts BrokerOptions
}

func (*admission) Provides(event byte) bool {
	return event == mqtt.OnConnectAuthenticate || event == mqtt.OnACLCheck || event == mqtt.OnPacketEncode
}

func (a *admission) OnConnectAuthenticate(_ *mqtt.Client, pk packets.Packet) bool {
	password, known := a.opts.Passwords[string(pk.Connect.Username)]
	return len(a.opts.Passwords) == 0 || known && password == string(pk.Connect.Password)
}

func (*admission) OnACLCheck(*mqtt.Client, string, bool) bool { return true }

// mochi enforces its limit but leaves it out of CONNACK.
func (a *admission) OnPacketEncode(_ *mqtt.Client, pk packets.Packet) packets.Packet {
	if pk.FixedHeader.Type == packets.Connack {
		pk.Properties.MaximumPacketSize = a.opts.MaxPacketSize
	}
	return pk
}
