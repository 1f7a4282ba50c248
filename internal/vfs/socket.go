package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	Pacer    Pacer // nil unless the range is to be sent in steps
}

// ErrSource marks a failure of Send that lies with the file and not with the connection. An *fs.PathError names the file.
var ErrSource = errors.New("cannot read the file being sent")

func (r Range) sourceError(err error) error {
	return fmt.Errorf("%w at byte %d: %w", ErrSource, r.Position, &fs.PathError{Op: "read", Path: r.File.Name(), Err: err})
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

// copyBytes is fifteen TLS records, which fit one pooled buffer once they are sealed.
const copyBytes = 240 << 10

// sendByCopy is Send for connections and systems without sendfile. The head shares the first write.
func sendByCopy(conn io.Writer, head []byte, r Range) error {
	buf := pool.Get(copyBytes)
	defer buf.Release()
	if len(head) >= copyBytes || r.Length == 0 {
		if _, err := conn.Write(head); err != nil {
			return err
		}
		head = nil
	}
	for at := copy(buf.Bytes, head); r.Length > 0; at = 0 {
		n := min(r.Length, int64(copyBytes-at))
		chunk := buf.Bytes[:at+int(n)]
		if err := r.Read(chunk[at:]); err != nil {
			return err
		}
		if _, err := conn.Write(chunk); err != nil {
			return err
		}
		r.Position += n
		r.Length -= n
	}
	return nil
}

// PeerClosed reports whether the other end has closed conn. It neither blocks nor consumes input.
func PeerClosed(conn net.Conn) bool {
	if encrypted, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = encrypted.NetConn()
	}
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
