package replication

import (
	"context"
	"slices"
	"sync"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/transport"
)

// reign is one term of this replica's leadership. It and its followers are guarded by the replica's mu.
type reign struct {
	ctx       context.Context // ends with it
	end       context.CancelFunc
	term      uint64
	first     uint64 // the index of its no-op
	written   uint64 // the last entry that it has written
	stored    uint64 // the last entry of which the leader's own copy counts
	committed uint64 // frozen when the reign ends
	followers []*follower
	decisions []uint64 // the indexes of the entries that the library has made, from the no-op on
	flushing  bool     // a goroutine is syncing what is written
	counting  bool     // a receipt waits for more copies than a commit needs
}

// follower is what a leader knows of another member.
type follower struct {
	Member
	ctx  context.Context // ends with the reign or the membership
	drop context.CancelFunc
	wake chan struct{}
	turn sync.Mutex // held by its sender, and taken before the replica's mu

	next       uint64 // the first entry to send
	matched    uint64
	end        batch.Offset // of the matched entries
	reported   uint64       // to the library, as matched, by its own count
	toldCommit uint64
	backlog    uint64 // entries up to this were missed while it was away, and are throttled
	probe      bool   // what is known of it may be out of date, so something must be sent
	eager      bool   // it wants to hear of each commit at once
	adrift     *mark  // where its log ends, if no entry that the leader has can follow

	inSync bool
	goal   uint64 // what the leader held at goalAt, which it has yet to be seen to hold
	goalAt time.Time
}

func (r *Replica) beginReignLocked() {
	if r.mu.trouble != nil || r.mu.closed {
		return
	}
	g := &reign{term: r.mu.Term, first: r.lastIndexLocked() + 1}
	g.ctx, g.end = context.WithCancel(context.Background())
	r.mu.reign, r.mu.candidacy = g, candidacy{}
	r.mu.Era = r.volume.Era // its log is now the group's
	// After a forced election the last leader's start may lie among offsets that are yet to be given out.
	r.mu.following.start = min(r.mu.following.start, r.endLocked().Offset)
	r.enlistLocked()
}

func (r *Replica) endReignLocked() {
	if r.mu.reign != nil {
		r.mu.reign.end()
		r.mu.reign = nil
		r.node.mesh.Claim(r.options.Group, transport.Claim{})
	}
	r.notifyLocked()
}

// enlistLocked makes the followers those of the latest membership.
func (r *Replica) enlistLocked() {
	g, members := r.mu.reign, r.membersLocked()
	g.followers = slices.DeleteFunc(g.followers, func(f *follower) bool {
		if !members.has(f.Member) {
			f.drop()
		}
		return f.ctx.Err() != nil
	})
	for _, member := range members.all() {
		if member != r.node.self && g.follower(member) == nil {
			f := &follower{Member: member, wake: make(chan struct{}, 1), next: r.lastIndexLocked() + 1, probe: true}
			f.ctx, f.drop = context.WithCancel(g.ctx)
			g.followers = append(g.followers, f)
		}
	}
	r.claimLocked()
}

// follower returns nil for one who is not.
func (g *reign) follower(member Member) *follower {
	for _, f := range g.followers {
		if f.Member == member {
			return f
		}
	}
	return nil
}

// libraryIndex is the library's number for the last of its entries up to an index. During a reign it
// counts only those that it makes itself.
func (g *reign) libraryIndex(raftIndex uint64) uint64 {
	if raftIndex < g.first {
		return raftIndex
	}
	made, _ := slices.BinarySearch(g.decisions, raftIndex+1)
	return g.first + uint64(made) - 1
}

// wakeSenders may be called on nil.
func (g *reign) wakeSenders() {
	if g != nil {
		for _, f := range g.followers {
			signal(f.wake)
		}
	}
}

func (g *reign) count(holds func(*follower) bool) int {
	n := 1
	for _, f := range g.followers {
		if holds(f) {
			n++
		}
	}
	return n
}

func (g *reign) inSync() int { return g.count(func(f *follower) bool { return f.inSync }) }

func (g *reign) holding(raftIndex uint64) int {
	return g.count(func(f *follower) bool { return f.matched >= raftIndex })
}

// InSync is the number of replicas that have caught up, or 0 if this one does not lead.
func (r *Replica) InSync() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.reign == nil {
		return 0
	}
	return r.mu.reign.inSync()
}

func (r *Replica) inSyncLocked(member Member) bool {
	f := r.mu.reign.follower(member)
	return member == r.node.self || f != nil && f.inSync
}

func (r *Replica) claimLocked() {
	g := r.mu.reign
	claim := transport.Claim{Term: g.term, Serving: g.committed >= g.first, InSync: []NodeID{r.node.self.Node}}
	for _, f := range g.followers {
		if f.inSync && !slices.Contains(claim.InSync, f.Node) {
			claim.InSync = append(claim.InSync, f.Node)
		}
	}
	r.node.mesh.Claim(r.options.Group, claim)
}

func (r *Replica) setInSyncLocked(g *reign, f *follower, inSync bool) {
	if f.inSync == inSync || g != r.mu.reign {
		return
	}
	f.inSync, f.goal = inSync, 0
	r.claimLocked()
	r.notifyLocked()
	r.attendLocked(0)
}

// dropLaggardsLocked takes out of sync whoever has not reached an earlier end of the leader's log in time. The
// commit index would not do as the goal: it stands still when a majority is stuck.
func (r *Replica) dropLaggardsLocked(now time.Time) {
	g := r.mu.reign
	if g == nil {
		return
	}
	for _, f := range g.followers {
		if f.matched >= f.goal {
			f.goal, f.goalAt = max(g.committed, g.stored), now
		} else if now.Sub(f.goalAt) > r.node.options.Peering.MaxLag {
			r.setInSyncLocked(g, f, false)
		}
	}
}

// advanceLocked commits what a majority holds.
func (r *Replica) advanceLocked() {
	g, members := r.mu.reign, r.membersLocked()
	held := make([]uint64, 0, 8)
	for _, voter := range members.Voters {
		if f := g.follower(voter); f != nil {
			held = append(held, f.matched)
		} else {
			held = append(held, g.stored)
		}
	}
	slices.Sort(held)
	if committed := held[len(held)-members.majority()]; committed >= g.first {
		r.applyLocked(committed, time.Now().UnixMilli())
	}
}

func (r *Replica) noteCommitLocked(committed uint64) {
	g := r.mu.reign
	before := g.committed
	g.committed = committed
	if before < g.first && committed >= g.first {
		r.claimLocked()
	}
	if before < max(g.first, r.mu.applied.MembersIndex) {
		r.attendLocked(0)
	}
	for _, f := range g.followers {
		if f.matched >= committed || f.eager {
			signal(f.wake)
		}
	}
}
