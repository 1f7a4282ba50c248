// Package membership names the members of a Raft group and counts its quorums. It imports nothing of Millrace.
package membership

import (
	"fmt"
	"strconv"
	"strings"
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
