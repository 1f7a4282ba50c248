package replication

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"millrace/protocol/batch"
	"millrace/replication/election"
	"millrace/replication/raftlog"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// Report describes a replica to an operator, or to another node.
type Report struct {
	Group         string         `json:"group"`
	Member        Member         `json:"member"`
	Term          uint64         `json:"term"`
	LastTerm      uint64         `json:"lastTerm"`
	LastIndex     uint64         `json:"lastIndex"` // zero if it has not been sent the log yet
	Start         batch.Offset   `json:"start"`
	HighWatermark batch.Offset   `json:"highWatermark"`
	End           batch.Offset   `json:"end"`
	Bytes         int64          `json:"bytes"`
	Dir           string         `json:"dir"` // the data directory that holds its segments
	Members       Membership     `json:"members"`
	Suspect       bool           `json:"suspect,omitempty"`
	KeptSynced    bool           `json:"keptSynced,omitempty"` // it is Suspect only of what it had not synced
	DurableRule   bool           `json:"durableRule,omitempty"`
	Damaged       []batch.Offset `json:"damaged,omitempty"` // where it waits to be repaired
	Trouble       string         `json:"trouble,omitempty"`
	Awaited       []NodeID       `json:"awaited,omitempty"` // the voters without whom it cannot be elected
	Leads         bool           `json:"leads,omitempty"`
	Followers     []Copy         `json:"followers,omitempty"`
}

// Copy is how far a leader has brought a follower.
type Copy struct {
	Member Member       `json:"member"`
	End    batch.Offset `json:"end"`
	InSync bool         `json:"inSync"`
}

// CompareLogs orders reports as an election would, worst first.
func CompareLogs(a, b Report) int {
	return cmp.Or(cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex))
}

// WouldWin reports whether an election among the replicas and witnesses that run would make this one the leader.
func (r Report) WouldWin(running []Report) bool {
	votes := election.EmptyTally(r.Members, r.DurableRule)
	for _, voter := range running {
		if r.Members.OnlyVoter(r.Member) && r.Members.Has(voter.Member) && raftlog.ForcedSince(r.Term, voter.Term) {
			return false
		}
		granted := CompareLogs(voter, r) <= 0
		switch {
		case !r.Members.IsVoter(voter.Member):
		case voter.Member.Witness:
			votes.Add(wire.WitnessVote(granted, voter.Term))
		default:
			votes.Add(wire.Answer{Granted: granted, Suspect: voter.Suspect, KeptSynced: voter.KeptSynced})
		}
	}
	for !votes.Decided() {
		votes.Add(wire.Answer{})
	}
	return r.Members.IsVoter(r.Member) && votes.Won()
}

// Report describes the replica.
func (r *Replica) Report() Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.viewLocked().Last()
	report := Report{
		Group: r.options.Group, Member: r.node.self, Term: r.mu.Term, LastTerm: last.Term, LastIndex: last.Index,
		Start: r.mu.applied.Start, HighWatermark: r.mu.applied.End.Offset, End: r.endLocked().Offset, Bytes: r.log().Size(),
		Dir: r.volume.Path, Members: r.membersLocked(), Suspect: r.integrityLocked() != raftlog.Intact, Awaited: r.mu.candidacy.Awaited(), Leads: r.leadingLocked() == nil,
		KeptSynced: r.integrityLocked() == raftlog.Suspect, DurableRule: r.viewLocked().DurableRule(),
	}
	report.Damaged = r.mu.Damaged
	switch {
	case r.mu.storageErr != nil:
		report.Trouble = r.mu.storageErr.Error()
	case r.mu.health.quarantined != nil:
		report.Trouble, report.Damaged = r.mu.health.quarantined.Error(), []batch.Offset{0}
	}
	if l := r.mu.leader; l != nil {
		for _, f := range l.Followers {
			report.Followers = append(report.Followers, Copy{f.Member, f.End, f.InSync})
		}
	}
	return report
}

// Reports describes every replica that runs here, the controller's too.
func (n *Node) Reports() (reports []Report) {
	for _, r := range n.replicas() {
		reports = append(reports, r.Report())
	}
	return reports
}

// announceAfter leaves out the waits that every election has.
const announceAfter = 2 * time.Second

// announceWaits says for whom groups are waiting, once for all of them, whenever that changes.
func (n *Node) announceWaits() {
	groups, peers := map[string]int{}, n.mesh.Peers()
	absent := func(node NodeID) bool { return peers[node].Flags&transport.Backlogged == 0 } // or it has yet to open the replica
	for r := range n.activeReplicas() {
		r.mu.Lock()
		if c, members := r.mu.candidacy, r.membersLocked(); slices.ContainsFunc(c.Awaited(), absent) && time.Since(c.LeaderlessSince()) > announceAfter {
			groups[Explain(c.Awaited(), len(members.Voters)-len(c.Awaited()) >= members.Majority())]++
		}
		r.mu.Unlock()
	}
	reasons := slices.Sorted(maps.Keys(groups))
	n.mu.Lock()
	defer n.mu.Unlock()
	if all := strings.Join(reasons, ";"); all != n.mu.announced {
		for _, reason := range reasons {
			n.logger.Warn().Int("groups", groups[reason]).Msg(reason + "; bring it back, or see millrace cluster recover")
		}
		n.mu.announced = all
		if all == "" {
			n.logger.Info().Msg("no group is waiting for a node any more")
		}
	}
}

// Explain words why a group has no leader, given whether a majority of its voters is present.
func Explain(awaited []NodeID, majority bool) string {
	nodes := make([]string, len(awaited))
	for i, node := range awaited {
		nodes[i] = fmt.Sprint(node)
	}
	if majority {
		return "waiting for node " + strings.Join(nodes, " and ") + ": the replicas that run may have lost records, so an election needs another vote"
	}
	return "waiting for node " + strings.Join(nodes, " or ") + ": too few replicas are running to elect a leader"
}
