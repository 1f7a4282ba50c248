package limit

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
)

// Client loads the programs as the generator loads a broker.
type Client struct {
	written []int64 // by connection
}

// NewClient takes at most 256 connections.
func NewClient(connections int) *Client { return &Client{written: make([]int64, connections)} }

// Bytes is how much the receiver has acknowledged.
func (c *Client) Bytes() (sum int64) {
	for _, n := range c.written {
		sum += n
	}
	return sum
}

// Write keeps inFlight frames under way to the receiver, on each connection, for the duration
// or until each has had maxBytes acknowledged.
func (c *Client) Write(ctx context.Context, addr string, frameBytes, inFlight int, duration time.Duration, maxBytes int64) error {
	frame := make([]byte, headerBytes+frameBytes)
	_, _ = rand.Read(frame) // never fails
	binary.BigEndian.PutUint32(frame, uint32(frameBytes))
	binary.BigEndian.PutUint32(frame[4:], crc32.Checksum(frame[headerBytes:], castagnoli))
	until := time.Now().Add(duration)
	return c.each(ctx, addr, func(conn net.Conn, written *int64) error {
		var ack [1]byte
		for open := 0; ; open-- {
			for ; open < inFlight && (*written == 0 || *written < maxBytes && time.Now().Before(until)); open++ {
				if _, err := conn.Write(frame); err != nil {
					return err
				}
			}
			if open == 0 {
				return nil
			}
			if _, err := io.ReadFull(conn, ack[:]); err != nil {
				return err
			}
			*written += int64(frameBytes)
		}
	})
}

// Read asks the sender for all that was written, a chunk at a time. It fails if any is missing.
func (c *Client) Read(ctx context.Context, addr string, chunkBytes int) error {
	return c.each(ctx, addr, func(conn net.Conn, written *int64) error {
		chunk := make([]byte, chunkBytes)
		for left := *written; left > 0; left -= int64(chunkBytes) {
			size := min(left, int64(chunkBytes))
			if _, err := conn.Write(binary.BigEndian.AppendUint32(nil, uint32(size))); err != nil {
				return err
			}
			if _, err := io.ReadFull(conn, chunk[:size]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Client) each(ctx context.Context, addr string, run func(conn net.Conn, written *int64) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range c.written {
		group.Go(func() error {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			if _, err := conn.Write([]byte{byte(i)}); err != nil {
				return err
			}
			return run(conn, &c.written[i])
		})
	}
	return group.Wait()
}
