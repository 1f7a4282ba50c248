//go:build compat

package compat

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/interop"
	"millrace/test/rig"
)

// A kill at a random moment seldom falls between a write and its acknowledgement, which is the one
// place that invites a duplicate. So the producer's replies are dropped just before the kill: it
// has to send again what the broker has already stored.
func TestIdempotentProducerWritesThroughACrash(t *testing.T) {
	const recordsEachSide = 1000
	p := interop.Partition{Topic: "numbers"}
	b := interop.StartBroker(t, rig.Options{})
	interop.CreateTopic(t, b, p.Topic, 1)

	var network lossyNetwork
	options := []kgo.Opt{
		kgo.Dialer(network.dial), kgo.DefaultProduceTopic(p.Topic), kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(1024), // several batches in flight at any time
		// Otherwise a broker that forgot the producer would get a new producer id and pass.
		kgo.StopProducerOnDataLossDetected(),
	}
	if rig.Target() == rig.Kafka {
		// Kafka comes back knowing only each producer's last batch, and answers a retry of an earlier
		// one with OUT_OF_ORDER_SEQUENCE_NUMBER. Millrace is held to all five that may be in flight.
		options = append(options, kgo.MaxBufferedRecords(1))
	}
	c := startCounter(t, interop.Connect(t, b, options...))
	c.await(t, recordsEachSide)

	network.dropping.Store(true)
	interop.Await(t, func() error {
		if !network.dropped.Load() {
			return errors.New("no reply has been dropped")
		}
		return nil
	})
	b.Kill()
	network.dropping.Store(false)
	before := c.acknowledged.Load()
	if err := b.Run(); err != nil {
		t.Fatal(err)
	}
	c.await(t, before+recordsEachSide)
	sent := c.finish(t)

	stored, err := interop.FranzGo.Read(interop.Context(t), b.Addr, []interop.Partition{p})
	if err != nil {
		t.Fatal(err)
	}
	for i, r := range stored {
		if r.Offset != int64(i) || string(r.Value) != strconv.Itoa(i) {
			t.Fatalf("record %d is number %s at offset %d", i, r.Value, r.Offset)
		}
	}
	if len(stored) != sent {
		t.Fatalf("%d records are stored, of %d sent", len(stored), sent)
	}
	t.Logf("%d records stored once each, %d of them acknowledged before the kill", sent, before)
}

// counter produces 0, 1, 2 and so on without a pause, and expects each at the offset of that number.
type counter struct {
	client       *kgo.Client
	acknowledged atomic.Int64
	failure      atomic.Pointer[error] // the first one
	stopping     atomic.Bool
	running      sync.WaitGroup
	sent         int // belongs to the goroutine while it runs
}

func startCounter(t *testing.T, client *kgo.Client) *counter {
	c := &counter{client: client}
	c.running.Go(func() {
		for ; !c.stopping.Load() && t.Context().Err() == nil; c.sent++ {
			c.produce(t.Context(), int64(c.sent))
		}
	})
	t.Cleanup(c.running.Wait)
	return c
}

func (c *counter) produce(ctx context.Context, number int64) {
	c.client.Produce(ctx, kgo.StringRecord(strconv.FormatInt(number, 10)), func(r *kgo.Record, err error) {
		if err == nil && r.Offset != number {
			err = fmt.Errorf("number %d was acknowledged at offset %d", number, r.Offset)
		}
		if err != nil {
			c.failure.CompareAndSwap(nil, &err)
			return
		}
		c.acknowledged.Add(1)
	})
}

func (c *counter) await(t *testing.T, count int64) {
	t.Helper()
	interop.Await(t, func() error {
		c.check(t)
		if got := c.acknowledged.Load(); got < count {
			return fmt.Errorf("%d records acknowledged, of %d", got, count)
		}
		return nil
	})
}

// finish stops producing, waits for every acknowledgement and returns the number of records.
func (c *counter) finish(t *testing.T) int {
	t.Helper()
	c.stopping.Store(true)
	c.running.Wait()
	if err := c.client.Flush(interop.Context(t)); err != nil {
		t.Fatal(err)
	}
	c.check(t)
	return c.sent
}

func (c *counter) check(t *testing.T) {
	t.Helper()
	if failure := c.failure.Load(); failure != nil {
		t.Fatal(*failure)
	}
}

// lossyNetwork dials connections that can lose the replies to Produce requests.
type lossyNetwork struct {
	dropping atomic.Bool
	dropped  atomic.Bool
}

func (n *lossyNetwork) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &lossyConn{Conn: conn, network: n}, nil
}

// lossyConn relies on franz-go writing each request in one call, and keeping a connection for
// Produce alone.
type lossyConn struct {
	net.Conn
	network  *lossyNetwork
	produces atomic.Bool
}

func (c *lossyConn) Write(request []byte) (int, error) {
	const keyPosition = 4 // after the size
	if kmsg.Key(binary.BigEndian.Uint16(request[keyPosition:])) == kmsg.Produce {
		c.produces.Store(true)
	}
	return c.Conn.Write(request)
}

// Read, once it has dropped a byte, drops the rest of the stream too.
func (c *lossyConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if err != nil || !c.produces.Load() || !c.network.dropping.Load() {
		return n, err
	}
	c.network.dropped.Store(true)
	for err == nil {
		_, err = c.Conn.Read(buffer)
	}
	return 0, err
}
