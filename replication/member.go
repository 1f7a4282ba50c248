package replication

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"
)

// NodeID is a broker's id, as clients know it.
type NodeID int32

// NoNode stands for an unknown leader.
const NoNode NodeID = -1

// Member is a node together with its data directory. A node whose disk was wiped has forgotten its
// votes, so it is a different member.
type Member struct {
	Node      NodeID
	Directory string
}

func (m Member) String() string { return fmt.Sprintf("%d/%s", m.Node, m.Directory) }

// MarshalText gives the form NODE/DIRECTORY.
func (m Member) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (m *Member) UnmarshalText(text []byte) error {
	node, directory, _ := strings.Cut(string(text), "/")
	id, err := strconv.ParseInt(node, 10, 32)
	*m = Member{NodeID(id), directory}
	return err
}

// Membership is who belongs to a Raft group.
type Membership struct {
	Voters   []Member `json:"voters"`
	Learners []Member `json:"learners,omitempty"` // follow the log without a vote
}

func (m Membership) configuration() (c raft.Configuration) {
	for _, member := range m.Voters {
		c.Servers = append(c.Servers, member.server(raft.Voter))
	}
	for _, member := range m.Learners {
		c.Servers = append(c.Servers, member.server(raft.Nonvoter))
	}
	return c
}

func (m Member) server(suffrage raft.ServerSuffrage) raft.Server {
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
