package vfs

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func noise(size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

// connected returns the two ends of a loopback connection. Ours has a small send buffer, so that a
// large send is interrupted many times.
func connected(t *testing.T) (ours, theirs *net.TCPConn) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	theirs = must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	ours = must(listener.Accept()).(*net.TCPConn)
	t.Cleanup(func() { ours.Close(); theirs.Close() })
	check(ours.SetWriteBuffer(128 << 10))
	return ours, theirs
}

// transports are the kinds of connection that Send may be given.
var transports = map[string]func(*testing.T) (io.WriteCloser, io.Reader){
	"socket": func(t *testing.T) (io.WriteCloser, io.Reader) { return connected(t) },
	"wrapped socket": func(t *testing.T) (io.WriteCloser, io.Reader) {
		ours, theirs := connected(t)
		return struct{ net.Conn }{ours}, theirs
	},
	"pipe": func(t *testing.T) (io.WriteCloser, io.Reader) {
		r, w, err := os.Pipe()
		check(err)
		t.Cleanup(func() { r.Close() })
		return w, r
	},
}

// deliver sends and closes, and returns what arrived.
func deliver(w io.WriteCloser, from io.Reader, head []byte, r Range) (got []byte, err error) {
	var group sync.WaitGroup
	group.Go(func() { got = must(io.ReadAll(from)) })
	err = errors.Join(Send(w, head, r), w.Close())
	group.Wait()
	return got, err
}

func TestSendDeliversTheHeadAndTheRange(t *testing.T) {
	const size = 2 << 20
	content := noise(size)
	f := fileWith(t, content)
	for name, connect := range transports {
		for _, c := range []struct{ head, position, length int64 }{
			{0, 0, 0}, {10, 5, 0}, {0, size - 1, 1}, {10, 4095, 2}, {10, 1, size - 2}, {1 << 20, 7, 256 << 10},
		} {
			head := content[size-c.head:]
			w, from := connect(t)
			got, err := deliver(w, from, head, Range{File: f, Position: c.position, Length: c.length})
			if want := slices.Concat(head, content[c.position:][:c.length]); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s, %+v: %d bytes arrived, unlike the %d sent: %v", name, c, len(got), len(want), err)
			}
		}
	}
}

func TestSendersShareAFile(t *testing.T) {
	const length = 1 << 20
	content := noise(2 * length)
	f := fileWith(t, content)
	var group sync.WaitGroup
	for position := int64(0); position < length; position += 200_001 {
		ours, theirs := connected(t)
		group.Go(func() {
			got, err := deliver(ours, theirs, nil, Range{File: f, Position: position, Length: length})
			if err != nil || !bytes.Equal(got, content[position:][:length]) {
				t.Errorf("from %d: the wrong bytes arrived: %v", position, err)
			}
		})
	}
	group.Wait()
	if position := must(f.Seek(0, io.SeekCurrent)); position != 0 {
		t.Errorf("the file's own position moved to %d", position)
	}
}

func TestSendBlamesTheFile(t *testing.T) {
	short, closed := fileWith(t, noise(100)), fileWith(t, noise(1000))
	check(closed.Close())
	directory := must(os.Open(t.TempDir()))
	defer directory.Close()
	for name, connect := range transports {
		for fault, f := range map[string]*os.File{"short": short, "closed": closed, "a directory": directory} {
			w, from := connect(t)
			// A bare io.EOF would read as a peer that has hung up.
			_, err := deliver(w, from, []byte("head"), Range{File: f, Position: 50, Length: 100})
			if !errors.Is(err, ErrSource) || errors.Is(err, io.EOF) {
				t.Errorf("%s, the file is %s: got %v", name, fault, err)
			}
		}
	}
}

func TestSendDoesNotBlameTheFileForTheConnection(t *testing.T) {
	const size = 64 << 20 // far more than the buffers on the way hold
	f := fileWith(t, nil)
	check(f.Truncate(size))
	for name, c := range map[string]struct {
		interrupt func(ours, theirs *net.TCPConn) error
		want      []error
	}{
		"reset":    {func(_, theirs *net.TCPConn) error { return theirs.Close() }, []error{unix.ECONNRESET, unix.EPIPE}},
		"closed":   {func(ours, _ *net.TCPConn) error { return ours.Close() }, []error{net.ErrClosed}},
		"deadline": {func(ours, _ *net.TCPConn) error { return ours.SetDeadline(time.Unix(1, 0)) }, []error{os.ErrDeadlineExceeded}},
	} {
		ours, theirs := connected(t)
		result := make(chan error)
		go func() { result <- Send(ours, nil, Range{File: f, Length: size}) }()
		must(theirs.Read(make([]byte, 1)))
		check(c.interrupt(ours, theirs))
		err := <-result
		if errors.Is(err, ErrSource) || !slices.ContainsFunc(c.want, func(want error) bool { return errors.Is(err, want) }) {
			t.Errorf("%s: got %v, want one of %v", name, err, c.want)
		}
	}
}

// await blocks until the kernel reports one of the poll events on conn.
func await(conn *net.TCPConn, events int16) {
	check(must(conn.SyscallConn()).Control(func(fd uintptr) {
		check(retry(func() error {
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, -1)
			return err
		}))
	}))
}

func TestPeerClosedIsFalseWhileOpenAndConsumesNothing(t *testing.T) {
	ours, theirs := connected(t)
	if PeerClosed(ours) {
		t.Error("true for an idle peer")
	}
	must(theirs.Write([]byte("request")))
	await(ours, unix.POLLIN)
	if PeerClosed(ours) {
		t.Error("true with input waiting")
	}
	check(theirs.Close())
	if got := must(io.ReadAll(ours)); string(got) != "request" {
		t.Errorf("read %q afterwards", got)
	}
}

func TestPeerClosedSeesACloseAndAReset(t *testing.T) {
	for name, linger := range map[string]int{"close": -1, "reset": 0} {
		ours, theirs := connected(t)
		check(errors.Join(theirs.SetLinger(linger), theirs.Close()))
		await(ours, unix.POLLIN)
		if !PeerClosed(ours) {
			t.Errorf("false after a %s", name)
		}
	}
}

func TestPeerClosedWithNoSocketToAsk(t *testing.T) {
	ours, _ := connected(t)
	if PeerClosed(struct{ net.Conn }{ours}) {
		t.Error("true for a connection that hides its socket")
	}
	check(ours.Close())
	if !PeerClosed(ours) {
		t.Error("false for a connection closed at our end")
	}
}
