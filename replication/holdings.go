package replication

import (
	"slices"

	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
)

// Epoch says where a leader's records begin.
type Epoch = raftlog.Epoch

// Holdings is what a leader has for someone who copies its partition with Fetch.
type Holdings struct {
	Node   NodeID       `json:"node"`
	Term   int32        `json:"term"`
	Start  batch.Offset `json:"start"`
	Stable batch.Offset `json:"stable"` // all below it is committed, and no transaction that began there is open
	End    batch.Offset `json:"end"`    // the high watermark
	Epochs []Epoch      `json:"epochs"`
	Voters []Member     `json:"voters,omitempty"`

	Compacts  bool      `json:"compacts,omitempty"`
	Compacted Compacted `json:"compacted,omitzero"`
	// Compactable bounds the records for whose sake older ones may have gone.
	Compactable batch.Offset `json:"compactable,omitempty"`
	// Purged bounds the tombstones that may have gone since the replica was opened.
	Purged batch.Offset `json:"purged,omitempty"`
}

// Compacted changes with every pass of compaction.
type Compacted struct {
	Sparse batch.Offset `json:"sparse"` // nothing from here on has been removed
	Last   log.Pass     `json:"last"`
}

// Holdings describes those of the groups that this node leads.
func (n *Node) Holdings(groups []string) map[string]Holdings {
	all := map[string]Holdings{}
	for _, group := range groups {
		if r := n.replica(group); r != nil {
			if h, leads := r.holdings(); leads {
				all[group] = h
			}
		}
	}
	return all
}

func (r *Replica) holdings() (h Holdings, leads bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	applied, c := r.mu.applied, r.log().Compaction()
	h = Holdings{
		Node: r.node.self.Node, Term: int32(r.mu.Term), Start: applied.Start, Stable: applied.End.Offset, End: applied.End.Offset, Epochs: applied.Epochs,
		Compacts: r.options.Compaction != nil || c.Sparse > 0, Compacted: Compacted{Sparse: c.Sparse}, Purged: r.mu.purged,
	}
	h.Voters = r.membersLocked().Voters
	if t, ok := r.options.Machine.(Transactions); ok {
		h.Stable = max(t.Stable(h.Stable), h.Start)
	}
	h.Compactable = min(r.mu.Synced.Start.Offset, h.Stable)
	if len(c.Passes) > 0 {
		h.Compacted.Last = c.Passes[len(c.Passes)-1]
	}
	return h, r.leadingLocked() == nil
}

// Terms are the latest that a node has heard of, by group.
type Terms struct {
	Of     Member            `json:"of"`
	Groups map[string]uint64 `json:"groups"`
	// Witnessed are those of its witnesses.
	Witnessed map[string]uint64 `json:"witnessed,omitempty"`
}

// Terms leaves out the groups of which the node has no replica or witness.
func (n *Node) Terms(groups []string) Terms {
	terms := Terms{n.self, map[string]uint64{}, map[string]uint64{}}
	for _, group := range groups {
		if w := n.witnesses.get(group); w != nil && w.state.Load().Initialized() {
			terms.Witnessed[group] = w.state.Load().Term
		}
		if r := n.replica(group); r != nil {
			r.mu.Lock()
			terms.Groups[group] = r.mu.Term
			r.mu.Unlock()
		}
	}
	return terms
}

// Confirmed reports that a majority knew of no later term, and so that nobody else had committed
// anything when the first of them was asked. A deposed leader may not know that it is.
func (h Holdings) Confirmed(group string, by []Terms) bool {
	return Membership{Voters: h.Voters}.Quorum(func(voter Member) bool {
		return slices.ContainsFunc(by, func(t Terms) bool {
			term, known := t.Groups[group]
			if voter.Witness {
				term, known = t.Witnessed[group]
			}
			return t.Of == voter.Host() && known && term <= uint64(h.Term)
		})
	})
}
