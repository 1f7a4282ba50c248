package tracker

import (
	"math"
	"slices"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// SyncGrace is how long an entry that a majority has in memory waits for the other voters before syncs are asked for.
const SyncGrace = 10 * time.Millisecond

// Stored follows the leader's own write of the entries up to an index. With mustSync its copy counts only once Synced.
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

// FollowerSynced takes a follower's word that the entry which SyncRequest named is on its disk.
func (l *Leader) FollowerSynced(p *Progress, raftIndex uint64) {
	p.synced = max(p.synced, min(raftIndex, p.Match))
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
	// Deadline, unless it is zero, is when Advance must be called again.
	Deadline time.Time
}

// Advance moves the commit index. Afterwards WantsSync and SyncRequest say who must sync.
func (l *Leader) Advance(now time.Time, view raftlog.View) (a Advanced) {
	members, membersIndex := view.MembersAt()
	held := l.held(members)
	durableRule, lone := view.DurableRule(), len(members.Voters) == 1
	var inMemory uint64
	switch {
	case lone && !l.SkipUnreplicatedSync:
	case lone || !durableRule:
		inMemory = held.majorityMemory
	case held.allMemory >= membersIndex:
		// Before that entry, a voter that it removes could stay intact without the entries and win an election.
		inMemory = held.allMemory
	}
	committed := max(inMemory, held.majorityDisk)
	if committed >= l.First && committed > l.Committed {
		a.Committed, a.BySync = committed-max(l.Committed, l.First-1), held.majorityDisk == committed
		l.Committed = committed
	}
	if lone && l.SkipUnreplicatedSync {
		held.majorityDisk = l.Committed // as the operator has chosen
	}
	if held.majorityDisk >= l.First && held.majorityDisk > l.OnDisk {
		a.OnDisk = l.wantedOnDisk > l.OnDisk
		l.OnDisk = held.majorityDisk
	}
	switch {
	case lone:
		l.commitBySync, l.graceEnd = l.written, time.Time{}
	case durableRule && members.Majority() < len(members.Voters):
		l.fallBackOnSyncs(now, members, held.majorityMemory)
	default: // a sync would commit nothing sooner
		l.graceEnd = time.Time{}
	}
	a.InSync, a.Deadline = l.inSyncChanged, l.graceEnd
	l.inSyncChanged = false
	return a
}

// held is the last entry that so many voters have.
type held struct{ allMemory, majorityMemory, majorityDisk uint64 }

func (l *Leader) held(members membership.Membership) held {
	memory, disk := make([]uint64, 0, 8), make([]uint64, 0, 8)
	for _, voter := range members.Voters {
		if voter == l.Self {
			memory, disk = append(memory, l.counted), append(disk, l.synced)
		} else {
			p := l.Follower(voter)
			memory, disk = append(memory, p.Match), append(disk, p.synced)
		}
	}
	slices.Sort(memory)
	slices.Sort(disk)
	majority := len(memory) - members.Majority()
	return held{allMemory: memory[0], majorityMemory: memory[majority], majorityDisk: disk[majority]}
}

// fallBackOnSyncs decides which entries stop waiting for every voter. The grace begins only when a majority has an
// entry, because until then a sync cannot help: a group that is merely busy makes none.
func (l *Leader) fallBackOnSyncs(now time.Time, members membership.Membership, majorityMemory uint64) {
	if l.Committed >= l.graceIndex {
		l.graceEnd = time.Time{}
	}
	behind := slices.ContainsFunc(l.Followers, func(p *Progress) bool {
		return (!p.InSync || p.Match < l.Committed) && members.IsVoter(p.Member)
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
