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
		settled := r.appendJoined(all)
		if settled == 0 {
			all[0].Receipt, all[0].Err = r.Append(all[0].Data, all[0].Header)
			settled = 1
		}
		all = all[settled:]
	}
}

// appendJoined settles some of the first proposals with one write. It leaves every refusal and repeat to Append.
func (r *Replica) appendJoined(all []*Proposal) (settled int) {
	count, size := 0, int64(0)
	for ; count < min(len(all), maxJoined) && size+all[count].Header.Size <= MaxJoinedBytes; count++ {
		size += all[count].Header.Size
	}
	if count < 2 || r.admit(size, r.options.Essential) != nil {
		return 0
	}
	r.beginProposal()
	defer r.endProposal()
	r.mu.Lock()
	l, before := r.mu.leader, r.viewLocked().LastIndex()
	headers := r.admitRunLocked(all[:count], make([]batch.Header, 0, 8))
	r.mu.Unlock()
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
	err := r.storeBatches(data, time.Now().UnixMilli(), headers...)
	written := len(headers)
	if err != nil { // those before a roll may be in the log
		r.mu.Lock()
		written = min(int(r.viewLocked().LastIndex()-before), written-1)
		r.mu.Unlock()
	}
	for i, h := range headers[:written] {
		all[i].Receipt, all[i].Err = Receipt{Header: h, leader: l, index: before + uint64(i) + 1}, nil
	}
	if written > 0 {
		_ = l.stored(before+uint64(written), nil)
	}
	for _, p := range all[written:len(headers)] {
		p.Receipt, p.Err = Receipt{}, err
	}
	return len(headers)
}

// admitRunLocked gives offsets to the first batches, as far as each is new and in order after those before it.
func (r *Replica) admitRunLocked(run []*Proposal, admitted []batch.Header) []batch.Header {
	if r.writableLocked(r.options.Essential) != nil {
		return nil
	}
	r.mu.uncommitted = slices.Grow(r.mu.uncommitted, len(run))
	ahead, next := r.mu.uncommitted, r.endLocked().Offset
	for _, p := range run {
		h := p.Header
		if _, repeat, err := r.options.Machine.Admit(h, ahead); err != nil || repeat {
			break
		}
		h.BaseOffset, h.LeaderEpoch = next, int32(r.mu.leader.Term)
		ahead, admitted, next = append(ahead, h), append(admitted, h), h.NextOffset()
	}
	return admitted
}
