package metadata

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol"
	"millrace/replication/membership"
)

// Partition is the placement of one partition. Its slices are shared between states, and never written.
type Partition struct {
	Replicas []Member `json:"replicas"`          // the target replicas; the first is the preferred leader
	Version  uint64   `json:"version,omitempty"` // rises whenever Replicas, Deferred or Witness changes
	// FirstLeads says that the first of its initial replicas leads term 1 without an election. It needs DurableVersion,
	// and never changes.
	FirstLeads bool `json:"firstLeads,omitempty"`

	// These are set only during a move (a reassignment).
	Previous []Member `json:"previous,omitempty"` // the replicas before the move
	Leaving  []Member `json:"leaving,omitempty"`  // replicas being removed, which may still be in the Raft group
	// Deferred are those of Replicas that join only once they have deleted their earlier replica.
	Deferred []Member `json:"deferred,omitempty"`

	// These are for a partition with two replicas. Each holds the node's plain Member, not Member.AsWitness.
	Witness         Member   `json:"witness,omitzero"`          // the third voter, which stores no records
	WitnessJoining  bool     `json:"witnessJoining,omitempty"`  // it is not yet known to be a voter
	FormerWitnesses []Member `json:"formerWitnesses,omitempty"` // they may still be in the Raft group

	// These are set from the first move on.
	InitialReplicas []Member `json:"founders,omitempty"` // the replicas with which it was created
	Departed        []Member `json:"departed,omitempty"` // those of them that have since been ordered to delete their replica
}

// Moving reports whether a reassignment is in progress: the partition's Raft group has yet to reach Replicas.
func (p Partition) Moving() bool { return p.Previous != nil }

// Factor returns the replication factor. A reassignment changes it only when it ends.
func (p Partition) Factor() int {
	if p.Moving() {
		return len(p.Previous)
	}
	return len(p.Replicas)
}

// MinInSync is how many replicas a write with acks=all needs: min.insync.replicas, or the Factor if that is less.
// So writes do not wait for new replicas to be copied, and a move that is stuck or cancelled weakens nothing.
func (p Partition) MinInSync(configured int) int { return min(configured, p.Factor()) }

// Assigned are the replicas that clients see: the new and the old together, during a move.
func (p Partition) Assigned() []Member { return slices.Concat(p.Replicas, p.Leaving) }

// Hosts are the members that run a replica.
func (p Partition) Hosts() []Member {
	return slices.DeleteFunc(p.Assigned(), func(m Member) bool { return slices.Contains(p.Deferred, m) })
}

// HostedBy reports whether a member is among the Hosts.
func (p Partition) HostedBy(m Member) bool { return p.assignedTo(m) && !slices.Contains(p.Deferred, m) }

func (p Partition) assignedTo(m Member) bool {
	return slices.Contains(p.Replicas, m) || slices.Contains(p.Leaving, m)
}

// InitialMembership returns the Raft membership with which m creates its replica. It is empty, so that m waits to hear from a
// leader, unless m is an initial replica that has never left. Otherwise two members that had deleted their replicas
// could elect a leader with an empty log.
func (p Partition) InitialMembership(m Member) membership.Membership {
	initial := p.InitialReplicas
	if initial == nil {
		initial = p.Replicas
	}
	if !slices.Contains(initial, m) || slices.Contains(p.Departed, m) {
		return membership.Membership{}
	}
	return membership.Membership{Voters: initial}
}

func without(members []Member, others ...Member) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return slices.Contains(others, m) })
}

// retarget starts a move to the given replicas, or redirects the one in progress.
func (p *Partition) retarget(replicas []Member) {
	if p.InitialReplicas == nil {
		p.InitialReplicas = p.Replicas
	}
	if p.Previous == nil {
		p.Previous = p.Replicas
	}
	p.Replicas, p.Leaving = replicas, without(p.Hosts(), replicas...)
	p.Deferred = slices.DeleteFunc(slices.Clone(p.Deferred), func(m Member) bool { return !slices.Contains(replicas, m) })
	p.Version++
}

// editor gives writable placements, and copies each topic at most once.
type editor struct {
	s      *State
	shared map[TopicID]*Topic
	copied map[TopicID]*Topic
}

func (s *State) edit() *editor {
	s.Topics = writable(s.Topics)
	e := &editor{s, make(map[TopicID]*Topic, len(s.Topics)), map[TopicID]*Topic{}}
	for _, t := range s.Topics {
		e.shared[t.ID] = t
	}
	return e
}

