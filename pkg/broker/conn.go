// Package broker is a self-healing MQTT 5 connection. It knows no resource kinds.
//
// Sessions are never resumed and nothing is queued while the link is down.
// Callers repair what was lost by comparing state after each OnUp.
package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ocm-mqtt-bridge/bridge/pkg/wire"
)

const (
	defaultDialTimeout    = 15 * time.Second
	defaultReceiveMaximum = 256
	minBackoff            = 100 * time.Millisecond
	maxBackoff            = 4 * time.Second // jitter adds up to as much again

	// The broker drops larger packets instead of sending them to us. This is well
	// above wire.MaxEventBytes, so that most oversize events can be counted.
	maxInboundPacket = 8 << 20
	maxMQTTPacket    = 1<<28 - 1
)

// Errors of Publish.
var (
	ErrDown     = autopaho.ConnectionDownError
	ErrTooLarge = errors.New("too large for the broker")
	// ErrRefused is an answer from the broker, so the connection itself works.
	ErrRefused = errors.New("the broker refused the message")
)

// Options describe one connection. The callbacks are optional and must not block.
type Options struct {
	// Name starts the client id. The rest is random, because a client that
	// knows another's id can take over its connection.
	Name string
	// ID, if set, is the whole client id. It must be as hard to guess.
	ID            string
	Subscriptions []string
	// Frugal is for a link that is paid by the byte: while the credentials are refused, attempts slow down to one in five minutes.
	Frugal bool
	// Will is called before each attempt to connect. The broker sends its result if that connection ends without Close.
	Will func() *paho.Publish
	// ReceiveMaximum is how many messages the broker may have in flight to us.
	// Mosquitto queues 1,000 more and silently drops the rest.
	ReceiveMaximum uint16

	OnMessage func(*paho.Publish) // called in order, on one goroutine; must not publish
	OnUp      func()              // connected and subscribed
	OnDown    func(error)         // the connection was lost, or an attempt failed
}

// A Conn is a connection that reconnects until it is closed.
type Conn struct {
	config  Config
	options Options
	manager *autopaho.ConnectionManager

	packetLimit atomic.Int64 // from the last CONNACK
	transport   atomic.Value // the current *packetConn
	refusal     refusal

	mu      sync.Mutex
	session int // counts connections made and lost, so that a late SUBACK cannot mark a dead one up
	up      bool
}

// Connect returns at once, and connects in the background until ctx ends or Close is called.
func Connect(ctx context.Context, config Config, options Options) (*Conn, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	endpoint, _ := config.Endpoint() // validated above
	c := &Conn{config: config, options: options}
	c.packetLimit.Store(maxMQTTPacket)
	timeout := cmp.Or(config.DialTimeout, defaultDialTimeout)

	var err error
	c.manager, err = autopaho.NewConnection(ctx, autopaho.ClientConfig{
		ServerUrls:       []*url.URL{endpoint},
		KeepAlive:        keepAliveSeconds(config, options),
		ConnectTimeout:   timeout,
		ReconnectBackoff: newBackoff(),
		AttemptConnection: func(ctx context.Context, _ autopaho.ClientConfig, endpoint *url.URL) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return c.dial(ctx, endpoint)
		},
		ConnectPacketBuilder: c.completeConnect,
		OnConnectionUp: func(manager *autopaho.ConnectionManager, ack *paho.Connack) {
			c.connected(ctx, manager, ack)
		},
		OnConnectionDown: func() bool {
			c.down(errors.New("the connection to the broker was lost"))
			return true
		},
		OnConnectError: c.attemptFailed,
		ClientConfig: paho.ClientConfig{
			ClientID:          cmp.Or(options.ID, options.Name+"-"+rand.Text()),
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){c.receive},
		},
	})
	return c, err
}

// keepAliveSeconds asks for less if there is a will. That is due 1.5 keepalives
// after the last packet, and Mosquitto looks for silent clients only every few seconds.
func keepAliveSeconds(config Config, options Options) uint16 {
	const allowance, shortest = 5 * time.Second, 4 * time.Second
	keepAlive := cmp.Or(config.KeepAlive, DefaultKeepAlive)
	if options.Will != nil {
		keepAlive = max(keepAlive-allowance, min(keepAlive, shortest))
	}
	return uint16(keepAlive.Seconds())
}

// newBackoff waits before every attempt but the very first, so that clients
// which the broker keeps dropping do not spin, and a fleet does not return in step.
func newBackoff() func(attempt int) time.Duration {
	first := true
	return func(attempt int) time.Duration {
		if first {
			first = false
			return 0
		}
		return wait.Jitter(min(minBackoff<<min(attempt, 10), maxBackoff), 1)
	}
}

// dial opens the transport with the credentials as they are now, unless those have just been refused.
func (c *Conn) dial(ctx context.Context, endpoint *url.URL) (net.Conn, error) {
	config, err := c.config.current()
	if err == nil && c.options.Frugal {
		err = c.refusal.begin(config, time.Now())
	}
	if err != nil {
		return nil, err
	}
	conn, err := config.dial(ctx, endpoint)
	if err == nil {
		c.transport.Store(conn)
	}
	return conn, err
}

