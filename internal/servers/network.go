package servers

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
)

// Network joins hosts through proxies, so that it can be partitioned without
// privileges. A host is a loopback address. Its servers are reached there and
// connect from there, so a proxy knows both ends of each connection. Whoever
// connects from 127.0.0.1, as a test does, is never cut off.
type Network struct {
	partition atomic.Pointer[partition]

	mu      sync.Mutex // guards hosts and proxies
	hosts   []netip.Addr
	proxies []*Proxy
}

// NewHost returns an address for a client to connect from.
func (n *Network) NewHost() netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	host := netip.AddrFrom4([4]byte{127, 0, 0, byte(2 + len(n.hosts))})
	n.hosts = append(n.hosts, host)
	return host
}

// StartRedis starts a server, a cluster's node or a Sentinel on a new host. It
// needs Redis 7.
func (n *Network) StartRedis(args ...string) (*Redis, error) {
	host := n.NewHost()
	ip := host.String()
	r, err := StartRedis(append([]string{"--bind-source-addr", ip, "--replica-announce-ip", ip, "--cluster-announce-ip", ip}, args...)...)
	if err != nil {
		return nil, err
	}
	port, _ := strconv.Atoi(r.port)
	for _, port := range []string{r.port, strconv.Itoa(port + busOffset)} {
		proxy, err := startProxy(net.JoinHostPort(ip, port), net.JoinHostPort("127.0.0.1", port), func(client net.Conn) bool {
			return n.passes(client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(), host)
		})
		if err != nil {
			r.Close()
			return nil, fmt.Errorf("the loopback address %s is %w: %w", ip, ErrUnavailable, err)
		}
		n.mu.Lock()
		n.proxies = append(n.proxies, proxy)
		n.mu.Unlock()
	}
	r.Addr = net.JoinHostPort(ip, r.port)
	return r, nil
}

// Host returns the address at which the server is reached.
func (r *Redis) Host() netip.Addr { return netip.MustParseAddrPort(r.Addr).Addr() }

// Loss says what a partition does to the connections that cross it.
type Loss bool

const (
	// Reset closes each at its next packet.
	Reset Loss = false
	// Silence keeps them open. What they carry arrives after Heal, as it does over TCP.
	Silence Loss = true
)

type partition struct {
	loss               Loss
	minority, majority []netip.Addr
	healed             chan struct{}
}

// Partition stops all traffic between the minority and the other hosts, until
// Heal. Bridges go on reaching both sides.
func (n *Network) Partition(loss Loss, minority []netip.Addr, bridges ...netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	majority := slices.DeleteFunc(slices.Clone(n.hosts), func(host netip.Addr) bool {
		return slices.Contains(minority, host) || slices.Contains(bridges, host)
	})
	n.replace(&partition{loss, minority, majority, make(chan struct{})})
}

// Heal ends a partition.
func (n *Network) Heal() { n.replace(nil) }

func (n *Network) replace(next *partition) {
	if last := n.partition.Swap(next); last != nil {
		close(last.healed)
	}
}

// passes reports that a packet gets from one host to the other, and may first wait for Heal.
func (n *Network) passes(a, b netip.Addr) bool {
	p := n.partition.Load()
	if p == nil || !p.parts(a, b) && !p.parts(b, a) {
		return true
	}
	if p.loss == Reset {
		return false
	}
	<-p.healed
	return true
}

func (p *partition) parts(a, b netip.Addr) bool {
	return slices.Contains(p.minority, a) && slices.Contains(p.majority, b)
}

// Close ends the proxies. The servers are their starter's to close.
func (n *Network) Close() {
	n.Heal()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, proxy := range n.proxies {
		proxy.Close()
	}
}