// partition returns a writable partition and its topic, or nils if it does not exist.
func (e *editor) partition(id TopicID, number int32) (*Topic, *Partition) {
	t := e.copied[id]
	if t == nil {
		shared := e.shared[id]
		if shared == nil {
			return nil, nil
		}
		t = new(*shared)
		t.Partitions = slices.Clone(t.Partitions)
		e.copied[id], e.s.Topics[t.Name] = t, t
	}
	if number < 0 || int(number) >= len(t.Partitions) {
		return nil, nil
	}
	return t, &t.Partitions[number]
}

// replaceMember moves every replica and witness from a node's old data directory to its new one. The old directory is
// gone, so its pending deletions are dropped.
func (s *State) replaceMember(old, replacement Member) {
	swapped := func(members []Member) []Member {
		members = slices.Clone(members)
		if i := slices.Index(members, old); i >= 0 {
			members[i] = replacement
		}
		return members
	}
	topics, e := s.Topics, s.edit()
	for _, t := range topics {
		for i, shared := range t.Partitions {
			if shared.WitnessedBy(old) {
				_, p := e.partition(t.ID, int32(i))
				p.replaceWitness(old, replacement)
			}
			if shared.assignedTo(old) {
				_, p := e.partition(t.ID, int32(i))
				p.retarget(swapped(p.Replicas))
				p.Previous, p.Leaving = swapped(p.Previous), swapped(without(p.Leaving, replacement))
				p.Leaving = without(p.Leaving, p.Replicas...)
			}
		}
	}
	s.forgetRemovals(old)
}

// Move gives a partition new replicas. With none, it sends a moving partition back to where it was.
type Move struct {
	Topic     TopicID  `json:"topic"`
	Partition int32    `json:"partition"`
	Nodes     []NodeID `json:"nodes"`
}

// Members checks a replica assignment, and returns the members on those nodes.
func (s *State) Members(nodes []NodeID) ([]Member, error) {
	if len(nodes) == 0 {
		return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "a partition needs at least one replica")
	}
	members := make([]Member, len(nodes))
	for i, id := range nodes {
		n, err := s.node(id)
		if err != nil {
			return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "%v", err)
		}
		if slices.Contains(nodes[:i], id) {
			return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "node %d is named twice", id)
		}
		members[i] = n.Member
	}
	return members, nil
}

// ErrUndeleted refuses a move to a node that has yet to delete its earlier replica, before DurableVersion can defer
// one. If the node is up, a retry soon succeeds.
var ErrUndeleted = errors.New("a deletion is pending")

// CheckMove returns the replicas that a move would give a topic's partition, or why it is refused.
func (s *State) CheckMove(t *Topic, move Move) (replicas []Member, err error) {
	if t == nil || move.Partition < 0 || int(move.Partition) >= len(t.Partitions) {
		return nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no such partition")
	}
	if p := t.Partitions[move.Partition]; move.Nodes == nil {
		if !p.Moving() {
			return nil, protocol.Errorf(kerr.NoReassignmentInProgress, "the partition is not being reassigned")
		}
		return p.Previous, nil
	}
	if replicas, err = s.Members(move.Nodes); err != nil {
		return nil, err
	}
	for _, m := range replicas {
		if s.Version < DurableVersion && s.mustDelete(t, move.Partition, m) {
			return nil, fmt.Errorf("%w: %w", protocol.Errorf(kerr.InvalidReplicaAssignment,
				"node %d has yet to delete its earlier replica of the partition; start it, or upgrade every node", m.Node), ErrUndeleted)
		}
	}
	return replicas, nil
}

// reassign makes all of the moves, or none.
func (s *State) reassign(moves []Move) error {
	e := s.edit()
	for _, move := range moves {
		t, p := e.partition(move.Topic, move.Partition)
		replicas, err := s.CheckMove(t, move)
		if err != nil {
			return err
		}
		if slices.Equal(replicas, p.Replicas) {
			continue
		}
		p.retarget(replicas)
		p.Deferred = slices.DeleteFunc(slices.Clone(replicas), func(m Member) bool { return !s.mustDelete(t, move.Partition, m) })
		if p.HasWitness() && (!p.NeedsWitness() || slices.Contains(replicas, p.Witness)) {
			p.setWitness(Member{})
		}
	}
	return nil
}
