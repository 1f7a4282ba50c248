//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/test/torture/history"
)

// transactionTimeout outlasts a blackout, so that a transaction that was open can still be committed.
const transactionTimeout = 15 * time.Second

// transact commits most transactions and aborts some. It abandons its last, which the next
// writer of the topic must fence.
func (w *writer) transact(ctx context.Context) {
	client := w.connect(kgo.TransactionalID(w.topic.Name), kgo.TransactionTimeout(transactionTimeout), kgo.Dialer(w.delayer.dial))
	defer w.finish(client)
	defer w.delayer.deliver()
	const lifetime = 30
	for number := 1; ctx.Err() == nil && client.BeginTransaction() == nil; number++ {
		txn := fmt.Sprint(w.name, "#", number)
		end := history.Event{Op: history.End, Client: w.name, Partition: history.Partition{Topic: w.topic.Name}, Txn: txn}
		whole := w.fill(client, txn) && number < lifetime
		limited, cancel := context.WithTimeout(context.Background(), transactionTimeout)
		commit := whole && number%4 != 0
		end.Began, end.Outcome = time.Now(), history.Failed
		var err error
		if whole {
			err = client.EndTransaction(limited, kgo.TransactionEndTry(commit))
		}
		cancel()
		switch {
		case commit && err == nil:
			end.Outcome = history.OK
		case commit:
			end.Outcome, end.Note = history.Unknown, err.Error()
		}
		w.clients.history.add(end)
		if !whole || err != nil {
			return
		}
	}
}

// fillSteps is how often a transaction writes to each partition.
const fillSteps = 2

// fill writes a transaction's records. After each step a late EndTxn may arrive, or the gate be closed.
func (w *writer) fill(client *kgo.Client, txn string) bool {
	for i := range fillSteps {
		for range w.topic.Partitions {
			w.send(client, txn)
		}
		ctx, cancel := context.WithTimeout(context.Background(), transactionTimeout)
		err := client.Flush(ctx)
		cancel()
		if err != nil {
			return false
		}
		w.pending.Wait()
		w.delayer.deliver()
		time.Sleep(2 * writePause)
		w.clients.gate.pass(i)
	}
	return !w.broken.Load()
}

// gate keeps transactions open through a blackout, so that their producers go on as if nothing had happened.
type gate struct {
	steps [fillSteps]sync.RWMutex
}

// close stops every transaction after the given step, until open is called.
func (g *gate) close(step int) (open func()) {
	g.steps[step].Lock()
	return g.steps[step].Unlock
}

func (g *gate) pass(step int) {
	g.steps[step].RLock()
	defer g.steps[step].RUnlock()
}

// delayer keeps an EndTxn request in the network. The client takes its connection for broken and
// sends the request again, and the first copy arrives during the next transaction.
type delayer struct {
	armed atomic.Bool
	held  atomic.Pointer[func()]
}

func (d *delayer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &delayingConn{Conn: conn, delayer: d}, nil
}

func (d *delayer) deliver() {
	if send := d.held.Swap(nil); send != nil {
		(*send)()
	}
}

type delayingConn struct {
	net.Conn
	delayer *delayer
	holds   atomic.Bool
}

// Write is given one whole request at a time.
func (c *delayingConn) Write(frame []byte) (int, error) {
	if kmsg.Key(binary.BigEndian.Uint16(frame[4:])) != kmsg.EndTxn || !c.delayer.armed.Swap(false) {
		return c.Conn.Write(frame)
	}
	late := slices.Clone(frame)
	c.holds.Store(true)
	c.delayer.deliver()
	c.delayer.held.Store(new(func() {
		// The node may be gone, and its answer is of no interest.
		_ = c.SetDeadline(time.Now().Add(shortestTimeout))
		_, _ = c.Conn.Write(late)
		_, _ = c.Read(late)
		_ = c.Conn.Close()
	}))
	return 0, &net.OpError{Op: "write", Err: net.ErrClosed}
}

func (c *delayingConn) Close() error {
	if c.holds.Load() {
		return nil
	}
	return c.Conn.Close()
}
