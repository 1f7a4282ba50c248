package storage

import (
	"fmt"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
)

// AppendBatches writes stamped batches to the end of the log. Only the controller's are synced. It needs TailMu, or a
// running instance of hashicorp/raft in its place.
func (s *Storage) AppendBatches(data []byte, now int64, headers ...batch.Header) error {
	var err error
	if s.base.Controller {
		err = s.node.Reserve.Retry(func() error { return s.Log().Append(data, now) })
	} else {
		err = s.Log().Append(data, now)
	}
	s.base.Mu.Lock()
	if err != nil { // the batches before a roll may be in the log
		headers = headers[:s.Log().End().Ordinal-s.EndLocked().Ordinal]
	}
	s.Uncommitted = append(s.Uncommitted, headers...)
	s.markers = s.markers.with(data, headers)
	s.base.SetActiveLocked(true)
	s.owner.BatchesAppendedLocked(now)
	s.flushLaterLocked()
	s.base.Mu.Unlock()
	if err != nil {
		return s.WriteFailed(err)
	}
	if s.base.Controller {
		return s.SyncAndSave(nil)
	}
	return nil
}

// AppendMeta stores a meta entry, after syncing the batches that precede it. Otherwise the entry could outlive them,
// and its term would let a replica that has lost records win an election.
func (s *Storage) AppendMeta(entry raftlog.MetaEntry) error {
	return s.SyncAndSave(func(*raftlog.Record) {
		entry.Before = s.EndLocked()
		if last := s.ViewLocked().LastIndex(); entry.Index != last+1 || entry.Before != s.Synced.End {
			panic(fmt.Sprintf("%s: meta entry %+v does not follow index %d, synced to %+v", s.base.Group, entry, last, s.Synced.End))
		}
		s.Meta = append(s.Meta, entry)
		if leads := s.owner.MetaAppendedLocked(entry); leads {
			s.CacheEpoch = s.Dir.CacheEpoch // a leader is intact: its log is the group's, and is now on its disk
		}
	})
}

// ForceMembers makes the replica the only voter, in a term far past the given one. It must be out of its group.
func (s *Storage) ForceMembers(term uint64) error {
	s.base.Mu.Lock()
	alone := membership.Membership{Voters: []membership.Member{s.base.Self()}, Version: s.MembersLocked().Version}
	s.Term = max(s.Term, term) + raftlog.ForceTerms
	if s.ViewLocked().Uninitialized() {
		stored, saved := raftlog.Bootstrap(alone, s.Dir.CacheEpoch)
		s.Meta, s.Applied = stored.Meta, saved.Applied
	}
	entry := raftlog.MetaEntry{Index: s.ViewLocked().LastIndex() + 1, Term: s.Term, Members: &alone, PossibleLoss: true}
	s.base.Mu.Unlock()
	return s.AppendMeta(entry)
}

// TruncateFrom removes the entries from an index on. It works from the end, so that a crash at any step leaves a prefix
// of the log: if a meta entry went before the batches after it, those would be left under the wrong term.
func (s *Storage) TruncateFrom(from uint64) error {
	s.base.SyncMu.Lock()
	defer s.base.SyncMu.Unlock()
	for {
		s.base.Mu.Lock()
		last, applied := s.Meta.Last(), s.Applied
		s.base.Mu.Unlock()
		if from <= applied.Index {
			return fmt.Errorf("entry %d is committed", from)
		}
		keep := last.Before.Ordinal + log.Ordinal(max(from, last.Index+1)-last.Index-1)
		err := s.Log().Truncate(keep, func(synced log.Extent) error { return s.Save(func(r *raftlog.Record) { r.Synced = synced }) })
		if err != nil {
			return s.Fail(err)
		}
		s.base.Mu.Lock()
		s.Uncommitted = s.Uncommitted[:keep-s.Applied.End.Ordinal]
		s.markers = s.markers.below(s.EndLocked().Offset)
		s.base.Mu.Unlock()
		if last.Index < from {
			return nil
		}
		if err := s.Save(func(r *raftlog.Record) { r.Meta = r.Meta[:len(r.Meta)-1] }); err != nil {
			return err
		}
	}
}

// StoreFirstRecord must precede a follower's acknowledgement. Without a record, a power cut would leave the replica
// new, and so not suspect.
func (s *Storage) StoreFirstRecord() (stored bool) {
	s.base.TailMu.Lock()
	defer s.base.TailMu.Unlock()
	s.base.Mu.Lock()
	unstored, joined := s.unstored, s.base.Joined
	s.base.Mu.Unlock()
	return !unstored || joined && s.SyncAndSave(nil) == nil
}

// SyncAndSave syncs the log, and then is Save with the new synced point. change may be nil.
func (s *Storage) SyncAndSave(change func(*raftlog.Record)) error {
	s.base.SyncMu.Lock()
	defer s.base.SyncMu.Unlock()
	synced, err := s.Log().Sync()
	if err != nil {
		return s.Fail(err)
	}
	return s.Save(func(r *raftlog.Record) {
		r.Synced = synced
		if change != nil {
			change(r)
		}
	})
}

// Save changes the record under the lock, and waits until it is durable. If that fails the change stands in memory, and
// the replica stays out of its group until it has been stored.
func (s *Storage) Save(change func(*raftlog.Record)) error {
	s.base.Mu.Lock()
	change(&s.Record)
	if err := s.Err; err != nil {
		s.base.Mu.Unlock()
		return err
	}
	c := s.PutLocked()
	s.base.Mu.Unlock()
	if err := c.Wait(); err != nil {
		return s.Fail(err)
	}
	s.base.Mu.Lock()
	defer s.base.Mu.Unlock()
	s.unstored = false
	return nil
}

// MarkIntactLocked ends the replica's suspicion. If the write is lost, the replica is merely suspect again.
func (s *Storage) MarkIntactLocked() {
	s.CacheEpoch = s.Dir.CacheEpoch
	s.PutLocked()
}

// SetDamagedLocked records the offsets that wait for a repair. If the write is lost, the scrub finds them again.
func (s *Storage) SetDamagedLocked(offsets []batch.Offset) {
	s.Damaged = offsets
	if s.Err == nil {
		s.PutLocked()
	}
}

// PutLocked queues the record for state.db.
func (s *Storage) PutLocked() *statedb.Commit { return s.putWithLocked(nil) }

// sealedCheckpoint is a checkpoint that has been encoded.
type sealedCheckpoint struct {
	raftlog.Applied
	data []byte
}

func seal(c raftlog.Checkpoint) *sealedCheckpoint {
	return &sealedCheckpoint{c.Applied, sealed.Encode(c)}
}

// putWithLocked queues the record together with a checkpoint, which may be nil.
func (s *Storage) putWithLocked(saved *sealedCheckpoint) *statedb.Commit {
	s.base.SetActiveLocked(true)
	if saved == nil && s.Checkpointed.Index == 0 {
		saved = seal(raftlog.Checkpoint{Applied: s.Applied}) // the bootstrap state goes with the first record
	}
	if s.base.Controller {
		s.Committed = s.Applied.Index
	}
	values := map[string][]byte{statedb.RecordKey(s.base.Group): sealed.Encode(s.Record)}
	if saved != nil {
		values[statedb.CheckpointKey(s.base.Group)] = saved.data
		s.Checkpointed = saved.Applied
	}
	return s.node.DB.Put(values)
}
