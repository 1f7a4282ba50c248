package broker

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
)

const (
	// spareDescriptors are for peers, HTTP and the files that are not segments.
	spareDescriptors = 1024
	// memoryPerConnection is about four times what an idle one takes.
	memoryPerConnection = 64 << 10
)

// refusals count the connections that a limit has ended.
type refusals struct{ connections, stalled, memory atomic.Uint64 }

func descriptorLimit() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // the usual limit stands in
	return int(min(limit.Cur, 1<<30))
}

func defaultMaxConnections(descriptors, segments int, memory int64) int {
	left := max(descriptors-segments, descriptors/4)
	return int(min(int64(left-min(left/4, spareDescriptors)), memory/memoryPerConnection))
}

// defaultPerAddress is high, since a proxy may bring every client. It still leaves room for another address.
func defaultPerAddress(total int) int { return total - total/10 }

// admission counts a port's connections, overall and by address.
type admission struct {
	most, mostEach       int
	setting, settingEach string
	overrides            map[netip.Addr]int
	mu                   struct {
		sync.Mutex
		total int
		each  map[netip.Addr]int
	}
}

func (b *Broker) limitConnections() error {
	limits, a := b.config.Limits, &b.conns.admission
	a.most, a.setting = limits.MaxConnections, "max.connections"
	if a.most < 0 {
		a.most = defaultMaxConnections(descriptorLimit(), b.maxOpenSegments(), vfs.Memory())
	}
	a.mostEach, a.settingEach = limits.MaxPerAddress, "max.connections.per.ip"
	if a.mostEach < 0 {
		a.mostEach = defaultPerAddress(a.most)
	}
	a.overrides = map[netip.Addr]int{}
	for host, most := range limits.PerAddress() {
		addresses, err := net.DefaultResolver.LookupNetIP(b.ctx, "ip", host)
		if err != nil {
			return fmt.Errorf("max.connections.per.ip.overrides: %w", err)
		}
		for _, address := range addresses {
			a.overrides[address.Unmap()] = most
		}
	}
	return nil
}

func addressOf(socket net.Conn) netip.Addr {
	return socket.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

// enter counts a connection even if it returns an error, so every call needs its leave.
func (a *admission) enter(from netip.Addr) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mu.each == nil {
		a.mu.each = map[netip.Addr]int{}
	}
	a.mu.total++
	a.mu.each[from]++
	most, overridden := a.overrides[from]
	switch n := a.mu.each[from]; {
	case a.mu.total > a.most:
		return fmt.Errorf("%s is %d", a.setting, a.most)
	case overridden && n > most:
		return fmt.Errorf("%s.overrides allows this address %d", a.settingEach, most)
	case !overridden && n > a.mostEach:
		return fmt.Errorf("%s allows an address %d", a.settingEach, a.mostEach)
	}
	return nil
}

func (a *admission) leave(from netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mu.total--
	if a.mu.each[from]--; a.mu.each[from] == 0 {
		delete(a.mu.each, from)
	}
}

func (b *Broker) refuseConnection(socket net.Conn, why error) {
	b.refused.connections.Add(1)
	b.noisy.Warn().Err(why).Stringer("client", socket.RemoteAddr()).Msg("refusing a connection")
	_ = socket.Close()
}

// limitHTTP is an http.Server's ConnState.
func (b *Broker) limitHTTP() func(net.Conn, http.ConnState) {
	const setting = "http.max.connections"
	most := b.config.Limits.MaxHTTPConnections
	a := &admission{most: most, mostEach: defaultPerAddress(most), setting: setting, settingEach: setting}
	return func(socket net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			if err := a.enter(addressOf(socket)); err != nil {
				b.refuseConnection(socket, err)
			}
		case http.StateClosed, http.StateHijacked:
			a.leave(addressOf(socket))
		case http.StateActive, http.StateIdle:
		}
	}
}
