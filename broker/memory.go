package broker

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/budget"
	"millrace/internal/pool"
	"millrace/internal/vfs"
	"millrace/protocol"
	"millrace/protocol/batch"
)

const (
	// entryBytes is what an entry of a request, such as a partition, takes while it is served.
	entryBytes = 512
	// hugeBytes is so much that a small heap has no room for it beside the garbage of the last such request.
	hugeBytes = 32 << 20
	// replyGrace is ample for the write of a reply that the kernel has room for.
	replyGrace = 100 * time.Millisecond
	// crowdedPoll is the longest wait of a fetch that finds no room among the long polls.
	crowdedPoll = 100 * time.Millisecond
)

var errNoMemory = errors.New("queued.max.request.bytes is used up")

// requestMemory is queued.max.request.bytes, by the stage of a request. A request goes through the
// stages in this order.
type requestMemory struct {
	size    int64
	frames  *budget.Pool
	work    *budget.Pool // decoded requests, and their replies until they are encoded
	polls   *budget.Pool
	records *budget.Pool // copies on their way to consumers, and the partitions of Metadata replies
	replies *budget.Backlog
	turns   *budget.Turns // at reading and storing a large Produce
}

func newRequestMemory(size int64) requestMemory {
	if size < 0 {
		size = vfs.Memory() / 4
	}
	part := size / 16
	batch.LimitInflation(4 * part)
	return requestMemory{
		size: size, frames: budget.NewPool(5 * part), work: budget.NewPool(2 * part), polls: budget.NewPool(2 * part),
		records: budget.NewPool(2 * part), replies: budget.NewBacklog(part, replyGrace), turns: newProduceTurns(),
	}
}

// leases are what the request being handled holds.
type leases struct{ frame, work, records budget.Slot }

func (l *leases) release() {
	l.records.Remove().Release()
	l.work.Remove().Release()
	l.frame.Remove().Release()
}

// reserve is for the reading goroutine.
func (c *conn) reserve(from *budget.Pool, bytes int64, into *budget.Slot) error {
	lease, ok := from.Try(bytes)
	if !ok {
		c.turn.End()
		err := errors.Join(c.storeGathered(), c.flushOwn())
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(c.ctx, c.config.Limits.MaxStall)
		defer cancel()
		if lease, err = from.Take(ctx, bytes, c.served); c.ctx.Err() != nil && err != nil {
			return err
		} else if err != nil {
			c.refused.memory.Add(1)
			return fmt.Errorf("%w: a request found no room for %d bytes within connections.max.stall.ms", errNoMemory, bytes)
		}
	}
	if into.Put(lease); bytes >= hugeBytes && bytes > lease.Bytes() {
		runtime.GC()
	}
	return nil
}

// readBody reserves nothing for a client that has sent little more than a length.
func (c *conn) readBody(h protocol.Header) (protocol.Request, error) {
	if c.reader.HasBody(h) {
		return c.reader.ReadBody(h)
	}
	c.reading.begin()
	err := c.reader.AwaitBody(h)
	if c.reading.end(); err == nil {
		err = c.awaitTurn(h)
	}
	if err == nil {
		err = c.reserve(c.memory.frames, int64(pool.Capacity(h.BodySize())), &c.leases.frame)
	}
	if err != nil {
		return protocol.Request{}, err
	}
	c.reading.begin()
	defer c.reading.end()
	return c.reader.ReadBody(h)
}

// reservePoll returns how long a fetch may wait for records. One that waits for long must not keep
// others from being read or decoded.
func (c *conn) reservePoll(partitions int, asked time.Duration) time.Duration {
	lease, ok := c.memory.polls.Try(int64(partitions)*entryBytes + 8*int64(c.request.Size))
	if !ok {
		return min(asked, crowdedPoll)
	}
	c.leases.release()
	c.leases.work.Put(lease)
	return asked
}

// tlsBufferBytes is the size of the buffer that records are read into, and of the one that they are sealed into.
const tlsBufferBytes = 256 << 10

// writeFetched copies nothing when memory is short, unless TLS leaves no choice.
func (c *conn) writeFetched(response *kmsg.FetchResponse, records []vfs.Range) error {
	copied, rest := protocol.FetchCopies(records)
	room := protocol.MaxCopiedBytes
	if _, plain := c.socket.(syscall.Conn); !plain {
		bytes := copied + min(copied, tlsBufferBytes)
		if rest > 0 {
			bytes = copied + 2*tlsBufferBytes
		}
		if err := c.reserve(c.memory.records, bytes, &c.leases.records); err != nil {
			return err
		}
	} else if lease, ok := c.memory.records.Try(copied); ok {
		c.leases.records.Put(lease)
	} else {
		room = 0
	}
	if bytes := int64(len(records)) * entryBytes; bytes > c.leases.work.Peek().Bytes() { // as with a session
		defer c.backlog(bytes)()
	}
	c.probe.Fetched(protocol.FetchPaths(c.socket, records, room))
	c.writing.begin()
	defer c.writing.end()
	return protocol.WriteFetchResponse(c.socket, c.request.CorrelationID, response, records, room)
}

// backlog counts a reply until the returned function is called.
func (c *conn) backlog(bytes int64) (written func()) {
	if bytes <= budget.Free {
		return func() {}
	}
	return c.memory.replies.Add(bytes, time.Now(), func() {
		c.cutOff(&c.refused.memory, "it has yet to read a large reply, and queued.max.request.bytes is used up")
	})
}
