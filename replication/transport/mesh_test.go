package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"millrace/internal/vfs"
	"millrace/replication/membership"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testTimeout = 30 * time.Second

const (
	kindEcho = FirstKind + iota
	kindHold // is answered only when its connection ends
	kindFail
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// gate is a listener that outlives the meshes behind it, so that an address stays the test's own.
type gate struct {
	net.Listener
	sockets chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func (g *gate) Accept() (net.Conn, error) {
	select {
	case socket := <-g.sockets:
		return socket, nil
	case <-g.closed:
		return nil, net.ErrClosed
	}
}

func (g *gate) Close() error {
	g.once.Do(func() { close(g.closed) })
	return nil
}

func newGate(t *testing.T) *gate {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	g := &gate{Listener: listener, sockets: make(chan net.Conn), closed: make(chan struct{})}
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			select {
			case g.sockets <- socket:
			case <-t.Context().Done():
				socket.Close()
			}
		}
	}()
	t.Cleanup(func() { listener.Close() })
	return g
}

type node struct {
	*Mesh
	gate    *gate
	held    chan string   // the heads of held requests, and "stream" for a stream
	ended   chan struct{} // a stream has
	changes sync.Map      // the groups whose announcements have changed
}

func (n *node) Serve(ctx context.Context, request Request) ([]byte, error) {
	switch request.Kind {
	case kindHold:
		n.held <- string(request.Head)
		<-ctx.Done()
	case kindEcho:
		return append(bytes.Clone(request.Head), request.Body...), nil
	default:
	}
	return nil, errors.New("refused")
}

func (n *node) ServeStream(_ context.Context, _ Member, socket net.Conn) {
	n.held <- "stream"
	_, _ = io.Copy(socket, socket)
	n.ended <- struct{}{}
}

func open(t *testing.T, id NodeID, cluster string, changes ...func(*Options)) *node {
	return openAt(t, newGate(t), id, cluster, changes...)
}

func openAt(t *testing.T, g *gate, id NodeID, cluster string, changes ...func(*Options)) *node {
	n := &node{
		gate: &gate{Listener: g.Listener, sockets: g.sockets, closed: make(chan struct{})}, held: make(chan string, 16),
		ended: make(chan struct{}, 16),
	}
	options := Options{
		Self: Member{Node: id, Directory: "a"}, Versions: membership.Supported, Listener: n.gate, Address: g.Addr().String(),
		Timeout: testTimeout, Handler: n,
		PeerChanged: func(NodeID, PeerState, PeerState) {}, AnnouncementChanged: func(group string) { n.changes.Store(group, true) },
	}
	for _, change := range changes {
		change(&options)
	}
	n.Mesh = Open(options)
	t.Cleanup(n.Close)
	n.Enter(Origin{Cluster: cluster})
	return n
}

func (n *node) sees(t *testing.T, other *node, up bool) {
	t.Helper()
	eventually(t, fmt.Sprint("the peer's being up is ", up), func() bool {
		state := n.Peer(other.options.Self.Node)
		return state.Up == up && (!up || state.process == other.process)
	})
}

// pair tells only the first node of the second.
func pair(t *testing.T, changes ...func(*Options)) (a, b *node) {
	a, b = open(t, 1, "c", changes...), open(t, 2, "c", changes...)
	a.SetAddresses(map[NodeID]string{2: b.options.Address})
	a.sees(t, b, true)
	b.sees(t, a, true)
	return a, b
}

func TestCallsCarryBodiesOfEverySizeOnEveryLane(t *testing.T) {
	a, b := pair(t)
	data, path := make([]byte, 1<<20), filepath.Join(t.TempDir(), "body")
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	must(t, os.WriteFile(path, data, 0o600))
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	var all sync.WaitGroup
	for i := range int64(60) {
		all.Go(func() {
			length, head := []int64{0, 1, copyBelowBytes - 1, copyBelowBytes, 900_000}[i%5], fmt.Append(nil, i)
			got, err := a.Call(nil, b.options.Self, Lane(i%3), kindEcho, head, vfs.Range{File: f, Position: i, Length: length})
			if err != nil || !bytes.Equal(got, append(head, data[i:i+length]...)) {
				t.Errorf("call %d got %d bytes and %v", i, len(got), err)
			}
		})
	}
	all.Wait()
	for _, length := range []int64{10, copyBelowBytes} { // past the end of the file
		_, err = a.Call(nil, b.options.Self, Live, kindEcho, nil, vfs.Range{File: f, Position: 1<<20 - 5, Length: length})
		wantError(t, err, vfs.ErrSource)
	}
	eventually(t, "the lane works again", func() bool {
		_, err = a.Call(nil, b.options.Self, Live, kindFail, nil, vfs.Range{})
		return errors.Is(err, Failure("refused"))
	})
	_, err = a.Call(nil, Member{Node: 2, Directory: "wiped"}, Live, kindEcho, nil, vfs.Range{})
	wantError(t, err, ErrDown)
}

