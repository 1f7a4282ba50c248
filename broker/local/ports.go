package local

import (
	"fmt"
	"net/netip"
	"runtime"
	"syscall"
)

var loopback = [4]byte{127, 0, 0, 1}

// PortError says that a port cannot be had.
type PortError struct {
	Port int
	Err  error
}

func (e *PortError) Error() string {
	return fmt.Sprintf("cannot listen on %s (%v)", address(e.Port), e.Err)
}

func (e *PortError) Unwrap() error { return e.Err }

func address(port int) string {
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(port)).String()
}

// ports are sockets that are bound and do not listen. Nodes must know each other's ports before any
// starts, and one that was merely free a moment ago may go to another cluster, which they would then call.
// Linux gives such a socket's port to nobody who asks for a free one, yet lets a node listen on it.
type ports struct{ sockets []int }

// take returns count addresses: from the first port on, or free ones if that is zero.
func (p *ports) take(first, count int) ([]string, error) {
	addresses := make([]string, count)
	for i := range addresses {
		want := 0
		if first != 0 {
			want = first + i
		}
		port, err := p.bind(want)
		if err != nil {
			return nil, &PortError{Port: want, Err: err}
		}
		addresses[i] = address(port)
	}
	return addresses, nil
}

func (p *ports) bind(port int) (int, error) {
	syscall.ForkLock.RLock() // or a child that the program starts just now would inherit the socket
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(socket)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return 0, err
	}
	p.sockets = append(p.sockets, socket)
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	if err := syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: loopback}); err != nil {
		return 0, err
	}
	bound, err := syscall.Getsockname(socket)
	if err != nil {
		return 0, err
	}
	return bound.(*syscall.SockaddrInet4).Port, nil
}

// allowListening releases the ports, except on Linux, where the nodes can listen while they are held.
func (p *ports) allowListening() {
	if runtime.GOOS != "linux" {
		p.release()
	}
}

func (p *ports) release() {
	for _, socket := range p.sockets {
		_ = syscall.Close(socket) // nothing was written
	}
	p.sockets = nil
}
