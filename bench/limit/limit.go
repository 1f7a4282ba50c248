// Package limit shows what the machine allows: the disk's own rate, and two bare programs with their client. One
// only reads a socket, checks a CRC and writes a file; the other only calls sendfile. Each connection
// begins with one byte that names its file.
package limit

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"path/filepath"
	"strconv"

	"golang.org/x/sync/errgroup"
)

// The names under which the benchmark runs itself as one of the programs.
const (
	Receiver = "bare-receive"
	Sender   = "bare-send"
)

// A Program serves one connection from one file.
type Program func(net.Conn, *Log) error

// Programs finds each by its name.
var Programs = map[string]Program{Receiver: receive, Sender: send}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// headerBytes holds a frame's length and its CRC.
const headerBytes = 8

// Serve prints a loopback address and serves it, from files in dir, until a connection fails.
func Serve(ctx context.Context, program Program, dir string, announce io.Writer) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	group.Go(func() error {
		_, err := fmt.Fprintln(announce, "ok", listener.Addr())
		for err == nil {
			var c net.Conn
			if c, err = listener.Accept(); err == nil {
				group.Go(func() error { return serve(ctx, program, c, dir) })
			}
		}
		return err
	})
	return group.Wait()
}

func serve(ctx context.Context, program Program, c net.Conn, dir string) error {
	defer func() { _ = c.Close() }()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	var name [1]byte
	if _, err := io.ReadFull(c, name[:]); err != nil {
		return err
	}
	l := &Log{path: filepath.Join(dir, strconv.Itoa(int(name[0])))}
	err := program(c, l)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, l.close())
}

// receive answers each frame with a byte. All of a connection's frames have one length.
func receive(c net.Conn, l *Log) error {
	frame := make([]byte, headerBytes)
	if _, err := io.ReadFull(c, frame); err != nil {
		return err
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
	for missing := frame[headerBytes:]; ; missing = frame {
		if _, err := io.ReadFull(c, missing); err != nil {
			return err
		}
		if crc32.Checksum(frame[headerBytes:], castagnoli) != binary.BigEndian.Uint32(frame[4:]) {
			return errors.New("a frame's CRC is wrong")
		}
		if err := l.append(frame[headerBytes:]); err != nil {
			return err
		}
		if _, err := c.Write(frame[:1]); err != nil {
			return err
		}
	}
}

// send answers each length with that much more of the file. On Linux the copy is a sendfile.
func send(c net.Conn, l *Log) error {
	if err := l.open(); err != nil {
		return err
	}
	var length [4]byte
	for {
		if _, err := io.ReadFull(c, length[:]); err != nil {
			return err
		}
		if _, err := io.CopyN(c, l.file, int64(binary.BigEndian.Uint32(length[:]))); err != nil {
			return err
		}
	}
}
