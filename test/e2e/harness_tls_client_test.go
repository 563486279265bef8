package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"path/filepath"
	"slices"
	"sync"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/pkg/broker"
)

// A tlsClient is one MQTT connection that, unlike broker.Conn, has a chosen client id and never reconnects.
type tlsClient struct {
	*paho.Client
	in *installation

	mu     sync.Mutex
	topics []string
}

// credentials are the files in one of the directories that ocm-bridge certs writes.
func (in *installation) credentials(dir string) broker.Config {
	file := func(name string) broker.Secret { return broker.Secret{File: filepath.Join(dir, name)} }
	return broker.Config{CA: file("ca.crt"), Cert: file("tls.crt"), Key: file("tls.key")}
}

func (in *installation) tryConnect(config broker.Config, clientID string) (*tlsClient, error) {
	settings, err := config.TLS()
	must(in.t, err)
	conn, err := (&tls.Dialer{Config: settings}).DialContext(in.ctx, "tcp", in.brokerAddr)
	if err != nil {
		return nil, err
	}
	in.t.Cleanup(func() { _ = conn.Close() })
	c := &tlsClient{in: in}
	c.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.topics = append(c.topics, received.Packet.Topic)
			return true, nil
		}},
	})
	_, err = c.Connect(in.ctx, &paho.Connect{ClientID: clientID, CleanStart: true, Username: config.Username, UsernameFlag: config.Username != ""})
	return c, err
}

// connectAs also subscribes to everything that the broker will give.
func (in *installation) connectAs(config broker.Config, clientID string) *tlsClient {
	in.t.Helper()
	c, err := in.tryConnect(config, clientID)
	must(in.t, err)
	_, err = c.Subscribe(in.ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "#", QoS: 1}, {Topic: "$SYS/#", QoS: 1}}})
	must(in.t, err)
	return c
}

// awaitBroker waits until the broker and the owner of dir trust each other.
func (in *installation) awaitBroker(dir string) {
	in.t.Helper()
	eventually(in.t, "the broker admits "+dir, func() error {
		_, err := in.tryConnect(in.credentials(dir), rand.Text())
		return err
	})
}

func (c *tlsClient) send(topic string) error {
	ctx, cancel := context.WithTimeout(c.in.ctx, patience())
	defer cancel()
	_, err := c.Publish(ctx, &paho.Publish{Topic: topic, QoS: 1})
	return err
}

// receivedUpTo waits for a message on the topic last, and returns the topics of all so far.
func (c *tlsClient) receivedUpTo(last string) (topics []string) {
	c.in.t.Helper()
	eventually(c.in.t, "a message arrives on "+last, func() error {
		topics = c.received()
		return expect(slices.Contains(topics, last), "it got %v", topics)
	})
	return topics
}

func (c *tlsClient) received() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.topics)
}
