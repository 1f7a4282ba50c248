package transport

import "errors"

// RunPosition is how far a node's durable state has come.
type RunPosition struct {
	Run   string `json:"run"`   // names one opening of its data directory
	Count uint64 `json:"count"` // rises with each write, over all runs
}

// RunHistory lets nodes remember each other's positions, so that one which has been restored from an old
// copy of its data directory finds out. No method may block.
type RunHistory interface {
	// Position is what this node tells its peers. It is durable, or else zero.
	Position() RunPosition
	// Includes reports whether this node's state includes a position.
	Includes(RunPosition) bool
	// NotePeer notes a peer's position.
	NotePeer(Member, RunPosition)
	// PeerPositions is the last that was heard from each data directory of a node.
	PeerPositions(NodeID) map[string]RunPosition
}

var errStaleDirectory = errors.New("this node's data directory is older than its peers remember it")

// StaleDirectory delivers the Hello of a peer that has seen this node at a position that its data directory lacks. The node
// has then forgotten votes or records, and the mesh makes no more connections.
func (m *Mesh) StaleDirectory() <-chan Hello { return m.staleReport }

// checkNotStale fails if this node's data directory is an old copy. It precedes any request on a connection, in either direction.
func (m *Mesh) checkNotStale(remote Hello) error {
	seen, known := remote.Positions[m.options.Self.Directory]
	if known && m.options.History != nil && !m.options.History.Includes(seen) && !m.stale.Swap(true) {
		m.staleReport <- remote
	}
	if m.stale.Load() {
		return errStaleDirectory
	}
	return nil
}
