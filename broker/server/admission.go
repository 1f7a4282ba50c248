package server

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"millrace/internal/vfs"
)

const (
	// spareDescriptors are for peers, HTTP and the files that are not segments.
	spareDescriptors = 1024
	// memoryPerConnection is about four times what an idle one takes.
	memoryPerConnection = 64 << 10
)

// DescriptorLimit is how many files and sockets the process may have open.
func DescriptorLimit() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // on failure, the usual limit is assumed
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
	max, maxPerAddress         int
	setting, perAddressSetting string
	overrides                  map[netip.Addr]int
	mu                         struct {
		sync.Mutex
		total int
		each  map[netip.Addr]int
	}
}

// limitConnections works out the limits that are not set, leaving a descriptor for each segment file that may be open.
func (s *Server) limitConnections(openSegments int) error {
	limits, a := s.config.Limits, &s.admission
	a.max, a.setting = limits.MaxConnections, "max.connections"
	if a.max < 0 {
		a.max = defaultMaxConnections(DescriptorLimit(), openSegments, vfs.Memory())
	}
	a.maxPerAddress, a.perAddressSetting = limits.MaxPerAddress, "max.connections.per.ip"
	if a.maxPerAddress < 0 {
		a.maxPerAddress = defaultPerAddress(a.max)
	}
	a.overrides = map[netip.Addr]int{}
	for host, most := range limits.PerAddress() {
		addresses, err := net.DefaultResolver.LookupNetIP(s.ctx, "ip", host)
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

// enter counts a connection, and returns an error if it is over a limit. Every call needs its leave, even after an error.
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
	case a.mu.total > a.max:
		return fmt.Errorf("%s is %d", a.setting, a.max)
	case overridden && n > most:
		return fmt.Errorf("%s.overrides allows this address %d", a.perAddressSetting, most)
	case !overridden && n > a.maxPerAddress:
		return fmt.Errorf("%s allows an address %d", a.perAddressSetting, a.maxPerAddress)
	}
	return nil
}

func (a *admission) leave(from netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mu.total--
	a.mu.each[from]--
	if a.mu.each[from] == 0 {
		delete(a.mu.each, from)
	}
}

func (s *Server) refuseConnection(socket net.Conn, why error) {
	s.Refused.Connections.Add(1)
	s.logger.Warn().Err(why).Stringer("client", socket.RemoteAddr()).Msg("refusing a connection")
	_ = socket.Close()
}

// LimitHTTP returns a ConnState function for an http.Server, which enforces http.max.connections.
func (s *Server) LimitHTTP() func(net.Conn, http.ConnState) {
	const setting = "http.max.connections"
	most := s.config.Limits.MaxHTTPConnections
	a := &admission{max: most, maxPerAddress: defaultPerAddress(most), setting: setting, perAddressSetting: setting}
	return func(socket net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			if err := a.enter(addressOf(socket)); err != nil {
				s.refuseConnection(socket, err)
			}
		case http.StateClosed, http.StateHijacked:
			a.leave(addressOf(socket))
		case http.StateActive, http.StateIdle:
		}
	}
}

// MaxConnections is max.connections in effect.
func (s *Server) MaxConnections() int { return s.admission.max }
