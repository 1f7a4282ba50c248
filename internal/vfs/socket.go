package vfs

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"millrace/internal/pool"
)

// Range is a run of bytes in a file.
type Range struct {
	File     *os.File
	Position int64
	Length   int64
}

// ErrSource marks a failure of Send that lies with the file and not with the connection.
var ErrSource = errors.New("cannot read the file being sent")

func (r Range) sourceError(err error) error {
	return fmt.Errorf("%w: %s at byte %d: %w", ErrSource, r.File.Name(), r.Position, err)
}

// Read fills p from the start of the range.
func (r Range) Read(p []byte) error {
	_, err := r.File.ReadAt(p, r.Position)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF // callers take io.EOF for a peer that has hung up
	}
	if err != nil {
		return r.sourceError(err)
	}
	return nil
}

// sendByCopy is Send for connections and systems without sendfile.
func sendByCopy(conn io.Writer, head []byte, r Range) error {
	if _, err := conn.Write(head); err != nil {
		return err
	}
	buf := pool.Get(256 << 10)
	defer buf.Release()
	for r.Length > 0 {
		chunk := buf.Bytes[:min(r.Length, int64(len(buf.Bytes)))]
		if err := r.Read(chunk); err != nil {
			return err
		}
		if _, err := conn.Write(chunk); err != nil {
			return err
		}
		r.Position += int64(len(chunk))
		r.Length -= int64(len(chunk))
	}
	return nil
}

// PeerClosed reports whether the other end has closed conn. It neither blocks nor consumes input.
func PeerClosed(conn net.Conn) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	var closed bool
	err = raw.Control(func(fd uintptr) { closed = peerClosed(int(fd)) })
	return closed || err != nil
}
