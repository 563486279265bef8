package testbed_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/ocm-mqtt-bridge/bridge/internal/testing/testbed"
)

func login(ctx context.Context, addr string, config *tls.Config, password string) (*paho.Connack, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if config != nil {
		config = config.Clone()
		config.ServerName = "localhost"
		conn = tls.Client(conn, config)
	}
	client := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(conn)})
	return client.Connect(ctx, &paho.Connect{
		ClientID: rand.Text(), CleanStart: true,
		Username: "edge", UsernameFlag: true, Password: []byte(password), PasswordFlag: true,
	})
}

func TestBrokerEnforcesItsOptionsAfterARestart(t *testing.T) {
	ctx := t.Context()
	ca := must(testbed.NewCA(t.TempDir()))
	broker := must(testbed.StartBroker(ctx, testbed.BrokerOptions{
		Real: testbed.Real(), CA: ca, RequireClientCert: true,
		Passwords: map[string]string{"edge": "secret"}, MaxPacketSize: 4096,
	}))
	defer broker.Stop()
	check(t, broker.Restart(ctx))
	config := must(must(ca.Issue("edge")).TLSConfig())

	ack := must(login(ctx, broker.Addr, config, "secret"))
	if size := ack.Properties.MaximumPacketSize; size == nil || *size != 4096 {
		t.Errorf("announced packet limit %v, want 4096", size)
	}
	if _, err := login(ctx, broker.Addr, config, "wrong"); err == nil {
		t.Error("a wrong password was admitted")
	}
	config.Certificates = nil
	if _, err := login(ctx, broker.Addr, config, "secret"); err == nil {
		t.Error("a client without a certificate was admitted")
	}
}

func TestProxyBreaksAndRestoresTheLink(t *testing.T) {
	broker := must(testbed.StartBroker(t.Context(), testbed.BrokerOptions{}))
	defer broker.Stop()
	proxy := must(testbed.StartProxy(broker.Addr))
	defer proxy.Stop()
	attempt := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		_, err := login(ctx, proxy.Addr, nil, "any")
		return err
	}

	proxy.Cut()
	if err := attempt(time.Minute); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a cut link gave %v, want a closed connection", err)
	}
	proxy.Blackhole()
	if err := attempt(200 * time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a blackholed link gave %v, want silence", err)
	}
	proxy.Restore()
	check(t, attempt(time.Minute))
}

func TestBrokerRestartsWhileClientsConnect(t *testing.T) {
	broker := must(testbed.StartBroker(t.Context(), testbed.BrokerOptions{}))
	defer broker.Stop()
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	for range 4 {
		clients.Go(func() {
			for ctx.Err() == nil {
				_, _ = login(ctx, broker.Addr, nil, "any")
			}
		})
	}
	for range 20 {
		check(t, broker.Restart(ctx))
		must(login(ctx, broker.Addr, nil, "any"))
	}
}