func TestNoFrameSurvivesAReconnect(t *testing.T) {
	a, b := pair(t)
	result := make(chan error, 1)
	go func() {
		_, err := a.Call(nil, b.options.Self, Live, kindHold, []byte("old"), vfs.Range{})
		result <- err
	}()
	<-b.held
	old := a.session(b.options.Self)
	b.Close()
	if err := <-result; !errors.Is(err, Failure("refused")) { // which the handler may just get out
		wantError(t, err, ErrInterrupted)
	}
	a.sees(t, b, false)
	_, err := a.Call(nil, b.options.Self, Live, kindHold, []byte("while it was down"), vfs.Range{})
	wantError(t, err, ErrDown)

	b = openAt(t, b.gate, 2, "c")
	a.sees(t, b, true)
	_, err = old.lane(Bulk)
	wantError(t, err, ErrDown)
	cancel := make(chan struct{})
	close(cancel)
	_, err = a.Call(cancel, b.options.Self, Live, kindHold, []byte("new"), vfs.Range{})
	wantError(t, err, ErrInterrupted)
	if <-b.held != "new" || len(b.held) > 0 {
		t.Fatal("an old request arrived")
	}
}

// keepAnnouncing has a node answer polls, which are a sign of life too.
func keepAnnouncing(n *node) (stop func()) {
	done := make(chan struct{})
	var announcing sync.WaitGroup
	announcing.Go(func() {
		for term := uint64(1); ; term++ {
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
				n.Announce("other", Announcement{Term: term})
			}
		}
	})
	return func() {
		close(done)
		announcing.Wait()
	}
}

func TestSilentPeerIsDownAndItsStreamsEnd(t *testing.T) {
	a, b := pair(t, func(o *Options) {
		if o.Self.Node == 2 { // to which the heartbeats of node 1 are far too rare
			o.Timeout = time.Second
		}
	})
	defer keepAnnouncing(a)()
	a.Announce("g", Announcement{Term: 1})
	eventually(t, "the announcement is seen", func() bool { leader, _ := b.Leader("g"); return leader == 1 })
	l, _, err := a.dial(t.Context(), b.options.Address, stream, 2)
	must(t, err)
	defer l.socket.Close()
	<-b.held
	a.own.Lock() // which keeps it from answering polls
	b.sees(t, a, false)
	leader, _ := b.Leader("g")
	eventually(t, "the stream ends", func() bool { return len(b.ended) > 0 })
	a.own.Unlock()
	if leader != NoNode {
		t.Fatal("a node that is down leads")
	}
	b.SetAddresses(map[NodeID]string{1: a.options.Address})
	eventually(t, "the announcement is back", func() bool { leader, _ := b.Leader("g"); return leader == 1 })
}

func TestStalledLaneIsClosed(t *testing.T) {
	a, b := pair(t)
	result := make(chan error, 1)
	go func() {
		_, err := a.Call(nil, b.options.Self, Live, kindHold, nil, vfs.Range{})
		result <- err
	}()
	<-b.held
	c := a.session(b.options.Self).lanes[Live].client.Load()
	c.closeIfStalled(time.Now())
	c.closeIfStalled(time.Now().Add(2 * stallTimeout))
	wantError(t, <-result, ErrInterrupted)
}

