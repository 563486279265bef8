package testbed

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/coder/websocket"
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

func (b *Broker) startEmbedded() error {
	capabilities := mqtt.NewDefaultServerCapabilities()
	capabilities.MaximumPacketSize = b.opts.MaxPacketSize
	server := mqtt.New(&mqtt.Options{Capabilities: capabilities, Logger: slog.New(slog.DiscardHandler)})
	hook := &admission{opts: b.opts, server: server}
	if err := server.AddHook(hook, nil); err != nil {
		return err
	}
	var config *tls.Config
	if b.opts.CA != nil {
		var err error
		if config, err = b.serving.TLSConfig(); err != nil {
			return err
		}
		if b.opts.RequireClientCert {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
	}

	// The listener is ours, because mochi's hang if they are closed while a client connects.
	tracked, err := listen(b.Addr)
	if err != nil {
		return err
	}
	var listener net.Listener = tracked
	if config != nil {
		listener = tls.NewListener(tracked, config)
	}
	accept := acceptTCP
	if b.opts.WebSocket {
		accept = acceptWebSocket
	}
	var clients sync.RWMutex // each client's goroutine holds it for reading
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		accept(listener, func(conn net.Conn) {
			clients.RLock()
			defer clients.RUnlock()
			if !hook.killed.Load() {
				_ = server.EstablishConnection("testbed", conn) // returns when the client has gone
			}
		})
	}()
	b.kill = func() {
		hook.killed.Store(true)
		_ = tracked.Close()
		<-accepting
		tracked.dropConnections()
		clients.Lock()
		defer clients.Unlock()
		_ = server.Close()
	}
	return server.Serve()
}

func acceptTCP(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go serve(conn)
	}
}

func acceptWebSocket(listener net.Listener, serve func(net.Conn)) {
	upgrade := func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}}); err == nil {
			serve(websocket.NetConn(context.Background(), socket, websocket.MessageBinary))
		}
	}
	server := http.Server{Handler: http.HandlerFunc(upgrade), ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	_ = server.Serve(listener) // until the listener is closed
}

// admission checks passwords, opens every topic, announces the packet limit, and answers publishes as the options say.
type admission struct {
	mqtt.HookBase
	opts   BrokerOptions
	server *mqtt.Server
	killed atomic.Bool
}

func (*admission) Provides(event byte) bool {
	return event == mqtt.OnConnectAuthenticate || event == mqtt.OnACLCheck || event == mqtt.OnPacketEncode || event == mqtt.OnPublish
}

func (a *admission) OnConnectAuthenticate(_ *mqtt.Client, pk packets.Packet) bool {
	password, known := a.opts.Passwords[string(pk.Connect.Username)]
	return len(a.opts.Passwords) == 0 || known && password == string(pk.Connect.Password)
}

// A broker that is killed sends nothing more, not even the wills of the clients that it loses.
func (a *admission) OnACLCheck(*mqtt.Client, string, bool) bool { return !a.killed.Load() }

// mochi enforces its limit but leaves it out of CONNACK.
func (a *admission) OnPacketEncode(_ *mqtt.Client, pk packets.Packet) packets.Packet {
	if pk.FixedHeader.Type == packets.Connack {
		pk.Properties.MaximumPacketSize = a.opts.MaxPacketSize
	}
	if pk.FixedHeader.Type == packets.Puback && a.opts.StaleQueues {
		pk.ReasonCode = packets.ErrImplementationSpecificError.Code
	}
	return pk
}

func (a *admission) OnPublish(_ *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	if a.opts.NoSubscriberCode != 0 && len(a.server.Topics.Subscribers(pk.TopicName).Subscriptions) == 0 {
		return pk, packets.Code{Code: a.opts.NoSubscriberCode}
	}
	return pk, nil
}
