package replication

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"millrace/log"
	"millrace/protocol/batch"
)

// logStore presents a replica's segments and side entries as the library's log.
type logStore struct{ *Replica }

func (r logStore) FirstIndex() (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.Sides[0].Index, nil
}

func (r logStore) LastIndex() (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lastIndexLocked(), nil
}

// GetLog gives an entry's index and term, and its content only if it is a configuration. It reads
// no file, because the library panics where it fails. Below the edge it gives the edge's term, which
// keeps the library from sending snapshots: all that it does with such an entry is count it.
func (r logStore) GetLog(raftIndex uint64, entry *raft.Log) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if raftIndex > r.lastIndexLocked() {
		return raft.ErrLogNotFound // the library compares with ==, so never wrap it
	}
	s := r.mu.Sides[max(0, r.mu.Sides.governing(raftIndex))]
	*entry = raft.Log{Index: raftIndex, Term: s.Term, Type: raft.LogCommand}
	if s.Index == raftIndex && s.Members != nil {
		entry.Type, entry.Data = raft.LogConfiguration, raft.EncodeConfiguration(s.Members.configuration())
	}
	return nil
}

func (r logStore) StoreLog(entry *raft.Log) error { return r.StoreLogs([]*raft.Log{entry}) }

func (r logStore) StoreLogs(entries []*raft.Log) error {
	if entries[0].Extensions != nil {
		return r.storeReceived(entries)
	}
	for _, entry := range entries {
		if err := r.storeOwn(entry); err != nil {
			return err
		}
	}
	return nil
}

// storeReceived stores the entries that libraryEntries made, or a suffix of them.
func (r *Replica) storeReceived(entries []*raft.Log) error {
	first := entries[0]
	if len(first.Extensions) > 0 {
		var s side
		if err := json.Unmarshal(first.Extensions, &s); err != nil {
			return err
		}
		return r.storeSide(s)
	}
	headers, size := make([]batch.Header, len(entries)), 0
	for i, entry := range entries {
		headers[i], _ = batch.ParseHeader(entry.Data) // it has been verified
		size += len(entry.Data)
	}
	return r.storeBatches(first.Data[:size], time.Now().UnixMilli(), headers...)
}

// storeOwn stores a no-op or a configuration that the library has made as leader. It goes after the
// batches that the library has not heard of.
func (r *Replica) storeOwn(entry *raft.Log) error {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	r.mu.Lock()
	g, s := r.mu.reign, side{Index: r.lastIndexLocked() + 1, Term: entry.Term}
	if g == nil || g.term != entry.Term {
		r.mu.Unlock()
		return ErrNotLeader
	}
	if due := g.first + uint64(len(g.decisions)); entry.Index != due {
		panic(fmt.Sprintf("%s: the library has made entry %d in place of %d", r.options.Group, entry.Index, due))
	}
	if entry.Type == raft.LogConfiguration {
		members := membershipOf(raft.DecodeConfiguration(entry.Data))
		members.Version = max(r.mu.target.Version, r.membersLocked().Version)
		s.Members = &members
	}
	g.decisions = append(g.decisions, s.Index)
	r.mu.Unlock()
	return r.stored(g, s.Index, r.storeSide(s))
}

// stored counts the leader's own copy of an entry, unless err says that there is none.
func (r *Replica) stored(g *reign, raftIndex uint64, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil || g != r.mu.reign {
		return err
	}
	if g.written = raftIndex; r.flushDueLocked() {
		r.flushAsLeaderLocked(g)
	} else {
		g.stored = raftIndex
		r.advanceLocked()
	}
	return nil
}

func (r *Replica) storeBatches(data []byte, now int64, headers ...batch.Header) error {
	var err error
	if r.options.durable {
		err = r.node.reserve.retry(func() error { return r.log().Append(data, now) })
	} else {
		err = r.log().Append(data, now)
	}
	r.mu.Lock()
	if err != nil {
		headers = headers[:r.log().End().Ordinal-r.endLocked().Ordinal]
	}
	r.mu.uncommitted = append(r.mu.uncommitted, headers...)
	r.mu.markers = r.mu.markers.with(data, headers)
	r.mu.reign.wakeSenders()
	r.flushLaterLocked()
	r.mu.Unlock()
	if err != nil {
		return r.refuse(err)
	}
	if r.options.durable {
		return r.syncAndSave(func() {})
	}
	return nil
}

// refuse deals with a failed append. A lone voter whose write was undone goes on leading, since
// nobody else could serve the reads and the deletions that make room.
func (r *Replica) refuse(err error) error {
	r.mu.Lock()
	if errors.Is(err, log.ErrFailed) || !r.membersLocked().onlyVoter(r.node.self) {
		r.mu.Unlock()
		return r.fail(err)
	}
	defer r.mu.Unlock()
	r.noisy.Error().Err(err).Msg("cannot write a batch")
	r.mu.refusal, r.mu.refusedAt = fmt.Errorf("%w: %w", ErrStorage, err), time.Now()
	return r.mu.refusal
}

// storeSide first syncs the batches that precede the entry. Otherwise the entry could outlive them,
// and its term would let a replica that has lost records win an election.
func (r *Replica) storeSide(s side) error {
	return r.syncAndSave(func() {
		s.Before = r.endLocked()
		if last := r.lastIndexLocked(); s.Index != last+1 || s.Before != r.mu.Synced.End {
			panic(fmt.Sprintf("%s: side entry %+v does not follow index %d, synced to %+v", r.options.Group, s, last, r.mu.Synced.End))
		}
		r.mu.Sides = append(r.mu.Sides, s)
		if s.Members != nil && r.mu.reign != nil {
			r.enlistLocked()
		}
		r.mu.reign.wakeSenders()
	})
}

func (r *Replica) syncAndSave(changeLocked func()) error {
	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	synced, err := r.log().Sync()
	if err != nil {
		return r.fail(err)
	}
	return r.save(func() {
		r.mu.Synced = synced
		changeLocked()
	})
}

// DeleteRange removes a follower's suffix that its leader has overruled. It works from the end, so
// that a crash at any step leaves a prefix of the log: a side entry that went before the batches after
// it would leave them under the wrong term.
func (r logStore) DeleteRange(from, _ uint64) error {
	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	for {
		r.mu.Lock()
		last, applied := r.mu.Sides.last(), r.mu.applied
		r.mu.Unlock()
		if from <= applied.Index {
			return fmt.Errorf("entry %d is committed", from)
		}
		keep := last.Before.Ordinal + log.Ordinal(max(from, last.Index+1)-last.Index-1)
		err := r.log().Truncate(keep, func(synced log.Extent) error { return r.save(func() { r.mu.Synced = synced }) })
		if err != nil {
			return r.fail(err)
		}
		r.mu.Lock()
		r.mu.uncommitted = r.mu.uncommitted[:keep-r.mu.applied.End.Ordinal]
		r.mu.markers = r.mu.markers.below(r.endLocked().Offset)
		r.mu.Unlock()
		if last.Index < from {
			return nil
		}
		if err := r.save(func() { r.mu.Sides = r.mu.Sides[:len(r.mu.Sides)-1] }); err != nil {
			return err
		}
	}
}
