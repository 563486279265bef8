package broker

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

const patience = time.Minute

func startBroker(t *testing.T, options testbed.BrokerOptions) *testbed.Broker {
	t.Helper()
	t.Parallel()
	options.Real = testbed.Real() && !options.WebSocket
	server, err := testbed.StartBroker(t.Context(), options)
	must(t, err)
	t.Cleanup(server.Stop)
	return server
}

// A client subscribes to the topic "in".
type client struct {
	*Conn
	t        *testing.T
	received chan *paho.Publish
	ups      chan struct{}
	downs    chan error
}

func connect(t *testing.T, config Config, will func() *paho.Publish) *client {
	t.Helper()
	c := &client{t: t, received: make(chan *paho.Publish, 100), ups: make(chan struct{}, 100), downs: make(chan error, 1000)}
	var err error
	c.Conn, err = Connect(t.Context(), config, Options{
		Name: "test", Subscriptions: []string{"in"}, Will: will,
		OnMessage: func(m *paho.Publish) { c.received <- m },
		OnUp:      func() { c.ups <- struct{}{} },
		OnDown:    func(err error) { c.downs <- err },
	})
	must(t, err)
	return c
}

func next[T any](t *testing.T, from chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("no %T came", value)
	}
	return value
}

func message(payload string) *paho.Publish {
	return &paho.Publish{Topic: "in", Payload: []byte(payload), Properties: &paho.PublishProperties{}}
}

// echo requires that the next message to arrive is the one it publishes.
func (c *client) echo(payload string) {
	c.t.Helper()
	_, err := c.Publish(c.t.Context(), message(payload))
	must(c.t, err)
	if got := next(c.t, c.received); string(got.Payload) != payload {
		c.t.Fatalf("received %.40q, want %.40q", got.Payload, payload)
	}
}

func TestLargeMessagesCrossEveryTransport(t *testing.T) {
	ca, _ := issue(t, "client")
	for scheme, options := range map[string]testbed.BrokerOptions{"mqtt": {}, "mqtts": {CA: ca}, "ws": {WebSocket: true}, "wss": {WebSocket: true, CA: ca}} {
		t.Run(scheme, func(t *testing.T) {
			config := Config{URL: startBroker(t, options).URL}
			if options.CA != nil {
				config.CA.File = ca.CertFile
			}
			c := connect(t, config, nil)
			next(t, c.ups)
			c.echo(strings.Repeat("x", 600_000))
		})
	}
}

func TestResubscribesAfterABrokerRestartAndQueuesNothing(t *testing.T) {
	server := startBroker(t, testbed.BrokerOptions{})
	c := connect(t, Config{URL: server.URL}, nil)
	next(t, c.ups)
	server.Kill()
	_ = next(t, c.downs)
	if _, err := c.Publish(t.Context(), message("stale")); !errors.Is(err, ErrDown) || c.Up() {
		t.Fatalf("while down, Publish gives %v and Up %v", err, c.Up())
	}
	must(t, server.Restart(t.Context()))
	next(t, c.ups)
	c.echo("fresh")
}

func TestKeepaliveFindsASilentLinkAndTheWillIsSent(t *testing.T) {
	server := startBroker(t, testbed.BrokerOptions{})
	link, err := testbed.StartProxy(server.Addr)
	must(t, err)
	t.Cleanup(link.Stop)
	watcher := connect(t, Config{URL: server.URL}, nil)
	c := connect(t, Config{URL: server.URLVia(link.Addr), KeepAlive: 2 * time.Second}, func() *paho.Publish { return message("will") })
	next(t, watcher.ups)
	next(t, c.ups)

	link.Blackhole()
	_ = next(t, c.downs)
	link.Restore()
	if got := next(t, watcher.received); string(got.Payload) != "will" {
		t.Errorf("the watcher received %q", got.Payload)
	}
	next(t, c.ups)
}

