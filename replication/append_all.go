package replication

import (
	"slices"
	"time"

	"millrace/internal/pool"
	"millrace/protocol/batch"
)

const (
	// MaxJoinedBytes bounds the copy in which batches share a write. Larger writes are no cheaper.
	MaxJoinedBytes = 1 << 20
	// maxJoined bounds the time under the replica's lock, since each batch is checked against those before it.
	maxJoined = 32
)

// Proposal is a checked batch, and after AppendAll what has become of it.
type Proposal struct {
	Data    batch.Batch
	Header  batch.Header
	Receipt Receipt
	Err     error
}

// AppendAll is Append for each batch in turn, but neighbours share a write where they can. The kernel
// then caches them in larger pieces, which are cheaper both to fill and to send.
func (r *Replica) AppendAll(all []*Proposal) {
	for len(all) > 0 {
		done := r.appendJoined(all)
		if done == 0 {
			all[0].Receipt, all[0].Err = r.Append(all[0].Data, all[0].Header)
			done = 1
		}
		all = all[done:]
	}
}

// appendJoined stores some of the first proposals with one write, and returns how many have an outcome.
// It leaves every refusal and repeat to Append.
func (r *Replica) appendJoined(all []*Proposal) (done int) {
	count, size := 0, int64(0)
	for ; count < min(len(all), maxJoined) && size+all[count].Header.Size <= MaxJoinedBytes; count++ {
		size += all[count].Header.Size
	}
	if count < 2 || r.awaitDisk(size, r.base.Internal) != nil {
		return 0
	}
	r.base.BeginProposal()
	defer r.base.EndProposal()
	r.base.Mu.Lock()
	l, before := r.role.leader, r.store.ViewLocked().LastIndex()
	headers := r.admitRunLocked(all[:count], make([]batch.Header, 0, 8))
	r.base.Mu.Unlock()
	if len(headers) == 0 {
		return 0
	}
	joined := pool.Get(int(size))
	defer joined.Release()
	data := joined.Bytes[:0]
	for i, h := range headers {
		all[i].Data.Stamp(h.BaseOffset, h.LeaderEpoch)
		data = append(data, all[i].Data...)
	}
	err := r.store.AppendBatches(data, time.Now().UnixMilli(), headers...)
	written := len(headers)
	if err != nil { // those before a roll may be in the log
		r.base.Mu.Lock()
		written = min(int(r.store.ViewLocked().LastIndex()-before), written-1)
		r.base.Mu.Unlock()
	}
	for i, h := range headers[:written] {
		all[i].Receipt, all[i].Err = l.Receipt(before+uint64(i)+1), nil
		all[i].Receipt.Header = h
	}
	if written > 0 {
		l.CountOwnCopy(before + uint64(written))
	}
	for _, p := range all[written:len(headers)] {
		p.Receipt, p.Err = Receipt{}, err
	}
	return len(headers)
}

// admitRunLocked gives offsets to the first batches, as far as each is new and in order after those before it.
func (r *Replica) admitRunLocked(run []*Proposal, admitted []batch.Header) []batch.Header {
	if r.writableLocked(r.base.Internal) != nil {
		return nil
	}
	r.store.Uncommitted = slices.Grow(r.store.Uncommitted, len(run))
	ahead, next := r.store.Uncommitted, r.store.EndLocked().Offset
	for _, p := range run {
		h := p.Header
		if _, repeat, err := r.store.Machine.Admit(h, ahead); err != nil || repeat {
			break
		}
		h.BaseOffset, h.LeaderEpoch = next, int32(r.role.leader.Term)
		ahead, admitted, next = append(ahead, h), append(admitted, h), h.NextOffset()
	}
	return admitted
}
