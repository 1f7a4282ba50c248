package iobench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"millrace/internal/vfs"
)

const (
	// Chunk is the bytes of one send, and the least Options.Size. Kafka clients fetch this much
	// from a partition by default.
	Chunk = 1 << 20
	// sendPasses over the file make a case long enough to measure at memory speed.
	sendPasses = 16
)

// A source is a file in the page cache, with what each way of sending it needs.
type source struct {
	file           *os.File
	mapped, buffer []byte
}

type sender func(s source, conn net.Conn, position int64) error

func sendBenchmarks() []benchmark {
	return []benchmark{
		{"socket, read+write", sender(byCopy).run},
		{"socket, mmap+write", sender(byMap).run},
		{"socket, sendfile", sender(bySendfile).run},
	}
}

func byCopy(s source, conn net.Conn, position int64) error {
	if _, err := s.file.ReadAt(s.buffer, position); err != nil {
		return err
	}
	_, err := conn.Write(s.buffer)
	return err
}

func byMap(s source, conn net.Conn, position int64) error {
	_, err := conn.Write(s.mapped[position : position+Chunk])
	return err
}

func bySendfile(s source, conn net.Conn, position int64) error {
	return vfs.Send(conn, nil, vfs.Range{File: s.file, Position: position, Length: Chunk})
}

func (send sender) run(ctx context.Context, o Options) (result Result, err error) {
	chunks := int(o.Size / Chunk)
	s := source{buffer: noise(Chunk)}
	if s.file, err = o.create(); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, s.file.Close()) }()
	if err := s.fill(ctx, chunks); err != nil {
		return result, err
	}
	if s.mapped, err = vfs.Map(s.file, chunks*Chunk); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, vfs.Unmap(s.mapped)) }()

	err = overLoopback(ctx, func(conn net.Conn) (int64, error) {
		call := func(i int) error { return send(s, conn, int64(i%chunks)*Chunk) }
		warmUp, err := measure(ctx, o.Time, chunks, Chunk, call) // grows the socket's buffers
		if err == nil {
			result, err = measure(ctx, o.Time, chunks*sendPasses, Chunk, call)
		}
		return warmUp.Bytes + result.Bytes, err
	})
	return result, err
}

// fill syncs the file too, or its write-back would compete with the sends.
func (s source) fill(ctx context.Context, chunks int) error {
	for range chunks {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := s.file.Write(s.buffer); err != nil {
			return err
		}
	}
	return vfs.Datasync(s.file)
}

// overLoopback gives send a TCP connection whose other end discards, and checks that all arrived.
func overLoopback(ctx context.Context, send func(net.Conn) (sent int64, err error)) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return err
	}
	hangUp := func() { _ = near.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	far, err := listener.Accept()
	if err != nil {
		return err
	}
	received := make(chan int64)
	go func() { received <- drain(far) }()
	sent, err := send(near)
	hangUp()
	if n := <-received; err == nil && n != sent {
		return fmt.Errorf("%d bytes were sent, and %d arrived", sent, n)
	}
	return err
}

// drain is not io.Copy to io.Discard, whose 8 KiB reads would make the receiver the limit.
func drain(conn io.ReadCloser) (total int64) {
	defer func() { _ = conn.Close() }()
	buffer := make([]byte, Chunk)
	for {
		n, err := conn.Read(buffer)
		total += int64(n)
		if err != nil {
			return total
		}
	}
}