func TestRefusesWhatWouldCostTheConnection(t *testing.T) {
	c := connect(t, Config{URL: startBroker(t, testbed.BrokerOptions{MaxPacketSize: 4096}).URL}, nil)
	next(t, c.ups)
	if _, err := c.Publish(t.Context(), message(strings.Repeat("x", 4096))); !errors.Is(err, ErrTooLarge) {
		t.Errorf("past the announced limit, the error is %v", err)
	}
	unsafe := message("")
	unsafe.Properties.User.Add("note", "\u0085")
	if _, err := c.Publish(t.Context(), unsafe); err == nil {
		t.Error("a control character was sent")
	}
	c.echo(strings.Repeat("x", 4096-20))
	if len(c.downs) > 0 {
		t.Errorf("the connection was lost: %v", <-c.downs)
	}
}

func TestRetainedMessagesAreNotReplayed(t *testing.T) {
	config := Config{URL: startBroker(t, testbed.BrokerOptions{}).URL}
	first := connect(t, config, nil)
	next(t, first.ups)
	retained := message("old")
	retained.Retain = true
	_, err := first.Publish(t.Context(), retained)
	must(t, err)
	next(t, first.received)

	second := connect(t, config, nil)
	next(t, second.ups)
	second.echo("new")
}

func TestCorrectedCredentialsNeedNoRestart(t *testing.T) {
	ca, good := issue(t, "client")
	_, foreign := issue(t, "client")
	server := startBroker(t, testbed.BrokerOptions{CA: ca, RequireClientCert: true, Passwords: map[string]string{"bridge": "right"}})
	config := Config{
		URL: server.URL, Username: "bridge", Password: Secret{File: write(t, "wrong")},
		CA: Secret{File: foreign.CAFile}, Cert: Secret{File: foreign.CertFile}, Key: Secret{File: foreign.KeyFile},
	}
	c := connect(t, config, nil)
	failsWith := func(text string) {
		t.Helper()
		must(t, testbed.Poll(t.Context(), patience, func(context.Context) error {
			if err := next(t, c.downs); !strings.Contains(err.Error(), text) {
				return err
			}
			return nil
		}))
	}
	failsWith("unknown authority")
	for path, source := range map[string]string{foreign.CAFile: good.CAFile, foreign.CertFile: good.CertFile, foreign.KeyFile: good.KeyFile} {
		must(t, os.WriteFile(path, []byte(read(t, source)), 0o600))
	}
	failsWith("check the credentials")
	must(t, os.WriteFile(config.Password.File, []byte("right\n"), 0o600))
	next(t, c.ups)
	c.echo("hello")
}

func TestAWillIsDueWithinOneAndAHalfKeepalivesOnMosquittoToo(t *testing.T) {
	const mosquittoIsLateBy = 6 * time.Second
	withWill := Options{Will: func() *paho.Publish { return nil }}
	for keepAlive := 8 * time.Second; keepAlive <= 10*time.Minute; keepAlive += time.Second {
		config := Config{KeepAlive: keepAlive}
		if asked := time.Duration(keepAliveSeconds(config, withWill)) * time.Second; asked*3/2+mosquittoIsLateBy > keepAlive*3/2 {
			t.Errorf("for a keepalive of %s it asks for %s", keepAlive, asked)
		}
		if asked := time.Duration(keepAliveSeconds(config, Options{})) * time.Second; asked != keepAlive {
			t.Errorf("without a will, it asks for %s and not %s", asked, keepAlive)
		}
	}
	if asked := keepAliveSeconds(Config{KeepAlive: time.Second}, withWill); asked != 1 {
		t.Errorf("for the shortest keepalive it asks for %d s", asked)
	}
}

func TestTellsARefusedMessageFromOneThatMayHaveArrived(t *testing.T) {
	t.Parallel()
	for code, want := range map[byte]error{0x83: nil, 0x80: ErrRefused, 0x87: ErrRefused, 0x97: ErrRefused} {
		server, err := testbed.StartBroker(t.Context(), testbed.BrokerOptions{NoSubscriberCode: code})
		must(t, err)
		t.Cleanup(server.Stop)
		c := connect(t, Config{URL: server.URL}, nil)
		next(t, c.ups)
		if unheard, err := c.Publish(t.Context(), &paho.Publish{Topic: "elsewhere"}); !errors.Is(err, want) || unheard {
			t.Errorf("for the code %#x, unheard is %v and the error %v", code, unheard, err)
		}
		c.echo("still connected")
	}
}
