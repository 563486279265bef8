package broker

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// A write that takes this long means a dead link, and must not hold the connection's lock for ever.
const writeTimeout = time.Minute

// dial opens the transport, with the certificates as they are now.
func (c Config) dial(ctx context.Context, endpoint *url.URL) (net.Conn, error) {
	tlsConfig, err := c.TLS()
	if err != nil {
		return nil, err
	}
	var conn net.Conn
	switch endpoint.Scheme {
	case "mqtt":
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", endpoint.Host)
	case "mqtts":
		conn, err = (&tls.Dialer{Config: tlsConfig}).DialContext(ctx, "tcp", endpoint.Host)
	default:
		conn, err = dialWebsocket(ctx, endpoint, tlsConfig)
	}
	if err != nil {
		return nil, err
	}
	return &packetConn{Conn: conn, reader: bufio.NewReader(conn), writer: bufio.NewWriter(conn)}, nil
}

func dialWebsocket(ctx context.Context, endpoint *url.URL, tlsConfig *tls.Config) (net.Conn, error) {
	socket, _, err := websocket.Dial(ctx, endpoint.String(), &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
		Subprotocols: []string{"mqtt"},
		HTTPClient: &http.Client{
			Transport: &http.Transport{TLSClientConfig: tlsConfig, Proxy: http.ProxyFromEnvironment},
			// A redirect could lead from TLS to plaintext.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), nil
}

// packetConn gives paho, which reads and writes a packet in several small
// pieces, one system call and one TLS record for each. paho locks a connection
// that is a sync.Locker around every packet, so Unlock marks a packet's end.
type packetConn struct {
	net.Conn
	reader *bufio.Reader

	mu     sync.Mutex
	writer *bufio.Writer
}

func (c *packetConn) Read(p []byte) (int, error)  { return c.reader.Read(p) }
func (c *packetConn) Write(p []byte) (int, error) { return c.writer.Write(p) }

func (c *packetConn) Lock() {
	c.mu.Lock()
	_ = c.SetWriteDeadline(time.Now().Add(writeTimeout)) // on a closed connection, the write fails anyway
}

func (c *packetConn) Unlock() {
	defer c.mu.Unlock()
	if c.writer.Flush() != nil {
		_ = c.Close() // the reader then fails, and paho reconnects
	}
}
