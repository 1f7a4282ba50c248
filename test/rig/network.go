package rig

import (
	"io"
	"net"
	"sync"
)

// Network carries a cluster's peer traffic, so that a test can cut a node off. Give its Route to
// ClusterOptions. The zero value is ready for use.
type Network struct {
	workers sync.WaitGroup
	mu      sync.Mutex
	cut     int
	healed  chan struct{}
	closers []io.Closer
	closed  bool
}

// Route returns the address of a new proxy for addr. It panics if it cannot listen.
func (n *Network) Route(from, to int, addr string) string {
	if from == to {
		return addr
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	n.own(listener)
	n.workers.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			n.own(caller)
			n.workers.Go(func() { n.connect(from, to, caller, addr) })
		}
	})
	return listener.Addr().String()
}

func (n *Network) own(c io.Closer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closers = append(n.closers, c); n.closed {
		_ = c.Close()
	}
}

func (n *Network) connect(from, to int, caller net.Conn, addr string) {
	callee, err := net.Dial("tcp", addr)
	if err != nil {
		_ = caller.Close()
		return
	}
	n.own(callee)
	n.workers.Go(func() { n.carry(from, to, callee, caller) })
	n.carry(from, to, caller, callee)
}

func (n *Network) carry(from, to int, source, sink net.Conn) {
	buffer := make([]byte, 32<<10)
	for err := error(nil); err == nil; {
		var size int
		size, err = source.Read(buffer)
		n.mu.Lock()
		held, healed := n.cut == from || n.cut == to, n.healed
		n.mu.Unlock()
		if held {
			<-healed
		}
		if err == nil {
			_, err = sink.Write(buffer[:size])
		}
	}
	_, _ = source.Close(), sink.Close()
}

// Cut holds back all that one node and its peers send each other from now on, as a dead link would:
// no connection is closed. It ends an earlier cut.
func (n *Network) Cut(node int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.healed != nil {
		close(n.healed)
	}
	n.cut, n.healed = node, make(chan struct{})
}

// Heal delivers what was held back, however stale.
func (n *Network) Heal() { n.Cut(0) }

// Close ends every proxy.
func (n *Network) Close() {
	n.mu.Lock()
	n.closed = true
	for _, c := range n.closers {
		_ = c.Close()
	}
	n.mu.Unlock()
	n.Heal()
	n.workers.Wait()
}
