package election

import (
	"testing"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

func TestTally(t *testing.T) {
	// Each letter is a voter's answer, the candidate's own first.
	answers := map[rune]wire.Answer{
		'I': wire.Vote(true, 1, raftlog.Intact),
		'S': wire.Vote(true, 1, raftlog.Suspect),
		'D': wire.Vote(true, 1, raftlog.Damaged),
		'2': {Granted: true, Suspect: true}, // a suspect of cluster version 2, which may be damaged
		'W': wire.WitnessVote(true, 1),
		'w': {}, // a witness that does not answer
		'-': wire.Vote(false, 1, raftlog.Intact),
	}
	const lost, won, wonWithPossibleLoss = "lost", "won", "won with a possible loss"
	for _, c := range []struct{ votes, durable, before string }{
		{"I", won, won},
		{"S", wonWithPossibleLoss, wonWithPossibleLoss},
		{"I-", lost, lost},
		{"SI", won, wonWithPossibleLoss},
		{"II-", won, won},
		{"I--", lost, lost},
		{"SI-", won, lost},
		{"SS-", lost, lost},
		{"ID-", lost, lost},
		{"I2-", lost, lost},
		{"DSI", won, wonWithPossibleLoss},
		{"SSS", wonWithPossibleLoss, wonWithPossibleLoss},
		{"IDD", wonWithPossibleLoss, wonWithPossibleLoss},
		{"II--", lost, lost},
		{"S-S-I", won, lost},
		{"IIDD-", lost, lost},
		{"I-W", won, lost},
		{"S-W", lost, lost},
		{"IDW", won, wonWithPossibleLoss},
		{"SSw", wonWithPossibleLoss, wonWithPossibleLoss},
		{"Iw", lost, lost},
	} {
		for durableRule, want := range map[bool]string{true: c.durable, false: c.before} {
			applied := raftlog.Applied{Index: 1, DurableRule: durableRule}
			for node, vote := range c.votes {
				voter := membership.Member{Node: membership.NodeID(node), Witness: vote == 'W' || vote == 'w'}
				applied.Members.Voters = append(applied.Members.Voters, voter)
			}
			tally := NewTally(Facts{
				Log: raftlog.View{Meta: raftlog.MetaEntries{{Index: 1}}, Applied: &applied}, Integrity: answers[rune(c.votes[0])].Integrity(),
			})
			for _, vote := range c.votes[1:] {
				tally.Add(answers[vote])
			}
			got := lost
			if tally.CoversCommitted() {
				got = won
			} else if tally.Won() {
				got = wonWithPossibleLoss
			}
			if got != want || !tally.Decided() {
				t.Errorf("%s with durableRule=%v: %s and decided=%v, want %s", c.votes, durableRule, got, tally.Decided(), want)
			}
		}
	}
}
