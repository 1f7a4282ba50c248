package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
	"millrace/protocol/batch"
	"millrace/replication"
)

const (
	// patience outlasts an election, or a node's restart.
	patience   = 30 * time.Second
	retryPause = 200 * time.Millisecond
	fetchBytes = 4 << 20
)

var (
	errNoLeader  = errors.New("it has no leader; 'millrace cluster status' says why")
	errNewLeader = errors.New("its leader keeps changing")
	errOvertaken = errors.New("compaction keeps removing tombstones before they are copied; raise the topic's delete.retention.ms")
)

// writeError is the backup's own disk failing, which no retry cures.
type writeError struct{ error }

// copier copies one partition. Each attempt reads from one leader, in one term.
type copier struct {
	*run
	topic  *metadata.Topic
	number int32
	leader replication.Holdings
	cut    replication.Holdings // the leader at the cut
}

// persist tries until the partition is copied, or its topic has gone.
func (c *copier) persist(ctx context.Context, old partition) (p partition, deleted bool, err error) {
	var failing time.Time
	for c.leader = c.cut; ctx.Err() == nil; c.leader, _ = c.look() { // which leaves no leader if it fails
		if p, err = (partition{}), errNoLeader; c.leader.Term > 0 {
			p, err = c.attempt(ctx, old)
		}
		if _, final := errors.AsType[writeError](err); err == nil || final {
			return p, false, err
		}
		// What compaction did to a part-made copy is not known, but any other can be added to.
		advanced := !c.leader.Compacts && endOf(p.Pieces, 0) > endOf(old.Pieces, 0)
		if advanced {
			old = p
		}
		if advanced || failing.IsZero() {
			failing = time.Now()
		}
		if state, _, err := c.metadata(); err == nil && state.TopicByID(c.topic.ID) == nil {
			return p, true, nil
		}
		if time.Since(failing) > patience {
			return p, false, err
		}
		time.Sleep(retryPause)
	}
	return p, false, ctx.Err()
}

func (c *copier) look() (replication.Holdings, error) {
	group := c.topic.Group(c.number)
	holdings, err := c.survey(group)
	return holdings[group], err
}

func endOf(pieces []piece, start batch.Offset) batch.Offset {
	if len(pieces) == 0 {
		return start
	}
	return pieces[len(pieces)-1].End
}

func (c *copier) attempt(ctx context.Context, old partition) (p partition, err error) {
	before := c.leader
	p = partition{Start: before.Start, End: max(c.cut.End, before.Start), Epochs: before.Epochs, Compacted: before.Compacted, Sparse: old.Sparse}
	if reached := max(before.End, before.Stable); reached < p.End { // a forced recovery has given records up
		p.End = before.Stable
		c.passed.Store(true)
	}
	kept, err := c.stillTrue(ctx, old, p.End)
	if err != nil {
		return p, err
	}
	if len(kept) > 0 && kept[0].From > p.Start && before.Compacted != old.Compacted {
		if p.Pieces, err = c.pull(ctx, nil, kept[0].From); err != nil {
			return partition{}, err
		}
	}
	p.Pieces, err = c.pull(ctx, append(p.Pieces, kept...), p.End)
	for err == nil && before.Compacts {
		after, err := c.look()
		switch p.Sparse = max(p.Sparse, after.Compacted.Sparse); {
		case err != nil:
			return p, err
		case after.Term != before.Term:
			return p, errNewLeader
		case after.Purged > before.Compacted.Last.End: // their keys' older values may have been copied
			return p, errOvertaken
		case after.Compactable > c.cut.Stable && (c.cut.Stable < c.cut.End || c.topic.Name == metadata.OffsetsTopic):
			c.passed.Store(true) // for the sake of a transaction that a restore would abort, or of an offset past the cut
		}
		if after.Compactable <= p.End {
			return p, nil
		}
		// A value may have gone for the sake of a later one, which the copy must then have.
		p.End = after.Stable
		if p.Pieces, err = c.pull(ctx, p.Pieces, p.End); err != nil {
			return p, err
		}
	}
	return p, err
}

