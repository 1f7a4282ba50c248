package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"millrace/internal/vfs"
)

// Request is a peer's call. Its bytes are valid until the Handler returns.
type Request struct {
	From       Member
	Kind       Kind
	Head, Body []byte
}

// Handler serves peers. Each call has a goroutine of its own, and its context ends with its connection.
type Handler interface {
	Serve(context.Context, Request) ([]byte, error)
	// ServeStream has a connection to itself, which is closed when it returns or the caller goes down.
	ServeStream(ctx context.Context, from Member, socket net.Conn)
}

// inFlightBytes bounds the requests that one connection has being handled.
const inFlightBytes = 64 << 20

func (m *Mesh) accept() {
	for {
		socket, err := m.options.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			m.sampled.Error().Err(err).Msg("cannot accept a peer's connection")
			time.Sleep(100 * time.Millisecond) // descriptors have run out, and an instant retry would spin
			continue
		}
		if oldest := m.pending.add(socket); oldest != nil {
			m.sampled.Warn().Stringer("from", oldest.RemoteAddr()).
				Msgf("closing the oldest of %d connections to the peer port that have not said who they are", maxPendingCallers)
			_ = oldest.Close()
		}
		m.workers.Go(func() { m.serve(socket) })
	}
}

func (m *Mesh) serve(socket net.Conn) {
	ctx, cancel := context.WithCancel(m.ctx)
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer cancel()
	defer m.pending.remove(socket)
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(helloTimeout)) // a closed socket fails the read too
	in, err := m.options.Security.accept(ctx, socket.(*net.TCPConn), m.options.Self.Node, m.peersBind())
	if err != nil {
		if !errors.Is(err, io.EOF) && ctx.Err() == nil {
			m.warnOfCaller(socket, err)
		}
		return
	}
	caller, err := m.answerHello(in)
	if err != nil || caller.Lane == greeting {
		return
	}
	m.pending.remove(socket)
	if caller.Lane == stream {
		if s := m.session(caller.Member); s != nil { // a caller that has lost power never hangs up
			defer context.AfterFunc(s.ctx, cancel)()
		}
		m.options.Handler.ServeStream(ctx, caller.Member, in.socket)
		return
	}
	if caller.Lane == liveness {
		handlers.Go(func() { m.sendHeartbeats(ctx, in.link) })
	}
	m.serveCalls(ctx, in.link, caller, &handlers)
}

// maxIdleHandlers wait for a connection's next calls, so that those need not grow a stack each.
const maxIdleHandlers = 16

func (m *Mesh) serveCalls(ctx context.Context, l *link, caller Hello, handlers *sync.WaitGroup) {
	room, idle := semaphore.NewWeighted(inFlightBytes), make(chan frame)
	defer close(idle)
	var waiting atomic.Int32
	work := func(f frame) {
		for more := true; more; waiting.Add(-1) {
			kind, answer := m.answer(ctx, Request{caller.Member, f.kind, f.head, f.body})
			f.buf.Release()
			room.Release(f.weight())
			_ = l.send(f.id, kind, answer, vfs.Range{}) // a failure ends the loop below
			more = waiting.Add(1) <= maxIdleHandlers
			if more {
				f, more = <-idle
			}
		}
	}
	for {
		f, err := l.receive(maxFrameBytes)
		if err != nil {
			return
		}
		if m.outdated(caller) || room.Acquire(ctx, f.weight()) != nil {
			return
		}
		select {
		case idle <- f:
		default:
			handlers.Go(func() { work(f) })
		}
	}
}

func (f frame) weight() int64 { return min(int64(len(f.body)), inFlightBytes) }

func (m *Mesh) answer(ctx context.Context, request Request) (Kind, []byte) {
	var answer []byte
	var err error
	if request.Kind == kindStatus {
		answer, err = m.serveStatus(ctx, request.Head)
	} else {
		answer, err = m.options.Handler.Serve(ctx, request)
	}
	if err != nil {
		return kindFailure, []byte(err.Error())
	}
	return kindReply, answer
}

func (m *Mesh) warnOfCaller(socket net.Conn, err error) {
	message := "a caller on the peer port is not authenticated"
	if errors.Is(err, errNotPeer) {
		message = "closing a connection to the peer port; Kafka clients use --listen"
	}
	m.sampled.Warn().Err(err).Stringer("from", socket.RemoteAddr()).Msg(message)
}

// answerHello reads a caller's hello, and answers it with this node's own or with a refusal.
func (m *Mesh) answerHello(in incoming) (caller Hello, err error) {
	l := in.link
	if caller, err = l.receiveHello(); err != nil {
		if errors.Is(err, errAltered) || errors.Is(err, errNotPeer) {
			m.warnOfCaller(l.socket, err)
		}
		return caller, err
	}
	own := m.hello(caller.Lane, caller.Member.Node)
	own.Refusal = cmp.Or(m.checkCaller(caller), in.checkCallBack(own.Modes, caller.Modes))
	if own.Refusal == nil {
		// It hangs up, since a refusal would tell the caller that the fault is its own.
		if err := m.checkNotStale(caller); err != nil {
			return caller, err
		}
	}
	switch {
	case own.Refusal == nil && caller.Lane == announcements:
		m.Meet(caller)
	case own.Refusal == nil:
	case own.Refusal.Reason == NoCluster:
		if caller.Cluster != "" {
			trySend(m.called, caller)
		}
	case caller.Process != m.process:
		if own.Refusal.Reason == OtherCluster && m.callsMember(caller) {
			trySend(m.contested, caller)
		}
		m.sampled.Warn().Err(own.Refusal).Stringer("from", l.socket.RemoteAddr()).Msg("refusing a node")
	}
	if err := l.sendHello(own); err != nil {
		return caller, err
	}
	if own.Refusal != nil {
		return caller, own.Refusal
	}
	return caller, l.socket.SetDeadline(time.Time{})
}

func trySend(to chan<- Hello, h Hello) {
	select {
	case to <- h:
	default:
	}
}
