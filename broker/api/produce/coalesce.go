package produce

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/server"
	"millrace/internal/budget"
	"millrace/replication"
)

const (
	// MaxCoalesced is how many requests may share their writes.
	MaxCoalesced      = 16
	maxCoalescedBytes = 4 << 20
	// backOffRequests are appended one by one after a group in which no two batches were for the same partition.
	backOffRequests = 64
	// largeBatchBytes gain less from sharing a write than the copy costs.
	largeBatchBytes = 64 << 10
)

// coalescer holds a connection's checked requests back while the next one has already arrived whole, so that a
// partition's batches share one write. It never waits for the client.
type coalescer struct {
	handler *Handler
	conn    *server.Conn
	group   *requestGroup // nil unless requests are being held back
	backOff int           // requests still to be appended one by one
}

// requestGroup is the requests that are held back, and their batches.
type requestGroup struct {
	requests []heldRequest
	bytes    int
	lease    budget.Lease // for frames too small for a lease of their own, and the copy of a shared write
	batches  []heldBatch
	appended int  // of those
	shared   bool // two were for the same partition

	sorted []*heldBatch // scratch space of appendNew
	run    []*replication.Proposal
}

type heldRequest struct {
	request
	server.Detached
}

type heldBatch struct {
	pendingBatch
	request, position int // indexes in the group
}

var requestGroups = sync.Pool{New: func() any { return new(requestGroup) }}

// begin sets group if a request is to be held back, and reports whether another will follow it.
func (co *coalescer) begin(asked *kmsg.ProduceRequest) (more bool, err error) {
	c := co.conn
	if asked.TransactionID != nil || asked.Acks == 0 { // a transaction may wait for its coordinator; acks=0 may close the connection
		return false, c.FinishDeferred()
	}
	if co.group == nil && co.backOff > 0 {
		co.backOff--
		return false, nil
	}
	batches, requests, bytes := 0, 1, c.Frame.Size
	for _, t := range asked.Topics {
		batches += len(t.Partitions)
	}
	if g := co.group; g != nil {
		requests, bytes = requests+len(g.requests), bytes+g.bytes
	}
	more = c.Frame.Size < batches*largeBatchBytes && requests < MaxCoalesced && c.NextProduceHasArrived(maxCoalescedBytes-bytes)
	if !more || co.group != nil {
		return more, nil
	}
	var lease budget.Lease
	if c.LooksIntoSocket() { // otherwise all of it fits the connection's buffer
		lease, more = co.handler.Frames.Try(2*MaxCoalesced*budget.UncountedBytes + replication.MaxJoinedBytes)
		if !more {
			return false, nil
		}
	}
	co.group = requestGroups.Get().(*requestGroup)
	co.group.lease = lease
	c.Defer(co)
	return true, nil
}

// Finish appends and answers all that is held back.
func (co *coalescer) Finish() (err error) {
	c, g := co.conn, co.group
	co.group = nil
	g.appendNew()
	if !g.shared && len(g.requests) > 2 {
		co.backOff = backOffRequests
	}
	c.Permit.End()
	for i := range g.batches {
		b := &g.batches[i]
		co.handler.recordResult(c, &g.requests[b.request].request, &b.pendingBatch)
	}
	clear(g.batches) // a reply may wait for long, and must keep no frame alive
	g.lease.Release()
	for i := range g.requests {
		g.requests[i].ReleaseFrame()
		g.requests[i].ProduceRequest = nil
	}
	for i := range g.requests {
		r := &g.requests[i]
		err = cmp.Or(r.ReplyInOrder(len(r.uncommitted) > 0, co.handler.replyWhenCommitted(c, &r.request)), err)
	}
	clear(g.requests)
	*g = requestGroup{requests: g.requests[:0], batches: g.batches[:0], sorted: g.sorted, run: g.run}
	requestGroups.Put(g)
	return err
}

// addBatch holds back a batch of the request that addRequest will be given next.
func (g *requestGroup) addBatch(b pendingBatch) {
	g.batches = append(g.batches, heldBatch{b, len(g.requests), len(g.batches)})
}

// addRequest takes over the connection's current request.
func (g *requestGroup) addRequest(c *server.Conn, r request) {
	g.bytes += c.Frame.Size
	g.requests = append(g.requests, heldRequest{r, c.Detach()})
}

// appendNew appends the batches that have been added since it was last called, with one write for each partition.
func (g *requestGroup) appendNew() {
	for ; g.appended < len(g.batches); g.appended++ {
		g.sorted = append(g.sorted, &g.batches[g.appended])
	}
	slices.SortFunc(g.sorted, func(a, b *heldBatch) int {
		if a.topic != b.topic && a.topic.Name != b.topic.Name {
			return strings.Compare(a.topic.Name, b.topic.Name)
		}
		return cmp.Or(cmp.Compare(a.reply.Partition, b.reply.Partition), cmp.Compare(a.position, b.position))
	})
	for i, b := range g.sorted {
		g.run = append(g.run, &b.Proposal)
		if i+1 == len(g.sorted) || g.sorted[i+1].replica != b.replica {
			b.replica.AppendAll(g.run)
			g.shared = g.shared || len(g.run) > 1
			clear(g.run)
			g.run = g.run[:0]
		}
	}
	clear(g.sorted)
	g.sorted = g.sorted[:0]
}