// stillTrue picks the pieces whose records the leader has as they are.
func (c *copier) stillTrue(ctx context.Context, old partition, end batch.Offset) ([]piece, error) {
	from := batch.Offset(0)
	switch {
	case c.leader.Start < old.Start: // a forced recovery has brought records back
		return nil, nil
	case c.leader.Compacted != old.Compacted:
		from = max(old.Sparse, c.leader.Compacted.Sparse)
	}
	kept := slices.DeleteFunc(slices.Clone(old.Pieces), func(p piece) bool { return p.End <= c.leader.Start || p.From < from })
	if i := slices.IndexFunc(kept, func(p piece) bool { return p.lost(c.dir) }); i >= 0 {
		kept = kept[:i]
	}
	// Epochs would not do: a forced recovery may use one again that only the lost nodes knew.
	for ; len(kept) > 0; kept = kept[:len(kept)-1] {
		last := kept[len(kept)-1]
		if last.End > end {
			continue
		}
		data, err := c.fetch(ctx, last.End-1, 1)
		if err != nil {
			return nil, err
		}
		if h, err := batch.ParseHeader(data); err == nil && fingerprintOf(h) == last.Last {
			break
		}
	}
	return kept, nil
}

// pull adds the batches below a limit. Unless the error is a writeError, the result is sound as far as it goes.
func (c *copier) pull(ctx context.Context, pieces []piece, limit batch.Offset) (_ []piece, err error) {
	// A piece that has begun to expire is left to do so.
	extend := len(pieces) > 0 && pieces[len(pieces)-1].From >= c.leader.Start && pieces[len(pieces)-1].endsFile(c.dir)
	w := &pieceWriter{dir: c.dir, label: fmt.Sprintf("%.200s-%d", c.topic.Name, c.number), pieces: pieces, extend: extend}
	for next := endOf(pieces, c.leader.Start); next < limit && err == nil; {
		var data []byte
		if data, err = c.fetch(ctx, next, fetchBytes); err == nil {
			next, err = c.store(w, data, next, limit)
		}
	}
	if err := w.close(); err != nil {
		return nil, writeError{err}
	}
	return w.pieces, err
}

func (c *copier) store(w *pieceWriter, data []byte, next, limit batch.Offset) (batch.Offset, error) {
	for len(data) > 0 {
		h, err := batch.ParseHeader(data)
		if err == nil {
			_, err = batch.Batch(data[:min(h.Size, int64(len(data)))]).Verify()
		}
		if err == nil && (h.NextOffset() <= next || h.BaseOffset > next && !c.leader.Compacts) {
			err = fmt.Errorf("a batch claims offset %d", h.BaseOffset)
		}
		if err != nil {
			return next, fmt.Errorf("node %d has damaged records at offset %d: %w", c.leader.Node, next, err)
		}
		if h.BaseOffset >= limit {
			return limit, nil
		}
		if h.BaseOffset >= c.cut.End && h.Transactional() {
			c.passed.Store(true)
		}
		if err := w.write(data[:h.Size], h); err != nil {
			return next, writeError{err}
		}
		c.progress.Bytes.Add(h.Size)
		next, data = h.NextOffset(), data[h.Size:]
	}
	return next, nil
}

// fetch returns at least one batch.
func (c *copier) fetch(ctx context.Context, offset batch.Offset, maxBytes int32) ([]byte, error) {
	wanted, request := kmsg.NewFetchRequestTopicPartition(), kmsg.NewPtrFetchRequest()
	wanted.Partition, wanted.CurrentLeaderEpoch, wanted.FetchOffset, wanted.PartitionMaxBytes = c.number, c.leader.Term, int64(offset), maxBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: c.topic.Name, TopicID: c.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	response, err := c.cluster.Fetch(ctx, c.leader.Node, request)
	if err != nil {
		return nil, err
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil || len(p.RecordBatches) > 0 {
				return p.RecordBatches, err
			}
		}
	}
	return nil, fmt.Errorf("node %d sent nothing for offset %d", c.leader.Node, offset)
}
