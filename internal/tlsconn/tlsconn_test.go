package tlsconn

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"millrace/internal/vfs"
	"millrace/test/rig"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pair(t testing.TB) (server, client *Conn) {
	security, err := rig.NewSecurity(t.TempDir(), rig.SecurityOptions{Protocol: "SSL", MutualTLS: true})
	must(t, err)
	config, err := security.TLS("end")
	must(t, err)
	config.ServerName, config.SessionTicketsDisabled, config.MinVersion = "localhost", true, tls.VersionTLS13
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	far, err := listener.Accept()
	must(t, errors.Join(err, near.SetDeadline(time.Now().Add(time.Minute))))
	server, client = Server(far.(*net.TCPConn), config), Client(near.(*net.TCPConn), config)
	t.Cleanup(func() { server.Close(); client.Close() })
	shaken := make(chan error)
	go func() { shaken <- server.Handshake() }()
	must(t, errors.Join(client.Handshake(), <-shaken))
	return server, client
}

func TestFilesOfEverySizeArriveWhole(t *testing.T) {
	content := make([]byte, 3*batchBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	server, client := pair(t)
	sizes := []int{0, 1, recordBytes, recordBytes + 1, batchBytes - 1, batchBytes, 2*batchBytes + 1}
	for _, head := range sizes {
		for _, length := range sizes {
			sent := make(chan error)
			go func() {
				sent <- vfs.Send(server, content[:head], vfs.Range{File: file, Position: 7, Length: int64(length)})
			}()
			got := make([]byte, head+length)
			_, err := io.ReadFull(client, got)
			must(t, errors.Join(err, <-sent))
			if !bytes.Equal(got[:head], content[:head]) || !bytes.Equal(got[head:], content[7:7+length]) {
				t.Fatalf("a head of %d bytes and a range of %d were changed", head, length)
			}
		}
	}
	if server.wire.mu.held != nil {
		t.Error("an idle connection holds a buffer")
	}
}

func TestAHangUpIsSeenWithoutReading(t *testing.T) {
	server, client := pair(t)
	if vfs.PeerClosed(server) {
		t.Fatal("an open connection seems closed")
	}
	must(t, client.wire.Close())
	for deadline := time.Now().Add(time.Minute); !vfs.PeerClosed(server); runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatal("a closed connection seems open")
		}
	}
}

func TestCloseEndsAWriteThatNobodyReads(t *testing.T) {
	server, client := pair(t)
	ended := make(chan error)
	go func() {
		var err error
		for data := make([]byte, 1<<20); err == nil; {
			_, err = server.Write(data)
		}
		ended <- err
	}()
	_, err := client.Read(make([]byte, 1))
	must(t, err)
	server.Close()
	if err := <-ended; !errors.Is(err, net.ErrClosed) {
		t.Errorf("the write gives %v", err)
	}
}

// BenchmarkStream sets batched writes beside those of crypto/tls.
func BenchmarkStream(b *testing.B) {
	for _, batched := range []bool{true, false} {
		b.Run(map[bool]string{true: "batched", false: "by record"}[batched], func(b *testing.B) {
			server, client := pair(b)
			out, data := io.Writer(server.Conn), make([]byte, 1<<20)
			if batched {
				out = server
			}
			done := make(chan struct{})
			go func() {
				defer close(done)
				_, _ = io.Copy(io.Discard, client)
			}()
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				_, err := out.Write(data)
				must(b, err)
			}
			server.Close()
			<-done
		})
	}
}
