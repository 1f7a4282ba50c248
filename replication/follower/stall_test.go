package follower

import (
	"testing"

	"millrace/replication/membership"
)

func TestAWithdrawnVoterMakesOnlyAHealthyMajoritySyncOnly(t *testing.T) {
	members := membership.Membership{Voters: []membership.Member{{Node: 1}, {Node: 2}, {Node: 3}}}
	for withdrawn, want := range []bool{false, true, false, false} {
		peers := membership.Peers(func(m membership.Member) membership.PeerState {
			stalled := int(m.Node) <= withdrawn
			return membership.PeerState{Up: true, Stalled: stalled, Withdrawn: stalled}
		})
		if got := WantsSyncOnly(members, peers.Among(members.Voters[2], members), false); got != want {
			t.Errorf("with %d of three withdrawn, sync-only is %v", withdrawn, got)
		}
	}
}

func TestASlowMajorityDoesWithoutOnlyAHungVoter(t *testing.T) {
	members := membership.Membership{Voters: []membership.Member{{Node: 1}, {Node: 2}, {Node: 3}}}
	for _, hung := range []bool{false, true} {
		peers := membership.Peers(func(m membership.Member) membership.PeerState {
			return membership.PeerState{Up: true, Stalled: true, Withdrawn: true, Answering: m.Node != 1 || !hung}
		}).Among(members.Voters[2], members)
		if got := WantsSyncOnly(members, peers, false); got != hung || !peers.Up(members.Voters[1]) {
			t.Errorf("where hung is %v, sync-only is %v, and the slow voter is %+v", hung, got, peers(members.Voters[1]))
		}
	}
}
