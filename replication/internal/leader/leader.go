// Package leader runs one term of a replica's leadership. It appends, sends, syncs and applies as package tracker
// decides, and tells the tracker what has happened. Every such event ends in AdvanceLocked, which commits.
//
// A Leader and its senders are guarded by the replica's Mu. While there is nothing to send they have no goroutine.
package leader

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"millrace/protocol/batch"
	"millrace/replication/internal/base"
	"millrace/replication/internal/repair"
	"millrace/replication/internal/schedule"
	"millrace/replication/internal/snapshot"
	"millrace/replication/internal/storage"
	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/tracker"
	"millrace/replication/transport"
)

// parallelSnapshots lets small logs share their syncs. The Throttle bounds the bandwidth that they take together.
const parallelSnapshots = 16

// Node is what all the leaders of a node share.
type Node struct {
	DurableRule atomic.Bool   // every node of the cluster knows that commit rule
	Throttle    *rate.Limiter // for catching followers up
	// The entries that leaders of partitions have committed, without a sync and after one.
	CommitsInMemory, CommitsBySync atomic.Uint64

	skipUnreplicatedSync bool
	snapshotSlots        chan struct{}
}

// NewNode sets no limit on catching up unless catchUpBytesPerSec is positive.
func NewNode(catchUpBytesPerSec int64, skipUnreplicatedSync bool) *Node {
	limit := rate.Inf
	if catchUpBytesPerSec > 0 {
		limit = rate.Limit(catchUpBytesPerSec)
	}
	return &Node{
		Throttle: rate.NewLimiter(limit, snapshot.ChunkBytes), skipUnreplicatedSync: skipUnreplicatedSync,
		snapshotSlots: make(chan struct{}, parallelSnapshots),
	}
}

// Role is how a Leader ends its own leadership. Both methods call StopLocked.
type Role interface {
	StepDownLocked()
	// SawLaterTermLocked follows a reply from a member that has a later term.
	SawLaterTermLocked(from membership.Member)
}

// Parts are what a Leader uses of its node and its replica.
type Parts struct {
	Node    *Node
	Base    *base.Replica
	Store   *storage.Storage
	Checks  *schedule.Schedule
	Repairs *repair.Repairer
	Role    Role
	Pace    func(ctx context.Context, follower membership.NodeID, size int64) error // may be nil
}

// Leader is one term of a leadership.
type Leader struct {
	*tracker.Leader
	Parts
	ctx     context.Context // ends with the leadership
	cancel  context.CancelFunc
	senders []*sender
	syncErr error       // why the last sync of its own log failed, while a single leader tries again
	grace   *time.Timer // calls AdvanceLocked at the tracker's deadline

	stopped       bool
	syncing       bool // a goroutine is syncing its own log
	graceRunning  bool
	notifyOnReply bool // somebody waits for a follower to hold more than a commit needs
	PossibleLoss  bool // its election could not rule out that committed entries were lost
}

// StartLocked announces a leadership of the replica's present term. begin is tracker.New or tracker.Resume.
func StartLocked(p Parts, begin func(tracker.Options, raftlog.View) *tracker.Leader) *Leader {
	l := &Leader{Parts: p, Leader: begin(tracker.Options{
		Group: p.Base.Group, Self: p.Base.Self(), Term: p.Store.Term, MayUseReserve: p.Base.Internal,
		Unthrottled: p.Base.Controller, SkipUnreplicatedSync: p.Node.skipUnreplicatedSync,
	}, p.Store.ViewLocked())}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.UpdateSendersLocked()
	return l
}

// StopLocked ends the leadership and its announcement. It waits for nothing.
func (l *Leader) StopLocked() {
	l.stopped = true
	l.cancel()
	if l.grace != nil {
		l.grace.Stop()
	}
	l.Base.Remote.Mesh.Announce(l.Group, transport.Announcement{})
}

func (l *Leader) announceLocked() {
	l.Base.Remote.Mesh.Announce(l.Group, transport.Announcement{Term: l.Term, Serving: l.Serving(), InSync: l.InSyncNodes()})
}

// UpdateSendersLocked gives each other member of the latest membership a sender, and stops the rest.
func (l *Leader) UpdateSendersLocked() {
	l.SetMembers(l.Store.ViewLocked())
	l.senders = slices.DeleteFunc(l.senders, func(s *sender) bool {
		if l.Follower(s.Member) != s.Progress {
			s.cancel()
		}
		return s.ctx.Err() != nil
	})
	for _, p := range l.Followers {
		if l.sender(p.Member) == nil {
			s := &sender{Progress: p, l: l}
			s.ctx, s.cancel = context.WithCancel(l.ctx)
			l.senders = append(l.senders, s)
		}
	}
	l.announceLocked()
}

// sender returns nil for a member that is no follower.
func (l *Leader) sender(member membership.Member) *sender {
	for _, s := range l.senders {
		if s.Member == member {
			return s
		}
	}
	return nil
}

// WakeSendersLocked follows an append.
func (l *Leader) WakeSendersLocked() {
	for _, s := range l.senders {
		s.wakeLocked()
	}
}

// RestartSendersLocked is part of every check. It wakes the senders whose pause is over, and schedules a check for the rest.
func (l *Leader) RestartSendersLocked() {
	for _, s := range l.senders {
		if wait := time.Until(s.pausedUntil); wait > 0 {
			l.Checks.WithinLocked(wait)
		} else if l.Base.Remote.Peers.Up(s.Member) {
			s.wakeLocked()
		}
	}
}

// ProbeLocked has something sent to a follower that may have restarted, or may have a later term.
func (l *Leader) ProbeLocked(member membership.Member) {
	if s := l.sender(member); s != nil {
		s.Probe()
		s.wakeLocked()
	}
}

// ForgetLocked forgets how far the followers on a node have come, and ends their pauses. Call AdvanceLocked next.
func (l *Leader) ForgetLocked(node membership.NodeID) {
	for _, s := range l.senders {
		if s.Node == node {
			l.Unreachable(s.Progress)
			s.pausedUntil = time.Time{}
		}
	}
}

// ContactingLocked reports whether the first exchange with some follower is under way.
func (l *Leader) ContactingLocked() bool {
	return slices.ContainsFunc(l.senders, func(s *sender) bool { return s.contacting })
}

// SendingLocked reports whether any sender has a goroutine.
func (l *Leader) SendingLocked() bool {
	return slices.ContainsFunc(l.senders, func(s *sender) bool { return s.wake != nil })
}

// HasLaggardLocked reports whether an in-sync follower is behind, and so may have to be dropped by DropLaggards.
func (l *Leader) HasLaggardLocked() bool {
	last := l.Store.ViewLocked().LastIndex()
	return slices.ContainsFunc(l.Followers, func(p *tracker.Progress) bool { return p.InSyncReplica() && p.Match < last })
}

// InSyncEndLocked lowers an offset to the lowest end of an in-sync follower's log.
func (l *Leader) InSyncEndLocked(end batch.Offset) batch.Offset {
	for _, p := range l.Followers {
		if p.InSyncReplica() {
			end = min(end, p.End)
		}
	}
	return end
}
