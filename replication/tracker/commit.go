package tracker

import (
	"cmp"
	"math"
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// SyncGrace is how long an entry that a majority has in memory waits for the other voters before syncs are asked for.
const SyncGrace = 10 * time.Millisecond

// Stored says that the leader has written the entries up to an index. With mustSync its copy counts only once Synced.
func (l *Leader) Stored(raftIndex uint64, mustSync bool) {
	l.written = max(l.written, raftIndex)
	if !mustSync {
		l.counted = l.written
	}
}

// Synced says how far the leader's own log is on disk.
func (l *Leader) Synced(raftIndex uint64) {
	l.synced = max(l.synced, min(raftIndex, l.written))
	l.counted = max(l.counted, l.synced)
}

// FollowerSynced says that a follower has confirmed that the entry which SyncRequest named is on its disk.
func (l *Leader) FollowerSynced(p *Progress, raftIndex uint64) {
	p.synced = max(p.synced, min(raftIndex, p.Match))
	if p.Absent { // this sync was stuck; only an append can put it back in sync, and an idle group would send none
		p.probe, l.probeDue = true, true
	}
}

// WantOnDisk asks for syncs until OnDisk has reached an index.
func (l *Leader) WantOnDisk(raftIndex uint64) { l.wantedOnDisk = max(l.wantedOnDisk, raftIndex) }

// Advanced is what an event has changed.
type Advanced struct {
	// Committed is how many more entries are committed. BySync says that they have waited for a sync.
	Committed uint64
	BySync    bool
	// OnDisk says that more is on a majority's disks, while WantOnDisk waits for that.
	OnDisk bool
	// InSync says that the in-sync replicas are others than before.
	InSync bool
	// Witness says that Plan or Check has something new to do for a group with a witness.
	Witness bool
	// Deadline, unless it is zero, is when Advance must be called again.
	Deadline time.Time
}

// Advance is the commit rule: it moves the commit index to the later of what commits in memory and what commits on
// disk. Afterwards WantsSync and SyncRequest say who must sync.
func (l *Leader) Advance(now time.Time, view raftlog.View) (a Advanced) {
	members, membersIndex := view.MembersAt()
	held, replicas := l.held(members), members.ReplicaCount()
	durableRule, skipSync := view.DurableRule(), l.SkipUnreplicatedSync && members.Unreplicated()
	// An entry on every replica's disk counts as on a majority's. But where the replicas are no majority, the witness must
	// first have stored the latest no-op or membership, so that it refuses every log from before that.
	latest := max(l.First, membersIndex)
	replicasSuffice := replicas >= members.Majority() || max(l.Committed, held.majorityDisk) >= latest
	if replicasSuffice {
		held.majorityDisk = max(held.majorityDisk, held.allDisk)
	}
	var inMemory uint64
	switch {
	case replicas == 1 && !skipSync, !replicasSuffice: // only a disk commits
	case replicas == 1 || !durableRule: // the operator's choice, or the rule of cluster version 2
		inMemory = held.majorityMemory
	case held.allMemory >= membersIndex:
		// Every voter's memory commits, once all have the latest membership. Until then a voter that it removes could stay
		// intact without the entries, and win an election.
		inMemory = held.allMemory
	}
	committed := max(inMemory, held.majorityDisk) // as in Raft, only an entry of the leader's own term commits by counting
	if committed >= l.First && committed > l.Committed {
		a.Committed, a.BySync = committed-max(l.Committed, l.First-1), held.majorityDisk == committed
		a.Witness = l.Committed < latest && committed >= latest && members.HasWitness()
		l.Committed = committed
	}
	if skipSync {
		held.majorityDisk = l.Committed // as the operator has chosen
	}
	if held.majorityDisk >= l.First && held.majorityDisk > l.OnDisk {
		a.OnDisk = l.wantedOnDisk > l.OnDisk
		l.OnDisk = held.majorityDisk
	}
	switch { // which entries need syncs?
	case replicas == 1:
		l.commitBySync, l.graceEnd = l.written, time.Time{}
	case durableRule && members.Majority() < replicas:
		l.fallBackOnSyncs(now, members, held.majorityMemory)
	default: // a sync would commit nothing sooner
		l.graceEnd = time.Time{}
	}
	a.Deadline = l.graceEnd
	if members.WitnessCount() > 0 {
		a.Deadline = cmp.Or(a.Deadline, l.watchForStuck(now, members))
	}
	_, demote := l.demotion(view)
	a.Witness = l.chooseForWitnesses(members, latest) || demote || l.probeDue || a.Witness
	a.InSync, l.inSyncChanged, l.probeDue = l.inSyncChanged, false, false
	return a
}

// held is the last entry that all replicas with a vote have, and that a majority of the voters have, in memory and on disk.
type held struct{ allMemory, allDisk, majorityMemory, majorityDisk uint64 }

func (l *Leader) held(members membership.Membership) held {
	memory, disk := make([]uint64, 0, 8), make([]uint64, 0, 8)
	h := held{allMemory: math.MaxUint64, allDisk: math.MaxUint64}
	for _, voter := range members.Voters {
		inMemory, onDisk := l.counted, l.synced
		if voter != l.Self {
			p := l.Follower(voter)
			inMemory, onDisk = p.Match, p.synced
		}
		memory, disk = append(memory, inMemory), append(disk, onDisk)
		if !voter.Witness {
			h.allMemory, h.allDisk = min(h.allMemory, inMemory), min(h.allDisk, onDisk)
		}
	}
	slices.Sort(memory)
	slices.Sort(disk)
	majority := len(memory) - members.Majority()
	h.majorityMemory, h.majorityDisk = memory[majority], disk[majority]
	return h
}

// fallBackOnSyncs decides which entries stop waiting for every voter. The grace begins only when a majority has an
// entry, because until then a sync cannot help: a group that is merely busy makes none.
func (l *Leader) fallBackOnSyncs(now time.Time, members membership.Membership, majorityMemory uint64) {
	if l.Committed >= l.graceIndex {
		l.graceEnd = time.Time{}
	}
	behind := slices.ContainsFunc(l.Followers, func(p *Progress) bool {
		return (!p.InSync || p.Match < l.Committed) && members.IsVoter(p.Member) && !p.Witness
	})
	if behind || !l.graceEnd.IsZero() && !now.Before(l.graceEnd) {
		l.commitBySync, l.graceEnd = l.written, time.Time{}
	}
	if l.graceEnd.IsZero() && majorityMemory > max(l.Committed, l.commitBySync) {
		l.graceIndex, l.graceEnd = majorityMemory, now.Add(SyncGrace)
	}
}

// syncRange gives the entries for whose sake replicas must sync: after the first, and up to the second.
func (l *Leader) syncRange() (after, through uint64) {
	after = math.MaxUint64
	if l.commitBySync > l.Committed {
		after, through = l.Committed, l.commitBySync
	}
	if l.wantedOnDisk > l.OnDisk {
		after, through = l.OnDisk, max(through, l.wantedOnDisk)
	}
	return after, through
}

// WantsSync reports whether the leader must sync its own log, and then call Synced. Entries that are written during
// one sync share the next.
func (l *Leader) WantsSync() bool {
	_, through := l.syncRange()
	return l.synced < min(through, l.written) || l.counted < l.written
}

// SyncRequest names the entry up to which a follower must be asked to sync. The request travels beside the appends,
// so that a slow sync does not keep the entries from committing in memory.
func (l *Leader) SyncRequest(p *Progress, view raftlog.View) (entry raftlog.EntryID, wanted bool) {
	after, through := l.syncRange()
	if p.probe || p.Match <= max(after, p.synced) || p.synced >= through || p.Match < l.First || !view.Members().IsVoter(p.Member) {
		return raftlog.EntryID{}, false
	}
	return raftlog.EntryID{Index: p.Match, Term: l.Term}, true
}
