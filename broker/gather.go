package broker

import (
	"cmp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/meter"
	"millrace/internal/budget"
	"millrace/internal/vfs"
	"millrace/protocol"
	"millrace/replication"
)

const (
	// turnBytes is the size from which a Produce is read only in its connection's turn. A thousand
	// producers would otherwise each read a frame and then queue for a partition with it.
	turnBytes    = 4 << 10
	turnsPerCore = 2
	turnPatience = 50 * time.Millisecond // on a busy machine, a healthy turn may wait half as long for a processor

	maxGathered      = 16
	maxGatheredBytes = 4 << 20
	// restRequests are stored one by one after a gathering in which no two batches were for one partition.
	restRequests = 64
	// ampleBatchBytes gain less from sharing a write than the copy costs.
	ampleBatchBytes = 64 << 10
)

func newProduceTurns() *budget.Turns {
	return budget.NewTurns(turnsPerCore*runtime.GOMAXPROCS(0), turnPatience)
}

// gathering holds checked Produce requests back while the next one has already arrived whole, so that a
// partition's batches share a write. It never waits for the client.
type gathering struct {
	requests []gatheredRequest
	bytes    int
	lease    budget.Lease // for what is too small for one of its own, and the copy of a shared write
	offers   []gatheredOffer
	appended int  // of those
	shared   bool // two were for one partition
	order    []*gatheredOffer
	run      []*replication.Proposal
}

type gatheredRequest struct {
	production
	frame      protocol.Request
	frameLease budget.Lease
	workLease  budget.Lease
	timing     meter.Timing
}

type gatheredOffer struct {
	offered
	request, place int // in the gathering
}

var gatherings = sync.Pool{New: func() any { return new(gathering) }}

// awaitTurn comes before a request's body is read.
func (c *conn) awaitTurn(h protocol.Header) error {
	plain := c.tcp != nil && c.door.Certificates == nil // only then does the socket show what has arrived
	if h.Key != kmsg.Produce || h.Size < turnBytes || !plain || c.gathered != nil {
		return nil
	}
	err := c.flushOwn()
	if err == nil {
		c.turn = c.memory.turns.Take()
	}
	return err
}

// socketHas reports whether so many bytes can be read without waiting.
func (c *conn) socketHas(bytes int) bool {
	if bytes > c.unread {
		c.unread = vfs.Unread(c.tcp)
	}
	return bytes <= c.unread
}

func (c *conn) hasArrived(bytes int) bool {
	bytes -= c.reader.Buffered()
	return bytes <= 0 || c.turn.Held() && c.socketHas(bytes)
}

// nextCanJoin reports whether the next request is a Produce that can be read at once, and has room beside the present one.
func (c *conn) nextCanJoin() bool {
	requests, bytes := 1, c.request.Size
	if g := c.gathered; g != nil {
		requests, bytes = requests+len(g.requests), bytes+g.bytes
	}
	if requests == maxGathered || !c.hasArrived(protocol.HeaderBytes) {
		return false
	}
	h, err := c.reader.PeekHeader()
	return err == nil && h.Key == kmsg.Produce && bytes+h.Size <= maxGatheredBytes && c.hasArrived(protocol.HeaderBytes+h.BodySize())
}

// beginGathering decides whether a request joins c.gathered, and whether another will follow it there.
func (c *conn) beginGathering(request *kmsg.ProduceRequest) (more bool, err error) {
	if request.TransactionID != nil || request.Acks == 0 { // one may ask a coordinator, and the other end the connection
		return false, c.storeGathered()
	}
	if c.served < c.gatherFrom {
		return false, nil
	}
	batches := 0
	for _, t := range request.Topics {
		batches += len(t.Partitions)
	}
	if more = c.request.Size < batches*ampleBatchBytes && c.nextCanJoin(); !more || c.gathered != nil {
		return more, nil
	}
	var lease budget.Lease
	if c.turn.Held() { // otherwise all of it fits the connection's buffer
		if lease, more = c.memory.frames.Try(2*maxGathered*budget.Free + replication.MaxJoinedBytes); !more {
			return false, nil
		}
	}
	c.gathered = gatherings.Get().(*gathering)
	c.gathered.lease = lease
	return true, nil
}

func (g *gathering) offer(o offered) {
	g.offers = append(g.offers, gatheredOffer{o, len(g.requests), len(g.offers)})
}

// gather takes over the present request and all that it holds.
func (c *conn) gather(p production) {
	g := c.gathered
	g.requests = append(g.requests, gatheredRequest{p, c.request, c.leases.frame.Remove(), c.leases.work.Remove(), c.timing})
	g.bytes += c.request.Size
	c.served++
	c.request, c.timing = protocol.Request{}, meter.Timing{}
}

// storeGathered stores and answers what has been gathered. The connection must call it before it waits for anything.
func (c *conn) storeGathered() (err error) {
	g := c.gathered
	if c.gathered = nil; g == nil {
		return nil
	}
	if g.appendOffers(); !g.shared && len(g.requests) > 2 {
		c.gatherFrom = c.served + restRequests
	}
	c.turn.End()
	for i := range g.offers {
		o := &g.offers[i]
		c.settle(&g.requests[o.request].production, &o.offered)
	}
	clear(g.offers) // a reply may wait for long, and must keep no frame alive
	g.lease.Release()
	for i := range g.requests {
		r := &g.requests[i]
		r.frame.Release()
		r.frameLease.Release()
		r.frame, r.request = protocol.Request{}, nil
		c.queuedBytes.Add(r.workLease.Bytes()) // so that a client which reads no reply is seen to hold them all
	}
	for i := range g.requests {
		r := &g.requests[i]
		c.queuedBytes.Add(-r.workLease.Bytes())
		err = cmp.Or(c.deliver(len(r.pending) > 0, queuedReply{c.replyTo(&r.production), r.timing, r.workLease}), err)
	}
	g.recycle()
	return err
}

// appendOffers appends those that have come since it was last called.
func (g *gathering) appendOffers() {
	for ; g.appended < len(g.offers); g.appended++ {
		g.order = append(g.order, &g.offers[g.appended])
	}
	slices.SortFunc(g.order, func(a, b *gatheredOffer) int {
		if a.topic != b.topic && a.topic.Name != b.topic.Name {
			return strings.Compare(a.topic.Name, b.topic.Name)
		}
		return cmp.Or(cmp.Compare(a.reply.Partition, b.reply.Partition), cmp.Compare(a.place, b.place))
	})
	for i, o := range g.order {
		if g.run = append(g.run, &o.Proposal); i+1 == len(g.order) || g.order[i+1].replica != o.replica {
			o.replica.AppendAll(g.run)
			g.shared = g.shared || len(g.run) > 1
			clear(g.run)
			g.run = g.run[:0]
		}
	}
	clear(g.order)
	g.order = g.order[:0]
}

func (g *gathering) recycle() {
	clear(g.requests)
	*g = gathering{requests: g.requests[:0], offers: g.offers[:0], order: g.order, run: g.run}
	gatherings.Put(g)
}
