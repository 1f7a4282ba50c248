package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"millrace/replication"
)

func TestDiagnose(t *testing.T) {
	member := func(id NodeID) replication.Member { return replication.Member{Node: id, Directory: "d"} }
	three := []replication.Member{member(1), member(2), member(3)}
	type reports = []replication.Report
	at := func(id NodeID, term, index uint64) replication.Report {
		return replication.Report{Member: member(id), Term: term, LastTerm: term, LastIndex: index, Members: replication.Membership{Voters: three}}
	}
	suspect := func(r replication.Report) replication.Report { r.Suspect = true; return r }
	durable := func(r replication.Report) replication.Report { r.DurableRule, r.KeptSynced = true, r.Suspect; return r }
	blank := func(id NodeID) replication.Report { return replication.Report{Member: member(id)} }
	failed := func(id NodeID) replication.Report { return replication.Report{Member: member(id), Failure: "damaged"} }
	for name, tc := range map[string]struct {
		hosts   int
		up      []NodeID
		reports reports
		want    string // the best node, the term, who is awaited, and the start of the reason
	}{
		"a majority":              {3, []NodeID{1, 2}, reports{at(1, 1, 5), at(2, 1, 7)}, "none 0 [] electing"},
		"every voter, suspect":    {3, []NodeID{1, 2, 3}, reports{suspect(at(1, 1, 5)), suspect(at(2, 1, 7)), suspect(at(3, 1, 2))}, "none 0 [] electing"},
		"a replica yet to open":   {3, []NodeID{1, 2}, reports{at(1, 1, 5)}, "none 0 [] electing"},
		"a minority":              {3, []NodeID{2}, reports{at(2, 4, 7)}, "2 4 [1 3] waiting for node 1 or 3: too few"},
		"a suspect's longer log":  {3, []NodeID{1, 2}, reports{at(1, 1, 5), suspect(at(2, 1, 7))}, "2 1 [3] waiting for node 3: the replicas that run may"},
		"one intact vote":         {3, []NodeID{1, 2}, reports{durable(at(1, 1, 5)), durable(suspect(at(2, 1, 7)))}, "none 0 [] electing"},
		"no intact vote":          {3, []NodeID{1, 2}, reports{durable(suspect(at(1, 1, 5))), durable(suspect(at(2, 1, 7)))}, "2 1 [3] waiting"},
		"a later term":            {3, []NodeID{1, 2}, reports{suspect(at(1, 1, 9)), at(2, 2, 7)}, "2 2 [3] waiting"},
		"equal logs":              {3, []NodeID{1, 2}, reports{suspect(at(1, 1, 7)), at(2, 1, 7)}, "2 1 [3] waiting"},
		"one failed and one away": {3, []NodeID{1, 2}, reports{failed(1), at(2, 1, 7)}, "2 1 [1 3] waiting"},
		"every voter up, failed":  {3, []NodeID{1, 2, 3}, reports{failed(1), failed(2), at(3, 1, 7)}, "none 1 [1 2] the replica on node 1 has failed"},
		"nothing in reach":        {1, nil, nil, "none 0 [1] waiting for node 1"},
		"wiped":                   {1, []NodeID{1}, reports{blank(1)}, "1 0 [1] every copy was on a disk"},
		"moving off a dead node":  {2, []NodeID{1}, reports{blank(1)}, "1 0 [2] waiting for node 2"},
		"moving off a failed one": {2, []NodeID{1, 2}, reports{blank(1), failed(2)}, "none 0 [2] the replica on node 2"},
	} {
		d := Evidence{three[:tc.hosts], tc.reports, func(m replication.Member) bool { return slices.Contains(tc.up, m.Node) }}.Diagnose()
		best := "none"
		if d.Best != nil {
			best = fmt.Sprint(d.Best.Member.Node)
		}
		if got := fmt.Sprintf("%s %d %v %s", best, d.Term, d.Awaited, d.Why); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestDiagnoseWithAWitness(t *testing.T) {
	member := func(id NodeID) replication.Member { return replication.Member{Node: id, Directory: "d"} }
	voters := []replication.Member{member(1), member(2), member(3).AsWitness()}
	replica := replication.Report{Member: member(1), LastTerm: 1, LastIndex: 5, DurableRule: true, Members: replication.Membership{Voters: voters}}
	witness := func(lastIndex uint64) replication.Report {
		return replication.Report{Member: voters[2], LastTerm: 1, LastIndex: lastIndex}
	}
	for name, tc := range map[string]struct {
		reports []replication.Report
		want    string // the best node, and who is awaited
	}{
		"a replica and the witness": {[]replication.Report{replica, witness(2)}, "none []"},
		"a replica that is behind":  {[]replication.Report{replica, witness(9)}, "1 [2]"},
		"a replica alone":           {[]replication.Report{replica}, "1 [2 3]"},
		"the witness alone":         {[]replication.Report{witness(2)}, "none [1 2]"},
	} {
		d := Evidence{voters[:2], tc.reports, func(m replication.Member) bool { return reported(tc.reports, m) }}.Diagnose()
		best := "none"
		if d.Best != nil {
			best = fmt.Sprint(d.Best.Member.Node)
		}
		if got := fmt.Sprint(best, " ", d.Awaited); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestDiagnoseAroundAMove(t *testing.T) {
	members := func(ids ...NodeID) (list []replication.Member) {
		for _, id := range ids {
			list = append(list, replication.Member{Node: id, Directory: "d"})
		}
		return list
	}
	for name, tc := range map[string]struct {
		hosts, voters, running []replication.Member
		down                   []NodeID
		want                   string // who is awaited, and the start of the reason
	}{
		"two votes on one node": {
			members(1, 3, 2), append(members(1, 2, 3), members(3)[0].AsWitness()), members(1, 2),
			[]NodeID{3},
			"[3] waiting for node 3: too few",
		},
		"a log from before the move": {members(1, 4, 5), members(1, 2, 3), members(1), []NodeID{4, 5}, "[4 5] waiting for node 4 or 5"},
		"every voter deleted":        {members(4), members(2), members(4), nil, "[2] the replicas that run need the vote of node 2"},
	} {
		e := Evidence{Hosts: tc.hosts, Up: func(m replication.Member) bool { return !slices.Contains(tc.down, m.Node) }}
		for _, m := range tc.running {
			e.Reports = append(e.Reports, replication.Report{Member: m, LastTerm: 1, LastIndex: 5, Members: replication.Membership{Voters: tc.voters}})
		}
		d := e.Diagnose()
		if got := fmt.Sprint(d.Awaited, " ", d.Why); !strings.HasPrefix(got, tc.want) || d.Best == nil {
			t.Errorf("%s: got %q and the best replica %v, want %q and one", name, got, d.Best, tc.want)
		}
	}
}

func TestDiagnoseAnOnlyVoterThatWasGivenUp(t *testing.T) {
	one, two, witness := replication.Member{Node: 1}, replication.Member{Node: 2}, replication.Member{Node: 3, Witness: true}
	members := replication.Membership{Voters: []replication.Member{one}, Learners: []replication.Member{two, witness}}
	reports := []replication.Report{{Member: one, Term: 2, LastTerm: 2, LastIndex: 5, Members: members}, {Member: witness, Term: 1001}}
	d := Evidence{[]replication.Member{one, two}, reports, func(m replication.Member) bool { return m != two }}.Diagnose()
	if d.Best == nil || d.Term != 1001 || !slices.Equal(d.Awaited, []NodeID{2}) {
		t.Errorf("got %+v", d)
	}
}
