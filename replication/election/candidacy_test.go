package election

import (
	"testing"
	"time"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

var voters = []membership.Member{{Node: 1}, {Node: 2}, {Node: 3}}

// leaderless is what the first of three live voters knows.
func leaderless() Facts {
	record, saved := raftlog.Bootstrap(membership.Membership{Voters: voters}, "")
	return Facts{
		Self: voters[0], Term: 1, Log: raftlog.View{Meta: record.Meta, Applied: &saved.Applied}, Integrity: raftlog.Intact,
		Peers: func(m membership.Member) membership.PeerState { return membership.PeerState{Up: m.Node > 0} },
	}
}

func TestElectionsThatTimeOutGetLonger(t *testing.T) {
	var c Candidacy
	now, f := time.Unix(1, 0), leaderless()
	for _, limit := range []time.Duration{Timeout, 2 * Timeout, 4 * Timeout, 8 * Timeout, 8 * Timeout} {
		c.BecomeCandidate(now, f)
		now = now.Add(limit)
		before, _ := c.Check(now, f)
		after, _ := c.Check(now.Add(time.Second), f)
		if before != Wait || after != StepDown {
			t.Fatalf("at %v the action is %d, and a second later %d", limit, before, after)
		}
		c.EndCampaign()
	}
}

func TestPreVoteLapsesOnceTheReplicaHasVotedForAnother(t *testing.T) {
	var c Candidacy
	now, f := time.Unix(1, 0), leaderless()
	if !c.MayCampaign(now, f, f.Term) {
		t.Fatal("it may not campaign")
	}
	c.DeferTo(now, voters[1])
	if c.MayCampaign(now, f, f.Term) {
		t.Fatal("it would depose the candidate that has its vote")
	}
}

func TestOnlyAnIdleGroupWaitsForABackloggedNode(t *testing.T) {
	for _, c := range []struct {
		idle, backlogged bool
		want             time.Duration
	}{{true, true, backlogStagger}, {true, false, stagger}, {false, true, stagger}} {
		f := leaderless()
		f.Self, f.Idle = voters[1], c.idle
		f.Peers = func(membership.Member) membership.PeerState {
			return membership.PeerState{Up: true, Backlogged: c.backlogged}
		}
		if action, wait := new(Candidacy).Check(time.Unix(1, 0), f); action != Wait || wait != c.want {
			t.Errorf("%+v: the action is %d, for %v", c, action, wait)
		}
	}
}
