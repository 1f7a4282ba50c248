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
	// Witness says that it stores no records and never leads. A node's witness and its replica of one group are two
	// members, each with its own vote, so that one can replace the other as any member replaces another.
	Witness bool
}

const witnessSuffix = "/witness"

// AsWitness is the witness on the member's node.
func (m Member) AsWitness() Member { return Member{m.Node, m.Directory, true} }

// Host is the member's node and directory, as its peers know them.
func (m Member) Host() Member { return Member{m.Node, m.Directory, false} }

func (m Member) String() string {
	if m.Witness {
		return m.Host().String() + witnessSuffix
	}
	return fmt.Sprintf("%d/%s", m.Node, m.Directory)
}

// MarshalText gives the form NODE/DIRECTORY, or NODE/DIRECTORY/witness.
func (m Member) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (m *Member) UnmarshalText(text []byte) error {
	node, directory, _ := strings.Cut(string(text), "/")
	id, err := strconv.ParseInt(node, 10, 32)
	directory, witness := strings.CutSuffix(directory, witnessSuffix)
	*m = Member{NodeID(id), directory, witness}
	return err
}
