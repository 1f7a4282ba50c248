package partition

import (
	"millrace/broker/metadata"
	"millrace/replication"
)

// localPartition names one of a view's partitions.
type localPartition struct {
	topic  *Topic
	number int32
}

// MembersChanging reports whether the members of one of this node's replicas' groups are changing.
func (v *View) MembersChanging() bool { return len(v.changing) > 0 }

// Present reports whether a member's node is up, and still has the same data directory.
func (s *Set) Present(m metadata.Member) bool {
	peer := s.node.Mesh().Peer(m.Node)
	return peer.Up && peer.Member == m.Host()
}

// setGoal gives a replica its goal, and reports whether that waits for no node.
func (s *Set) setGoal(r *replication.Replica, p metadata.Partition) (complete bool) {
	goal := p.Goal(s.Present)
	r.SetGoal(goal)
	return goal.Fallback == nil
}

// CompletedMoves lists the groups that this node leads and whose members have become what the metadata says. It first
// recomputes the goals of those that are changing, since they depend on which nodes are up.
func (s *Set) CompletedMoves() (completed []metadata.CompletedMove) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, moving := range s.View().changing {
		p, r := moving.topic.Partitions[moving.number], moving.topic.Local[moving.number].Replica
		complete := s.setGoal(r, p)
		if complete && r.Reached(p.Version) {
			completed = append(completed, metadata.CompletedMove{Topic: moving.topic.ID, Partition: moving.number, Version: p.Version})
		}
	}
	return completed
}

// AwaitedNodes counts the moves that this node leads and that wait for a node which is down, by that node.
func (s *Set) AwaitedNodes() map[metadata.NodeID]int {
	moves := map[metadata.NodeID]int{}
	for _, moving := range s.View().changing {
		for _, m := range moving.topic.Partitions[moving.number].Adding() {
			if !s.Present(m) && moving.topic.Local[moving.number].Replica.Status().Err == nil {
				moves[m.Node]++
			}
		}
	}
	return moves
}
