package coordinator

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/protocol/batch"
)

// Pending is a request that will be answered or refused, exactly once.
type Pending struct {
	done     chan struct{}
	response kmsg.Response
	refusal  *kerr.Error
}

// Wait returns the reply, or else NOT_COORDINATOR, COORDINATOR_LOAD_IN_PROGRESS or, for a log that
// cannot be loaded, COORDINATOR_NOT_AVAILABLE.
func (p *Pending) Wait() (kmsg.Response, *kerr.Error) {
	<-p.done
	return p.response, p.refusal
}

func (p *Pending) refuse(why *kerr.Error) {
	p.response, p.refusal = nil, why
	close(p.done)
}

// Outbox takes a machine's records and replies. It may be used only in the call that is given it.
type Outbox struct {
	open      map[machine.Token]*Pending
	lastToken machine.Token
	writes    []*write // not yet committed, in the log's order
	taken     int      // how many of them have been handed to the log
}

// write is one batch, with the replies that wait for it.
type write struct {
	records batch.Builder
	data    batch.Batch // instead of records, for a batch that came encoded
	header  batch.Header
	replies []*Pending
	hooks   []func()
	end     batch.Offset // set once it is stored, as is due
	due     time.Time
}

// unit returns the batch to which to add records, at least one, that must be stored all or none.
func (o *Outbox) unit() *batch.Builder {
	if n := len(o.writes); n == o.taken || o.writes[n-1].data != nil || o.writes[n-1].records.Size() >= machine.FullBatchBytes {
		o.writes = append(o.writes, new(write))
	}
	return &o.writes[len(o.writes)-1].records
}

// Post adds a machine's records, as one unit, and then its replies.
func (o *Outbox) Post(records []machine.Record, replies []machine.Reply) {
	if len(records) > 0 {
		unit := o.unit()
		for _, r := range records {
			unit.Add(r.Key, r.Value)
		}
	}
	for _, reply := range replies {
		o.Reply(reply.Token, reply.Response)
	}
}

// Batch adds a batch of a transaction, or a marker. It is stored unchecked, so add it in [Runtime.DoExclusive].
func (o *Outbox) Batch(data batch.Batch, h batch.Header) {
	o.writes = append(o.writes, &write{data: data, header: h})
}

// After calls hook once all records so far are committed, or never if the machine is dropped first.
// It runs under the machine's lock, so it must not block or use the Runtime.
func (o *Outbox) After(hook func()) {
	if len(o.writes) == 0 {
		hook()
		return
	}
	last := o.writes[len(o.writes)-1]
	last.hooks = append(last.hooks, hook)
}

// Reply answers a request once all records so far are committed.
func (o *Outbox) Reply(token machine.Token, response kmsg.Response) {
	p := o.open[token]
	delete(o.open, token)
	p.response = response
	if len(o.writes) == 0 {
		close(p.done)
		return
	}
	last := o.writes[len(o.writes)-1]
	last.replies = append(last.replies, p)
}

func (o *Outbox) register(p *Pending) machine.Token {
	if o.open == nil {
		o.open = map[machine.Token]*Pending{}
	}
	o.lastToken++
	o.open[o.lastToken] = p
	return o.lastToken
}

func (o *Outbox) hasUntaken() bool { return o.taken < len(o.writes) }

// take closes the oldest batch that has yet to be handed to the log. It returns nil if there is none.
func (o *Outbox) take() *write {
	if !o.hasUntaken() {
		return nil
	}
	o.taken++
	return o.writes[o.taken-1]
}

// release sends the replies that waited for records below the high watermark.
func (o *Outbox) release(highWatermark batch.Offset) {
	n := 0
	for ; n < o.taken && o.writes[n].end <= highWatermark; n++ {
		for _, p := range o.writes[n].replies {
			close(p.done)
		}
		for _, hook := range o.writes[n].hooks {
			hook()
		}
	}
	o.writes, o.taken = slices.Delete(o.writes, 0, n), o.taken-n
}

func (o *Outbox) refuseAll() {
	for _, p := range o.open {
		p.refuse(kerr.NotCoordinator)
	}
	for _, w := range o.writes {
		for _, p := range w.replies {
			p.refuse(kerr.NotCoordinator)
		}
	}
}
