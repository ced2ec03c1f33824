package servers

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Proxy passes TCP connections on to a server, with the faults of a network.
type Proxy struct {
	Addr string

	target   string
	listener net.Listener
	// passes says whether a packet to or from a client gets through. It may wait.
	passes func(client net.Conn) bool
	delay  atomic.Int64
	fault  atomic.Int32

	mu    sync.Mutex // guards conns
	conns map[net.Conn]struct{}
}

const (
	healthy int32 = iota
	cut
	blackhole
	repliesDropped
)

// StartProxy starts a proxy for the server at target.
func StartProxy(target string) (*Proxy, error) {
	return startProxy("127.0.0.1:0", target, func(net.Conn) bool { return true })
}

func startProxy(addr, target string, passes func(net.Conn) bool) (*Proxy, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: listener.Addr().String(), target: target, listener: listener, passes: passes, conns: map[net.Conn]struct{}{}}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	return p, nil
}

// SetDelay holds bytes for this long in each direction.
func (p *Proxy) SetDelay(delay time.Duration) { p.delay.Store(int64(delay)) }

// Cut closes every connection, and each new one.
func (p *Proxy) Cut() {
	p.fault.Store(cut)
	p.disconnect()
}

// Blackhole keeps connections open, and passes nothing on.
func (p *Proxy) Blackhole() { p.fault.Store(blackhole) }

// DropReplies lets a command reach the server, and closes its connection in
// place of the reply. A client that retries then sends the command twice.
func (p *Proxy) DropReplies() { p.fault.Store(repliesDropped) }

// Restore ends a fault. After a blackhole it closes the connections, since they
// have lost bytes.
func (p *Proxy) Restore() {
	if p.fault.Load() == blackhole {
		p.Cut()
	}
	p.fault.Store(healthy)
}

// Close ends the proxy.
func (p *Proxy) Close() {
	p.listener.Close()
	p.Cut()
}

func (p *Proxy) disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		conn.Close()
	}
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	p.mu.Lock()
	p.conns[client] = struct{}{}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, client)
	}()
	if p.fault.Load() == cut || !p.passes(client) {
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	go p.pipe(client, server, client)
	p.pipe(server, client, client)
}

// pipe reads ahead of its writes, so that a delay does not limit throughput.
func (p *Proxy) pipe(to, from, client net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	defer close(packets)
	go func() {
		defer to.Close()
		defer p.passes(client) // the end of a connection is a packet too
		for packet := range packets {
			sleepUntil(packet.due)
			if !p.passes(client) {
				to.Close()
				from.Close()
			}
			_, _ = to.Write(packet.data) // the other pipe's read sees a failure
		}
	}()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		fault := p.fault.Load()
		if err != nil || fault == cut || to == client && fault == repliesDropped {
			return
		}
		if fault != blackhole {
			packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
		}
	}
}

// sleepUntil sleeps in the kernel, as Go's timers round up to a millisecond.
func sleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		timeout := unix.NsecToTimeval(left.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal only ends it early
	}
}
