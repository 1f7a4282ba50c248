package tracker

import (
	"slices"
	"time"

	"millrace/replication/membership"
)

// InSyncCount is the number of replicas that have caught up, the leader among them.
func (l *Leader) InSyncCount() int { return l.count(func(p *Progress) bool { return p.InSync }) }

// InSyncNodes lists their nodes, the leader's first. A rolling restart goes by this list, so in a group
// with a witness it has only the replicas that could take over.
func (l *Leader) InSyncNodes() []membership.NodeID {
	nodes := []membership.NodeID{l.Self.Node}
	for _, p := range l.Followers {
		if p.InSyncReplica() && p.Match >= p.electableFrom && !slices.Contains(nodes, p.Node) {
			nodes = append(nodes, p.Node)
		}
	}
	return nodes
}

// IsInSync reports whether a member is the leader, or has caught up.
func (l *Leader) IsInSync(member membership.Member) bool {
	p := l.Follower(member)
	return member == l.Self || p != nil && p.InSync
}

func (l *Leader) setInSync(p *Progress, inSync bool) {
	if p.InSync != inSync {
		p.InSync, p.lagGoal, l.inSyncChanged = inSync, 0, true
	}
}

// DropLaggards takes each follower out of sync that lacks what the leader had maxLag ago. The
// commit index would not do as the goal: it stands still when a majority is stuck.
func (l *Leader) DropLaggards(now time.Time, maxLag time.Duration) {
	for _, p := range l.Followers {
		if p.Match >= p.lagGoal || p.Witness {
			p.lagGoal, p.lagSince = max(l.Committed, l.counted), now
		} else if now.Sub(p.lagSince) > maxLag {
			l.setInSync(p, false)
		}
	}
}
