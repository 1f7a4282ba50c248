package election

import (
	"testing"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/stall"
)

func TestAStalledReplicaLeavesElectionsToAHealthyMajority(t *testing.T) {
	voters := []membership.Member{{Node: 1}, {Node: 2}, {Node: 3}}
	record, checkpoint := raftlog.Bootstrap(membership.Membership{Voters: voters}, "")
	slow := stall.State{Stalled: true, Failing: true, Withdrawn: true}
	hung := slow.With(stall.State{Hung: true})
	unresponsive := hung.With(stall.State{Stalled: true, Unresponsive: true})
	for name, c := range map[string]struct {
		disk         stall.State
		stalledNodes membership.NodeID // from 1 up to this
		answering    membership.NodeID // one of those, or zero
		soon, later  bool              // it votes and campaigns
	}{
		"hung":                {hung, 1, 0, false, false},
		"slow":                {slow, 1, 0, false, true},
		"no healthy majority": {unresponsive, 2, 0, true, true},
		"hung beside slow":    {unresponsive, 2, 2, false, false},
		"slow beside slow":    {slow, 2, 2, true, true},
	} {
		f := Facts{Self: voters[0], Term: 1, Log: raftlog.View{Meta: record.Meta, Applied: &checkpoint.Applied}, Disk: c.disk}
		f.Peers = func(m membership.Member) membership.PeerState {
			return membership.PeerState{Up: true, Stalled: m.Node <= c.stalledNodes, Answering: m.Node == c.answering}
		}
		var candidacy Candidacy
		began := time.Unix(1, 0)
		candidacy.Check(began, f)
		for _, at := range []struct {
			after time.Duration
			want  bool
		}{{time.Second, c.soon}, {repairDelay, c.later}} {
			votes := !candidacy.Abstains(began.Add(at.after), f)
			action, _ := candidacy.Check(began.Add(at.after), f)
			if votes != at.want || (action == PreVote) != at.want {
				t.Errorf("%s, after %v: it votes is %v, and its action is %v", name, at.after, votes, action)
			}
		}
	}
}
