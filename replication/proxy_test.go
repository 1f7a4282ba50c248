package replication

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"millrace/replication/transport"
)

// streamLane is the one that carries whole logs.
const streamLane = transport.Bulk + 1

var allLanes = []transport.Lane{0, transport.Live, transport.Bulk, streamLane, transport.Control - 1, transport.Control, streamLane + 1}

// proxy carries the connections that one node dials to another.
type proxy struct {
	listener net.Listener
	dials    [transport.Control + 1]atomic.Int64
	writes   [transport.Control + 1]atomic.Int64 // by the node that dialled
	mu       sync.Mutex
	target   string // empty while the node is stopped
	blocked  map[transport.Lane]bool
	open     map[net.Conn]transport.Lane
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

func newProxy(t *testing.T) *proxy {
	p := &proxy{listener: listen(t), blocked: map[transport.Lane]bool{}, open: map[net.Conn]transport.Lane{}}
	var all sync.WaitGroup
	all.Go(func() {
		for {
			in, err := p.listener.Accept()
			if err != nil {
				return
			}
			all.Go(func() { p.carry(in) })
		}
	})
	t.Cleanup(func() {
		p.listener.Close()
		p.block(true, allLanes...)
		all.Wait()
	})
	return p
}

func (p *proxy) carry(in net.Conn) {
	defer in.Close()
	prefix := make([]byte, 17)
	if _, err := io.ReadFull(in, prefix); err != nil {
		return
	}
	head := make([]byte, binary.BigEndian.Uint32(prefix[9:]))
	var hello transport.Hello
	if _, err := io.ReadFull(in, head); err != nil || json.Unmarshal(head, &hello) != nil {
		return
	}
	out := p.connect(in, hello.Lane)
	if out == nil {
		return
	}
	var back sync.WaitGroup
	back.Go(func() {
		_, _ = io.Copy(in, out)
		in.Close()
	})
	_, err := out.Write(append(prefix, head...))
	for buf, n := make([]byte, 32<<10), 0; err == nil; {
		if n, err = in.Read(buf); err == nil {
			p.writes[hello.Lane].Add(1)
			_, err = out.Write(buf[:n])
		}
	}
	out.Close()
	back.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, in)
}

func (p *proxy) connect(in net.Conn, lane transport.Lane) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dials[lane].Add(1)
	if p.blocked[lane] || p.target == "" {
		return nil
	}
	out, err := net.Dial("tcp", p.target)
	if err != nil {
		return nil
	}
	p.open[in] = lane
	return out
}

func (p *proxy) forwardTo(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

func (p *proxy) block(blocked bool, lanes ...transport.Lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, lane := range lanes {
		p.blocked[lane] = blocked
	}
	for in, lane := range p.open {
		if p.blocked[lane] {
			in.Close()
		}
	}
}
