package transport

import "errors"

// Milestone is how far a node's durable state has come.
type Milestone struct {
	Run   string `json:"run"`   // names one opening of its data directory
	Count uint64 `json:"count"` // rises with each write, over all runs
}

// Memory lets nodes remember each other's progress, so that one which has been put back from an old
// copy of its data directory finds out. No method may block.
type Memory interface {
	// Reached is what this node tells its peers. It is durable, or else zero.
	Reached() Milestone
	// Passed reports whether this node's state includes a milestone.
	Passed(Milestone) bool
	// Hear takes what a peer has reached.
	Hear(Member, Milestone)
	// Recall is the last that was heard from each data directory of a node.
	Recall(NodeID) map[string]Milestone
}

var errRewound = errors.New("this node's data directory is older than its peers remember it")

// Rewound delivers the Hello of a peer that has seen this node further on than it now is. The node
// has then forgotten votes or records, and the mesh makes no more connections.
func (m *Mesh) Rewound() <-chan Hello { return m.staleReport }

// face comes before any request on a connection, in either direction.
func (m *Mesh) face(remote Hello) error {
	seen, known := remote.Recalls[m.options.Self.Directory]
	if known && m.options.Memory != nil && !m.options.Memory.Passed(seen) && !m.rewound.Swap(true) {
		m.staleReport <- remote
	}
	if m.rewound.Load() {
		return errRewound
	}
	return nil
}
