package replication

import (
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
// no file, because the library panics where it fails.
func (r logStore) GetLog(raftIndex uint64, entry *raft.Log) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if raftIndex < r.mu.Sides[0].Index || raftIndex > r.lastIndexLocked() {
		return raft.ErrLogNotFound // the library compares with ==, so never wrap it
	}
	s := r.mu.Sides[r.mu.Sides.governing(raftIndex)]
	*entry = raft.Log{Index: raftIndex, Term: s.Term, Type: raft.LogCommand}
	if s.Index == raftIndex && s.Members != nil {
		entry.Type, entry.Data = raft.LogConfiguration, raft.EncodeConfiguration(s.Members.configuration())
	}
	return nil
}

func (r logStore) StoreLog(entry *raft.Log) error { return r.StoreLogs([]*raft.Log{entry}) }

func (r logStore) StoreLogs(entries []*raft.Log) error {
	for _, entry := range entries {
		if err := r.storeOwn(entry); err != nil {
			return err
		}
	}
	return nil
}

// storeOwn stores an entry that this replica has made as leader.
func (r *Replica) storeOwn(entry *raft.Log) error {
	s := side{Index: entry.Index, Term: entry.Term}
	switch entry.Type {
	case raft.LogConfiguration:
		members := membershipOf(raft.DecodeConfiguration(entry.Data))
		s.Members = &members
	case raft.LogNoop:
		// The library hides a no-op's commit from the state machine, and a reign begins with it.
		entry.Type = raft.LogCommand
		r.mu.Lock()
		r.beginReignLocked(entry)
		r.mu.Unlock()
	default:
		// A proposal that was withdrawn, refused by the disk, or checked in another term, leaves a no-op in its place.
		if p := r.takeStaged(entry); p != nil {
			err := r.storeProposal(p, s)
			p.stored <- err
			if err == nil || r.Status().Err != nil {
				return err
			}
		}
	}
	return r.storeSide(s)
}

func (r *Replica) storeProposal(p *proposal, s side) error {
	if p.data == nil {
		s.Trim = p.trim
		return r.storeSide(s)
	}
	p.data.Stamp(p.header.BaseOffset, p.header.LeaderEpoch)
	now := time.Now().UnixMilli()
	if err := r.storeBatches(p.data, now, p.header); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// The library will find the same, two goroutines later.
	if r.membersLocked().onlyVoter(r.node.self) {
		r.applyLocked(s.Index, now)
	}
	return nil
}

func (r *Replica) storeBatches(data []byte, now int64, headers ...batch.Header) error {
	var err error
	if r.options.durable {
		err = r.node.reserve.retry(func() error { return r.log.Append(data, now) })
	} else {
		err = r.log.Append(data, now)
	}
	if err != nil {
		return r.refuse(err)
	}
	r.mu.Lock()
	r.mu.uncommitted = append(r.mu.uncommitted, headers...)
	r.mu.Unlock()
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
	})
}

func (r *Replica) syncAndSave(changeLocked func()) error {
	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	synced, err := r.log.Sync()
	if err != nil {
		return r.fail(err)
	}
	return r.save(func() {
		r.mu.Synced = synced
		changeLocked()
	})
}

// DeleteRange is for a follower's conflicting suffix and a snapshot's prefix. A lone voter has neither.
func (logStore) DeleteRange(uint64, uint64) error {
	return errors.New("a lone voter's log is never overruled")
}