func (c *Conn) attemptFailed(err error) {
	if errors.Is(err, errPaused) {
		return
	}
	refused, err := explain(err)
	if refused && c.options.Frugal {
		err = fmt.Errorf("%w (the next attempt is in %s)", err, max(c.refusal.note(time.Now()), time.Second).Round(time.Second))
	}
	c.down(err)
}

func (c *Conn) completeConnect(packet *paho.Connect, _ *url.URL) (*paho.Connect, error) {
	password, err := c.config.password()
	if err != nil {
		return nil, err
	}
	packet.CleanStart = true
	packet.Username, packet.UsernameFlag = c.config.Username, c.config.Username != ""
	packet.Password, packet.PasswordFlag = password, len(password) > 0
	packet.Properties = &paho.ConnectProperties{
		ReceiveMaximum:     new(cmp.Or(c.options.ReceiveMaximum, defaultReceiveMaximum)),
		MaximumPacketSize:  new(uint32(maxInboundPacket)),
		RequestProblemInfo: true,
	}
	if c.options.Will != nil {
		will := c.options.Will()
		packet.WillMessage = &paho.WillMessage{Topic: will.Topic, Payload: will.Payload, QoS: 1}
		packet.WillProperties = &paho.WillProperties{ContentType: will.Properties.ContentType, User: will.Properties.User}
	}
	return packet, nil
}

func (c *Conn) connected(ctx context.Context, manager *autopaho.ConnectionManager, ack *paho.Connack) {
	c.refusal.end()
	limit := int64(maxMQTTPacket)
	if ack.Properties != nil && ack.Properties.MaximumPacketSize != nil {
		limit = int64(*ack.Properties.MaximumPacketSize)
	}
	c.packetLimit.Store(limit)
	transport := c.transport.Load().(net.Conn)
	c.mu.Lock()
	c.session++
	session := c.session
	c.mu.Unlock()

	go func() {
		if err := c.subscribe(ctx, manager); err != nil {
			c.notifyDown(fmt.Errorf("subscribing to %v: %w", c.options.Subscriptions, err))
			time.AfterFunc(maxBackoff, func() { _ = transport.Close() }) // start over
			return
		}
		c.mu.Lock()
		current := c.session == session
		c.up = c.up || current
		c.mu.Unlock()
		if current && c.options.OnUp != nil {
			c.options.OnUp()
		}
	}()
}

func (c *Conn) subscribe(ctx context.Context, manager *autopaho.ConnectionManager) error {
	if len(c.options.Subscriptions) == 0 {
		return nil
	}
	request := &paho.Subscribe{}
	for _, filter := range c.options.Subscriptions {
		// A retained event would be a stale one, replayed at every reconnect.
		const noRetained = 2
		request.Subscriptions = append(request.Subscriptions,
			paho.SubscribeOptions{Topic: filter, QoS: qos(c.config.SubscribeQoS), RetainHandling: noRetained})
	}
	_, err := manager.Subscribe(ctx, request)
	return err
}

func (c *Conn) down(err error) {
	c.mu.Lock()
	c.session++
	c.up = false
	c.mu.Unlock()
	c.notifyDown(err)
}

func (c *Conn) notifyDown(err error) {
	if c.options.OnDown != nil {
		c.options.OnDown(err)
	}
}

func (c *Conn) receive(received paho.PublishReceived) (bool, error) {
	if c.options.OnMessage != nil {
		c.options.OnMessage(received.Packet)
	}
	return true, nil
}

// Up reports whether the connection is established and subscribed.
func (c *Conn) Up() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.up
}

// MaxPacketSize returns the lower of the broker's limit and the configured one.
func (c *Conn) MaxPacketSize() int {
	return min(int(c.packetLimit.Load()), cmp.Or(c.config.MaxPacketSize, maxMQTTPacket))
}

// Publish sends message and waits for the broker's acknowledgement, which is no
// proof of delivery. unheard is true if the broker says that nobody subscribes.
// Messages keep their order only if each Publish returns before the next starts.
func (c *Conn) Publish(ctx context.Context, message *paho.Publish) (unheard bool, err error) {
	if err := cmp.Or(ctx.Err(), c.check(message)); err != nil {
		return false, err
	}
	message.QoS = qos(c.config.PublishQoS)
	response, err := c.manager.Publish(ctx, message)
	if response == nil {
		return false, err
	}
	switch code := response.ReasonCode; {
	case code == packets.PubackNoMatchingSubscribers:
		return true, nil
	case code == packets.PubackImplementationSpecificError:
		// RabbitMQ gives this if any matching queue failed, such as one that a dead
		// subscriber left behind. A live one may still have got the message.
		return false, nil
	case err != nil:
		return false, fmt.Errorf("%w with code %#x: %w", ErrRefused, code, err)
	}
	return false, nil
}

// check refuses what would make the broker disconnect us. paho checks none of it.
func (c *Conn) check(message *paho.Publish) error {
	if size, limit := wire.PacketSize(message), c.MaxPacketSize(); size > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, limit)
	}
	if message.Properties == nil {
		return nil
	}
	for _, property := range message.Properties.User {
		if !wire.SafeText(property.Value) {
			return fmt.Errorf("property %s is too long for MQTT or holds a control character", property.Key)
		}
	}
	return nil
}

// Close disconnects cleanly, so the will is not sent.
func (c *Conn) Close(ctx context.Context) error {
	return c.manager.Disconnect(ctx)
}
