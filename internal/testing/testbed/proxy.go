package testbed

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
)

const (
	linkUp = iota
	linkCut
	linkBlackholed
)

// Proxy is a TCP link that can be made to fail.
type Proxy struct {
	// Addr is the host:port to dial in place of the target.
	Addr string

	target   string
	listener *trackingListener
	state    atomic.Int32
	running  sync.WaitGroup
}

// StartProxy forwards a free loopback port to target, a host:port.
func StartProxy(target string) (*Proxy, error) {
	addr := FreeAddr()
	listener, err := listen(addr)
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: addr, target: target, listener: listener}
	p.running.Go(func() { acceptTCP(listener, p.forward) })
	return p, nil
}

// Cut closes every connection, and new ones as they come. Both ends notice at once.
func (p *Proxy) Cut() {
	p.state.Store(linkCut)
	p.listener.dropConnections()
}

// Blackhole discards everything, closes included. Only keepalives can tell.
func (p *Proxy) Blackhole() { p.state.Store(linkBlackholed) }

// Restore lets traffic through again. Connections that were blackholed have lost
// bytes, so they are closed, as by a NAT that has forgotten them.
func (p *Proxy) Restore() {
	if p.state.Load() == linkBlackholed {
		p.Cut()
	}
	p.state.Store(linkUp)
}

// Stop closes the port and every connection.
func (p *Proxy) Stop() {
	p.Cut()
	p.listener.closeAll()
	p.running.Wait()
}

func (p *Proxy) forward(client net.Conn) {
	switch p.state.Load() {
	case linkBlackholed:
		return // held open, unanswered, until the link changes
	case linkCut:
		_ = client.Close()
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	p.listener.conns.Store(server, true)
	go p.pipe(server, client)
	p.pipe(client, server)
}

func (p *Proxy) pipe(dst, src net.Conn) {
	_, _ = io.Copy(lossyWriter{p, dst}, src)
	if p.state.Load() != linkBlackholed {
		_ = dst.Close()
		_ = src.Close()
	}
}

type lossyWriter struct {
	proxy *Proxy
	dst   net.Conn
}

func (w lossyWriter) Write(data []byte) (int, error) {
	if w.proxy.state.Load() != linkUp {
		return len(data), nil
	}
	return w.dst.Write(data)
}
