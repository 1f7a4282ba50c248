package follower

import (
	"testing"

	"millrace/replication/membership"
)

func TestAWithdrawnVoterMakesOnlyASoundMajoritySyncOnly(t *testing.T) {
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
