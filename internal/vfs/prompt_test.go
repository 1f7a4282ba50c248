package vfs

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestPromptConnectionsCarryMoreThanTheirBuffers(t *testing.T) {
	ours, theirs := connected(t)
	sent := noise(3 << 20)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		if n, err := Prompt(ours).Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d of %d bytes: %v", n, len(sent), err)
		}
		_ = ours.Close()
	})
	if got, err := io.ReadAll(Prompt(theirs)); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("read %d of %d bytes: %v", len(got), len(sent), err)
	}
}

func TestPromptConnectionsFailAsOthersDo(t *testing.T) {
	ours, theirs := connected(t)
	conn, p := Prompt(ours), make([]byte, 1)
	expect := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	_ = conn.SetReadDeadline(time.Now().Add(time.Millisecond))
	_, err := conn.Read(p)
	expect(err, os.ErrDeadlineExceeded)

	_, _, _ = conn.SetReadDeadline(time.Time{}), theirs.SetLinger(0), theirs.Close()
	_, err = conn.Read(p)
	expect(err, syscall.ECONNRESET)
	_, err = conn.Write(p)
	expect(err, syscall.EPIPE)

	_ = conn.Close()
	_, err = conn.Read(p)
	expect(err, net.ErrClosed)
}
