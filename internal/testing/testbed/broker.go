package testbed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
)

// BrokerOptions configures StartBroker. The zero value is an open, embedded broker on plain TCP.
type BrokerOptions struct {
	// Real runs Mosquitto, with its default settings but for the options here.
	Real bool
	// CA turns TLS on, and issues the broker's certificate.
	CA *CA
	// RequireClientCert admits only clients with a certificate from CA.
	RequireClientCert bool
	// WebSocket speaks MQTT over WebSocket. Some builds of Mosquitto cannot.
	WebSocket bool
	// Passwords, by user name, are the only logins admitted if there are any.
	Passwords map[string]string
	// MaxPacketSize is announced and enforced if it is not 0.
	MaxPacketSize uint32
	// NoSubscriberCode, if not 0, is the error code for a publish that nobody subscribes to. It rules out Real.
	NoSubscriberCode byte
	// StaleQueues delivers every publish and answers it with the error 0x83, as RabbitMQ
	// does while a dead subscriber's queue matches. It rules out Real.
	StaleQueues bool
	// Config is appended to mosquitto.conf, and needs Real.
	Config string
}

// Broker is a running MQTT 5 broker on loopback. It keeps nothing across a restart.
type Broker struct {
	// Addr is its host:port.
	Addr string
	// URL is Addr with the scheme mqtt, mqtts, ws or wss.
	URL string
	// Process is the current Mosquitto process, and nil for the embedded broker.
	Process *Process

	opts    BrokerOptions
	dir     string
	serving KeyPair
	kill    func()
}

// StartBroker starts a broker and returns once it listens. It outlives ctx; call Stop.
func StartBroker(ctx context.Context, opts BrokerOptions) (*Broker, error) {
	if opts.Config != "" && !opts.Real {
		return nil, errors.New("the embedded broker cannot read Mosquitto's configuration")
	}
	if (opts.NoSubscriberCode != 0 || opts.StaleQueues) && opts.Real {
		return nil, errors.New("only the embedded broker can choose how it answers a publish")
	}
	b := &Broker{Addr: FreeAddr(), opts: opts, kill: func() {}}
	b.URL = b.URLVia(b.Addr)
	var err error
	if b.dir, err = os.MkdirTemp("", "bridge-broker-"); err != nil {
		return nil, err
	}
	if opts.CA != nil {
		b.serving, err = opts.CA.issueIn(b.dir, "broker") // brokers may share a CA
	}
	if err == nil {
		err = b.Restart(ctx)
	}
	if err != nil {
		b.Stop()
		return nil, fmt.Errorf("start the broker: %w", err)
	}
	return b, nil
}

// URLVia is the broker's URL through a Proxy at addr.
func (b *Broker) URLVia(addr string) string {
	scheme := "mqtt"
	if b.opts.WebSocket {
		scheme = "ws"
	}
	if b.opts.CA != nil {
		scheme += "s"
	}
	return scheme + "://" + addr
}

// Kill ends the broker abruptly, with SIGKILL if it is real.
func (b *Broker) Kill() {
	b.kill()
	b.kill = func() {}
}

// Restart kills the broker if it runs, and starts it on the same port.
func (b *Broker) Restart(ctx context.Context) error {
	b.Kill()
	if b.opts.Real {
		return b.startMosquitto(ctx)
	}
	return b.startEmbedded()
}

// Stop ends the broker and deletes its files.
func (b *Broker) Stop() {
	b.Kill()
	_ = os.RemoveAll(b.dir)
}

func (b *Broker) listening(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", b.Addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