func TestRefusals(t *testing.T) {
	_, b := pair(t)
	empty := open(t, 2, "")
	for name, test := range map[string]struct {
		from, at *node
		to       NodeID
		want     Reason
	}{
		"another cluster": {open(t, 3, "d"), b, 2, OtherCluster},
		"a later release": {
			open(t, 3, "c", func(o *Options) { o.Versions = membership.Versions{Oldest: 98, Newest: 99} }), b, 2,
			Incompatible,
		},
		"its id":          {open(t, 2, "c"), b, NoNode, Duplicate},
		"its peer's id":   {open(t, 1, "c"), b, 2, Duplicate},
		"another node":    {open(t, 3, "c"), b, 4, Misdirected},
		"itself":          {b, b, NoNode, Misdirected},
		"an empty caller": {open(t, 3, ""), b, 2, NoCluster},
		"an empty node":   {open(t, 3, "c"), empty, 2, NoCluster},
	} {
		_, _, err := test.from.dial(t.Context(), test.at.options.Address, Control, test.to)
		if refusal, _ := errors.AsType[*Refusal](err); refusal == nil || refusal.Reason != test.want {
			t.Errorf("%s: got %v, want %s", name, err, test.want)
		}
	}
	if caller := <-empty.Called(); caller.Cluster != "c" {
		t.Fatalf("the empty node was called by %+v", caller)
	}
	if hello, err := open(t, 3, "").Greet(t.Context(), b.options.Address, NoNode); err != nil || hello.Cluster != "c" || len(b.Peers()) != 1 {
		t.Fatalf("got %+v and %v, with the peers %v", hello, err, b.Peers())
	}
}

func TestGarbageOnThePortEndsOnlyItsConnection(t *testing.T) {
	a, b := pair(t)
	hello := append(make([]byte, 8), byte(kindHello), 0, 0, 0, 1, 0, 0, 0, 0)
	for _, garbage := range [][]byte{
		[]byte("GET / HTTP/1.1\r\nHost: x\r\n\r\n"), bytes.Repeat([]byte{0xff}, 99), make([]byte, 99),
		append(hello, '{'), hello,
		{1},
	} {
		socket, err := net.Dial("tcp", b.options.Address)
		must(t, err)
		_, err = socket.Write(garbage)
		must(t, err)
		_ = socket.(*net.TCPConn).CloseWrite() // the other end may have hung up
		if answer, _ := io.ReadAll(socket); len(answer) > 0 {
			t.Errorf("%q was answered with %q", garbage, answer)
		}
		socket.Close()
	}
	_, err := a.Call(nil, b.options.Self, Control, kindStatus, nil, vfs.Range{})
	wantError(t, err, Failure(errNotPeer.Error()))
}

func TestAnnouncementsAndFlagsReachPeers(t *testing.T) {
	a, b := pair(t)
	leads := func(want NodeID, term uint64) {
		t.Helper()
		for _, n := range []*node{a, b} {
			eventually(t, fmt.Sprint(want, " leads"), func() bool { leader, a := n.Leader("g"); return leader == want && a.Term == term })
		}
	}
	a.Announce("g", Announcement{Term: 1})
	leads(1, 1)
	b.Announce("g", Announcement{Term: 2})
	leads(2, 2)
	b.Announce("g", Announcement{})
	leads(1, 1)
	a.SetFlag(Full, true)
	eventually(t, "the flag is seen", func() bool { return b.Peer(1).Flags == Full })
	b.changes.Clear()
	a.Close()
	eventually(t, "the announcement's end is told", func() bool { _, told := b.changes.Load("g"); return told })
	if leader, _ := b.Leader("g"); leader != NoNode || b.Peer(1).Flags != 0 {
		t.Fatalf("node %d leads, and the peer is %+v", leader, b.Peer(1))
	}
}

func TestPeerThatMissedASweepIsToldEverything(t *testing.T) {
	a, b, p := open(t, 1, "c"), open(t, 2, "c"), &peer{}
	var seen uint64
	poll := func() status {
		news, _ := a.own.since(seen)
		b.update(p, nil, PeerState{}, news)
		seen = news.Version
		return news
	}
	a.Announce("kept", Announcement{Term: 1})
	a.Announce("retracted", Announcement{Term: 1})
	poll()
	a.Announce("retracted", Announcement{})
	for i := range sweepAfter {
		a.Announce(fmt.Sprint(i), Announcement{Term: 1})
		a.Announce(fmt.Sprint(i), Announcement{})
	}
	b.changes.Clear()
	poll()
	if _, told := b.changes.Load("retracted"); !told || len(p.announced) != 1 || len(a.own.announced) != 1 {
		t.Fatalf("the peer has %v, and %d are remembered", p.announced, len(a.own.announced))
	}
	a.Announce("new", Announcement{Term: 1})
	if news := poll(); news.Complete || len(news.Announcements) != 1 || len(p.announced) != 2 {
		t.Fatalf("got %+v", news)
	}
}
