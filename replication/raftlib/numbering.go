package raftlib

import (
	"fmt"
	"slices"
)

// Numbering translates a leader's indexes to those of its Instance, which from the term's no-op on counts only the
// entries that it makes itself.
type Numbering struct {
	first uint64
	own   []uint64 // the true indexes of those entries
}

// NewNumbering takes the index of the no-op.
func NewNumbering(first uint64) Numbering { return Numbering{first: first} }

// Add notes where an entry of the Instance's is stored.
func (n *Numbering) Add(instanceIndex, raftIndex uint64) {
	if due := n.first + uint64(len(n.own)); instanceIndex != due {
		panic(fmt.Sprintf("hashicorp/raft has made entry %d in place of %d", instanceIndex, due))
	}
	n.own = append(n.own, raftIndex)
}

// Index is the Instance's number for the last of its entries up to a true index.
func (n *Numbering) Index(raftIndex uint64) uint64 {
	if raftIndex < n.first {
		return raftIndex
	}
	made, _ := slices.BinarySearch(n.own, raftIndex+1)
	return n.first + uint64(made) - 1
}
