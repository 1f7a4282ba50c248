package rig

import (
	"io"
	"net"
	"sync"
	"time"
)

// Network carries a cluster's peer traffic, so that a test can cut a node off. Give its Route to
// ClusterOptions. The zero value is ready for use.
type Network struct {
	workers sync.WaitGroup
	mu      sync.Mutex
	links   func(from, to int) Link
	changed chan struct{}
	closers []io.Closer
	closed  bool
}

// Link is the state of the connections that one node dials to another. The zero value passes everything at once.
type Link struct {
	Dead  bool          // holds back all that is sent either way, and closes nothing
	Delay time.Duration // before each read is passed on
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
	n.track(listener)
	n.workers.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			n.track(caller)
			n.workers.Go(func() { n.connect(from, to, caller, addr) })
		}
	})
	return listener.Addr().String()
}

// track has Close close c.
func (n *Network) track(c io.Closer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closers = append(n.closers, c)
	if n.closed {
		_ = c.Close()
	}
}

func (n *Network) connect(from, to int, caller net.Conn, addr string) {
	callee, err := net.Dial("tcp", addr)
	if err != nil {
		_ = caller.Close()
		return
	}
	n.track(callee)
	n.workers.Go(func() { n.forward(from, to, callee, caller) })
	n.forward(from, to, caller, callee)
}

func (n *Network) forward(from, to int, source, sink net.Conn) {
	buffer := make([]byte, 32<<10)
	for err := error(nil); err == nil; {
		var size int
		size, err = source.Read(buffer)
		link, changed := n.link(from, to)
		for ; link.Dead; link, changed = n.link(from, to) {
			<-changed
		}
		if link.Delay > 0 {
			select {
			case <-time.After(link.Delay):
			case <-changed:
			}
		}
		if err == nil {
			_, err = sink.Write(buffer[:size])
		}
	}
	_, _ = source.Close(), sink.Close()
}

func (n *Network) link(from, to int) (link Link, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links != nil {
		link = n.links(from, to)
	}
	return link, n.changed
}

// Shape gives every link a new state.
func (n *Network) Shape(links func(from, to int) Link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed != nil {
		close(n.changed)
	}
	n.links, n.changed = links, make(chan struct{})
}

// Cut kills every link of one node, and ends an earlier cut.
func (n *Network) Cut(node int) {
	n.Shape(func(from, to int) Link { return Link{Dead: from == node || to == node} })
}

// Heal delivers what was held back, however stale.
func (n *Network) Heal() { n.Shape(nil) }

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
