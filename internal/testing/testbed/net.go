package testbed

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"
)

// startTimeout is generous because a loaded CI machine with the race detector is slow.
const startTimeout = 2 * time.Minute

// reservations holds the UDP twin of each port that is handed out. That keeps other
// processes' tests off the port, also while its server is down.
var reservations sync.Map

// FreeAddr returns an unused loopback host:port. The port is below the kernel's
// ephemeral range, so no outgoing connection takes it while its server restarts.
func FreeAddr() string {
	// A child that is forked meanwhile would hold the trial listener open until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var err error
	for range 1000 {
		addr := fmt.Sprint("127.0.0.1:", 12000+rand.IntN(20000))
		var twin net.PacketConn
		if twin, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		reservations.Store(addr, twin)
		var l net.Listener
		if l, err = net.Listen("tcp", addr); err == nil {
			_ = l.Close()
			return addr
		}
	}
	panic(fmt.Sprint("no free port on loopback: ", err))
}

// Poll calls check until it returns nil. After timeout it returns check's last error.
func Poll(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil { // a check cut short explains nothing
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), last)
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// Get returns the body of a URL, or an error unless the status is 200.
func Get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, resp.Status, body)
	}
	return body, err
}

// trackingListener remembers the connections it accepts, to break them all at once.
type trackingListener struct {
	net.Listener
	conns sync.Map
}

// listen waits a moment for a port that we have just closed, since a child that is being started may still hold it.
func listen(addr string) (*trackingListener, error) {
	l := &trackingListener{}
	return l, Poll(context.Background(), 5*time.Second, func(context.Context) (err error) {
		l.Listener, err = net.Listen("tcp", addr)
		return err
	})
}

func (l *trackingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.conns.Store(conn, true)
	}
	return conn, err
}

func (l *trackingListener) dropConnections() {
	for conn := range l.conns.Range {
		l.conns.Delete(conn)
		_ = conn.(net.Conn).Close()
	}
}

func (l *trackingListener) closeAll() {
	_ = l.Close()
	l.dropConnections()
}
