package tracker

import (
	"testing"
	"time"
	"unicode"

	"millrace/log"
	"millrace/replication/election"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

var start = time.Unix(1, 0)

// members names each member by a letter. A small letter is the witness on that letter's node.
func members(names string) (list []membership.Member) {
	for _, name := range names {
		node := unicode.ToUpper(name)
		list = append(list, membership.Member{Node: membership.NodeID(node), Directory: string(node), Witness: name != node})
	}
	return list
}

// serving makes A a leader whose no-op, at index 2, is committed. It has written through index 9. Its followers are in
// sync, and have only the no-op.
func serving(voters, learners string, durableRule bool) (*Leader, raftlog.View) {
	view := raftlog.View{Meta: raftlog.MetaEntries{{Index: 1}}, Applied: &raftlog.Applied{
		Index: 1, MembersIndex: 1, DurableRule: durableRule, Members: membership.Membership{
			Voters:   members(voters),
			Learners: members(learners),
		},
	}}
	l := New(Options{Self: members("A")[0], Term: 1}, view)
	view.Meta, view.End = append(view.Meta, raftlog.MetaEntry{Index: 2, Term: 1}), log.Point{Offset: 7, Ordinal: 7}
	l.Stored(2, false)
	l.Synced(2)
	for _, p := range l.Followers {
		p.Match, p.synced, p.InSync, p.probe = 2, 2, true, false
	}
	l.Advance(start, view)
	l.Stored(9, false)
	return l, view
}

type copies struct{ memory, disk uint64 }

func TestCommitRule(t *testing.T) {
	for _, c := range []struct {
		name              string
		voters, learners  string
		oldRule, skipSync bool
		leaderDisk        uint64
		followers         []copies
		committed, onDisk uint64
	}{
		{name: "every memory", voters: "ABC", followers: []copies{{9, 2}, {5, 2}}, committed: 5, onDisk: 2},
		{name: "a majority's disks", voters: "ABC", leaderDisk: 8, followers: []copies{{9, 6}, {2, 2}}, committed: 6, onDisk: 6},
		{name: "without the leader's disk", voters: "ABCDE", followers: []copies{{9, 7}, {9, 8}, {9, 9}, {2, 2}}, committed: 7, onDisk: 7},
		{name: "half of the disks", voters: "ABCD", leaderDisk: 9, followers: []copies{{9, 9}, {9, 2}, {2, 2}}, committed: 2, onDisk: 2},
		{name: "a learner is not waited for", voters: "AB", learners: "C", followers: []copies{{9, 2}, {2, 2}}, committed: 9, onDisk: 2},
		{name: "a single voter", voters: "A", learners: "B", leaderDisk: 4, followers: []copies{{9, 9}}, committed: 4, onDisk: 4},
		{name: "a single voter that skips the sync", voters: "A", skipSync: true, committed: 9, onDisk: 9},
		{name: "two replicas' memory", voters: "ABc", followers: []copies{{7, 2}, {2, 2}}, committed: 7, onDisk: 2},
		{name: "one of two replicas' disks", voters: "ABc", leaderDisk: 9, followers: []copies{{2, 2}, {2, 2}}, committed: 2, onDisk: 2},
		{name: "the last replica's disk", voters: "Ac", skipSync: true, leaderDisk: 4, followers: []copies{{2, 2}}, committed: 4, onDisk: 4},
		{name: "also without the witness", voters: "A", learners: "Bc", skipSync: true, leaderDisk: 4, committed: 4, onDisk: 4},
		{name: "before the change-over", voters: "ABC", oldRule: true, followers: []copies{{7, 2}, {2, 2}}, committed: 7, onDisk: 2},
	} {
		l, view := serving(c.voters, c.learners, !c.oldRule)
		l.SkipUnreplicatedSync = c.skipSync
		l.Synced(c.leaderDisk)
		for i, held := range c.followers {
			l.Followers[i].Match, l.Followers[i].synced = held.memory, held.disk
		}
		l.Advance(start, view)
		if l.Committed != c.committed || l.OnDisk != c.onDisk {
			t.Errorf("%s: %d is committed and %d on disk, want %d and %d", c.name, l.Committed, l.OnDisk, c.committed, c.onDisk)
		}
	}
}

func TestGrace(t *testing.T) {
	for _, c := range []struct {
		name   string
		b, c   uint64 // what the followers hold
		cDown  bool
		waited time.Duration
		syncs  bool
	}{
		{name: "within the grace", b: 9, c: 2, waited: SyncGrace - 1},
		{name: "after the grace", b: 9, c: 2, waited: SyncGrace, syncs: true},
		{name: "no majority has the entries", b: 2, c: 2, waited: time.Hour},
		{name: "every voter has them", b: 9, c: 9, waited: time.Hour},
		{name: "a voter is down", b: 9, c: 2, cDown: true, syncs: true},
	} {
		l, view := serving("ABC", "", true)
		l.Followers[0].Match, l.Followers[1].Match = c.b, c.c
		if c.cDown {
			l.Unreachable(l.Followers[1])
		}
		l.Advance(start, view)
		l.Advance(start.Add(c.waited), view)
		_, asked := l.SyncRequest(l.Followers[0], view)
		if l.WantsSync() != c.syncs || asked != c.syncs {
			t.Errorf("%s: the leader syncs: %v, and asks B to: %v; want %v", c.name, l.WantsSync(), asked, c.syncs)
		}
	}
}

func TestNextChange(t *testing.T) {
	for _, c := range []struct {
		name                             string
		voters, learners, behind, target string
		kind                             membership.ChangeKind
		member                           string // empty if there is no change to make
	}{
		{name: "at the target", voters: "ABC", target: "CAB"},
		{name: "a new member learns first", voters: "ABC", target: "ABD", kind: membership.AddLearner, member: "D"},
		{name: "a learner catches up", voters: "ABC", learners: "D", behind: "D", target: "ABD"},
		{name: "and then votes", voters: "ABC", learners: "D", target: "ABD", kind: membership.AddVoter, member: "D"},
		{name: "and then another leaves", voters: "ABCD", target: "ABD", kind: membership.Remove, member: "C"},
		{name: "unless the rest could not commit", voters: "ABCD", behind: "BD", target: "ABD"},
		{name: "a voter that is down leaves first", voters: "ABC", behind: "C", target: "A", kind: membership.Remove, member: "C"},
		{name: "a learner that is not wanted", voters: "ABC", learners: "D", target: "ABC", kind: membership.Remove, member: "D"},
		{name: "a witness waits for a second replica", voters: "A", learners: "Bc", behind: "B", target: "ABc"},
		{name: "and then goes first", voters: "A", learners: "Bc", target: "ABc", kind: membership.AddVoter, member: "c"},
		{name: "a second witness waits for the copy", voters: "ABc", learners: "Cb", behind: "C", target: "ACb"},
		{name: "a replica beside the witness waits for the next one", voters: "ABc", learners: "Cb", behind: "b", target: "ACb"},
		{name: "and then votes", voters: "ABc", learners: "Cb", target: "ACb", kind: membership.AddVoter, member: "C"},
		{name: "a witness is no reason to drop a copy", voters: "ABCd", behind: "B", target: "ABd"},
		{name: "a witness stays while a replica is down", voters: "ABc", behind: "B", target: "AB"},
		{name: "a dead replica is replaced", voters: "ABcC", behind: "B", target: "AC", kind: membership.Remove, member: "B"},
		{name: "a dead witness is replaced", voters: "ABcd", behind: "c", target: "ABd", kind: membership.Remove, member: "c"},
	} {
		l, view := serving(c.voters, c.learners, true)
		for _, member := range members(c.behind) {
			l.Unreachable(l.Follower(member))
		}
		change, needed := l.nextChange(view, membership.Membership{Voters: members(c.target)})
		if needed != (c.member != "") || needed && (change.Kind != c.kind || change.Member != members(c.member)[0]) {
			t.Errorf("%s: %+v with needed=%v, want kind %d for %q", c.name, change, needed, c.kind, c.member)
		}
	}
}

func TestLeavingLeaderGoesBeforeANodeHasTwoVotes(t *testing.T) {
	for _, c := range []struct {
		voters, learners, behind, target string
		want                             Action
	}{
		{"ABC", "a", "", "BCa", TransferLeadership},
		{"ABc", "C", "", "BC", TransferLeadership},
		{"ABc", "C", "B", "BC", ChangeMembers}, // nobody could take over
		{"ABc", "D", "", "BDc", ChangeMembers},
	} {
		l, view := serving(c.voters, c.learners, true)
		for _, member := range members(c.behind) {
			l.Follower(member).InSync = false
		}
		action, _ := l.Check(Facts{Facts: election.Facts{
			Self: l.Self, Log: view, Target: membership.Membership{Voters: members(c.target)},
			Peers: func(membership.Member) membership.PeerState { return membership.PeerState{Up: true} },
		}})
		if action != c.want {
			t.Errorf("%+v: the action is %d", c, action)
		}
	}
}

func TestReplicaIsDemotedWhenItHoldsUpAnEntry(t *testing.T) {
	for _, c := range []struct {
		name    string
		b       copies // what the other replica holds
		onDisk  uint64 // is wanted
		down    string
		waited  time.Duration
		demoted bool
	}{
		{name: "down", b: copies{2, 2}, down: "B", demoted: true},
		{name: "down, with nothing waiting", b: copies{9, 2}, down: "B", waited: time.Hour},
		{name: "down, and the witness too", b: copies{2, 2}, down: "Bc", waited: time.Hour},
		{name: "slow", b: copies{2, 2}, waited: StuckAfter - 1},
		{name: "stuck", b: copies{2, 2}, waited: StuckAfter, demoted: true},
		{name: "stuck in a sync that is wanted", b: copies{9, 2}, onDisk: 9, waited: StuckAfter, demoted: true},
		{name: "stuck in a sync that is not", b: copies{9, 2}, waited: time.Hour},
	} {
		l, view := serving("ABc", "", true)
		l.Followers[0].Match, l.Followers[0].synced = c.b.memory, c.b.disk
		l.WantOnDisk(c.onDisk)
		for _, member := range members(c.down) {
			l.Unreachable(l.Follower(member))
		}
		l.Advance(start, view)
		announced := l.Advance(start.Add(c.waited), view).Witness
		change, needed := l.demotion(view)
		if needed != c.demoted || announced != c.demoted || needed && change.Member != members("B")[0] {
			t.Errorf("%s: %+v with needed=%v and announced=%v", c.name, change, needed, announced)
		}
	}
}

func TestReturningReplicaIsListedOnceItCouldTakeOver(t *testing.T) {
	l, view := serving("Ac", "B", true)
	b := l.Follower(members("B")[0])
	view.Meta = append(view.Meta, raftlog.MetaEntry{
		Index: 10, Term: 1, Before: view.End,
		Members: &membership.Membership{Voters: members("AcB")},
	})
	l.SetMembers(view)
	for i, reached := range []uint64{9, 10} {
		l.HandleReply(b, view, Task{Request: &wire.AppendRequest{}}, reached, wire.AppendReply{})
		if changed := l.Advance(start, view).InSync; len(l.InSyncNodes()) != 1+i || reached == 10 && !changed {
			t.Errorf("with %d, the nodes in sync are %v, and changed is %v", reached, l.InSyncNodes(), changed)
		}
	}
}

func TestReplicaWhoseSyncWasStuckIsProbedOnceThatEnds(t *testing.T) {
	l, view := serving("ABc", "", true)
	b, later := l.Followers[0], start.Add(StuckAfter)
	b.Match, b.next, b.toldCommit = 9, 10, 9
	l.Synced(9)
	l.WantOnDisk(9)
	l.Advance(start, view)
	l.Advance(later, view)
	if !b.Absent || b.InSync {
		t.Fatalf("a replica whose sync is stuck is %+v", b)
	}
	l.FollowerSynced(b, 9)
	woken := l.Advance(later, view).Witness
	task := l.Plan(later, b, view, func(membership.Member) membership.PeerState { return membership.PeerState{Up: true} })
	if !woken || task.Request == nil {
		t.Fatalf("after the sync, woken is %v and the task is %+v", woken, task)
	}
	l.HandleReply(b, view, task, 9, wire.AppendReply{Result: wire.Accepted})
	if b.Absent || !b.InSync {
		t.Errorf("after the probe it is %+v", b)
	}
}
