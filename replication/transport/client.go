package transport

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"millrace/internal/vfs"
)

var (
	// ErrDown reports that a request was not sent, because its member cannot be reached.
	ErrDown = errors.New("the node cannot be reached")
	// ErrInterrupted reports that a request's reply never came. It may have been carried out.
	ErrInterrupted = errors.New("the node did not answer")
)

// Failure is the error with which a peer's Handler answered.
type Failure string

func (f Failure) Error() string { return string(f) }

type reply struct {
	data []byte
	err  error
}

// client is the dialling end of a lane.
type client struct {
	*link
	closed chan struct{}
	heard  *atomic.Bool // is set at each reply
	mu     struct {
		sync.Mutex
		lastID  uint64
		waiting map[uint64]chan reply
		quiet   time.Time // since when calls have waited and no reply has come
	}
}

func newClient(l *link, heard *atomic.Bool) *client {
	c := &client{link: l, heard: heard, closed: make(chan struct{})}
	c.mu.waiting = map[uint64]chan reply{}
	return c
}

func (c *client) readReplies() {
	defer close(c.closed)
	defer func() { _ = c.socket.Close() }()
	for {
		f, err := c.receive(maxFrameBytes)
		if err != nil {
			return
		}
		c.heard.Store(true)
		r := reply{data: bytes.Clone(f.head)}
		if f.kind != kindReply {
			r = reply{err: Failure(f.head)}
		}
		f.buf.Release()
		if waiter := c.take(f.id); waiter != nil {
			waiter <- r
		}
	}
}

func (c *client) take(id uint64) chan reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiter := c.mu.waiting[id]
	delete(c.mu.waiting, id)
	c.mu.quiet = time.Time{}
	return waiter
}

func (c *client) call(cancel <-chan struct{}, kind Kind, head []byte, body vfs.Range) ([]byte, error) {
	waiter := make(chan reply, 1)
	c.mu.Lock()
	c.mu.lastID++
	id := c.mu.lastID
	c.mu.waiting[id] = waiter
	c.mu.Unlock()
	err := c.send(id, kind, head, body)
	if err == nil {
		select {
		case r := <-waiter:
			return r.data, r.err
		case <-c.closed:
		case <-cancel:
		}
	}
	c.take(id)
	if errors.Is(err, vfs.ErrSource) {
		return nil, err
	}
	return nil, ErrInterrupted
}

// stallTimeout ends a lane that has gone silent while its peer is alive. It outlasts a slow sync.
const stallTimeout = time.Minute

func (c *client) closeIfStalled(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case len(c.mu.waiting) == 0:
	case c.mu.quiet.IsZero():
		c.mu.quiet = now
	case now.Sub(c.mu.quiet) > stallTimeout:
		_ = c.socket.Close()
	}
}

func (c *client) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}
