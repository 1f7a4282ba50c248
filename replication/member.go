package replication

import (
	"slices"

	"github.com/hashicorp/raft"

	"millrace/replication/transport"
)

type (
	// NodeID is a broker's id, as clients know it.
	NodeID = transport.NodeID
	// Member is a node together with its data directory.
	Member = transport.Member
)

// NoNode stands for an unknown leader.
const NoNode = transport.NoNode

// Membership is who belongs to a Raft group.
type Membership struct {
	Voters   []Member `json:"voters"`
	Learners []Member `json:"learners,omitempty"` // follow the log without a vote
	// Version is that of the placement from which it stems. A leader whose metadata is older leaves it alone.
	Version uint64 `json:"version,omitempty"`
}

func (m Membership) all() []Member            { return slices.Concat(m.Voters, m.Learners) }
func (m Membership) votes(member Member) bool { return slices.Contains(m.Voters, member) }
func (m Membership) has(member Member) bool {
	return m.votes(member) || slices.Contains(m.Learners, member)
}
func (m Membership) majority() int { return len(m.Voters)/2 + 1 }

// quorum reports whether a majority of the voters meet a condition.
func (m Membership) quorum(holds func(Member) bool) bool {
	n := 0
	for _, voter := range m.Voters {
		if holds(voter) {
			n++
		}
	}
	return n >= m.majority()
}

func (m Membership) configuration() (c raft.Configuration) {
	for _, member := range m.Voters {
		c.Servers = append(c.Servers, serverOf(member, raft.Voter))
	}
	for _, member := range m.Learners {
		c.Servers = append(c.Servers, serverOf(member, raft.Nonvoter))
	}
	return c
}

func serverOf(m Member, suffrage raft.ServerSuffrage) raft.Server {
	return raft.Server{Suffrage: suffrage, ID: raft.ServerID(m.String()), Address: raft.ServerAddress(m.String())}
}

func membershipOf(c raft.Configuration) (m Membership) {
	for _, server := range c.Servers {
		if server.Suffrage == raft.Voter {
			m.Voters = append(m.Voters, memberOf(server.ID))
		} else {
			m.Learners = append(m.Learners, memberOf(server.ID))
		}
	}
	return m
}

func memberOf(id raft.ServerID) (m Member) {
	if m.UnmarshalText([]byte(id)) != nil {
		return Member{Node: NoNode}
	}
	return m
}

// onlyVoter reports whether member's own copy of an entry commits it.
func (m Membership) onlyVoter(member Member) bool { return len(m.Voters) == 1 && m.Voters[0] == member }

// single reports whether the group has one member, and so no follower.
func (m Membership) single() bool { return len(m.Voters)+len(m.Learners) == 1 }
