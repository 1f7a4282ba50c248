package replication

import (
	"fmt"
	"time"

	"millrace/log"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
)

// raftHost is a replica as its instance of hashicorp/raft sees it.
type raftHost struct{ *Replica }

func (r raftHost) Inspect(look func(raftlog.View)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	look(r.viewLocked())
}

func (r raftHost) RoleChanged(_ *raftlib.Instance, role raftlib.Role) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopLeadingLocked()
	switch role {
	case raftlib.Leader:
		r.startLeadingLocked()
		return
	case raftlib.Candidate:
		r.mu.ballot = ballot{r.mu.candidacy.BecomeCandidate(time.Now(), r.factsLocked()), make(chan struct{})}
	case raftlib.Follower:
		r.mu.candidacy.EndCampaign()
		r.stopRaftSoonLocked()
	}
	r.scheduleCheckLocked(0)
}

// StoreOwn stores the no-op, with which a campaign's instance has done its work.
func (r raftHost) StoreOwn(term uint64, _ *Membership) error {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	r.mu.Lock()
	r.stopRaftSoonLocked()
	l, view := r.mu.leader, r.viewLocked()
	if l == nil || l.Term != term {
		r.mu.Unlock()
		return ErrNotLeader
	}
	entry := raftlog.MetaEntry{
		Index: l.First, Term: term, PossibleLoss: l.possibleLoss, DurableRule: r.node.durableRule.Load() && !view.DurableRule(),
	}
	r.mu.Unlock()
	return l.stored(entry.Index, r.storeMeta(entry))
}

// TruncateFrom works from the end, so that a crash at any step leaves a prefix of the log: a meta entry that went
// before the batches after it would leave them under the wrong term.
func (r raftHost) TruncateFrom(from uint64) error {
	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	for {
		r.mu.Lock()
		last, applied := r.mu.Meta.Last(), r.mu.applied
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
		if err := r.save(func() { r.mu.Meta = r.mu.Meta[:len(r.mu.Meta)-1] }); err != nil {
			return err
		}
	}
}

func (r raftHost) Term() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.Term
}

func (r raftHost) SetTerm(term uint64) {
	_ = r.saveVote(func() { r.mu.Term = term }) // a failure has stopped the replica
}

func (r raftHost) Vote() (term uint64, candidate string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.VoteTerm, r.mu.VoteFor, r.mu.storageErr
}

func (r raftHost) SetVote(term uint64, candidate string) error {
	return r.saveVote(func() { r.mu.Term, r.mu.VoteTerm, r.mu.VoteFor = max(r.mu.Term, term), term, candidate })
}

// saveVote lets a group's only member store its term and its vote with its no-op, which is the first that
// anyone hears of them. That is half of the writes when a node starts.
func (r raftHost) saveVote(changeLocked func()) error {
	r.mu.Lock()
	members := r.membersLocked()
	if r.mu.candidacy.IsCandidate() && members.OnlyVoter(r.node.self) && members.Single() {
		defer r.mu.Unlock()
		changeLocked()
		return r.mu.storageErr
	}
	r.mu.Unlock()
	return r.save(changeLocked)
}
