package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"millrace/replication"
)

// Evidence is what can be learnt of a group that has no leader.
type Evidence struct {
	Hosts   []replication.Member // who should run a replica, the preferred leader first
	Reports []replication.Report // of replicas and witnesses; one that could not be opened has only its Failure
	Up      func(replication.Member) bool
}

// Diagnosis is why a group has no leader.
type Diagnosis struct {
	Why     string
	Awaited []NodeID
	// Best is the replica with which to go on. It is nil unless the group is stuck because
	// replicas that it needs are out of reach.
	Best *replication.Report
	Term uint64 // the highest known
}

// Electing is the reason of a group that needs no help.
const Electing = "electing a leader"

// Diagnose tells a group that is stuck from one that will elect a leader by itself.
func (e Evidence) Diagnose() (d Diagnosis) {
	var running []replication.Report
	var failures []string
	for _, r := range e.Reports {
		d.Term = max(d.Term, r.Term)
		if r.Failure == "" {
			running = append(running, r)
		} else {
			failures = append(failures, fmt.Sprintf("the replica on node %d has failed: %s", r.Member.Node, r.Failure))
		}
	}
	unopened := func(m replication.Member) bool { return e.Up(m) && !reported(e.Reports, m) }
	replicas := slices.DeleteFunc(slices.Clone(running), func(r replication.Report) bool { return r.Member.Witness })
	electable := func(r replication.Report) bool { return r.Leads || r.WouldWin(running) }
	if slices.ContainsFunc(replicas, electable) || slices.ContainsFunc(e.Hosts, unopened) {
		return Diagnosis{Why: Electing, Awaited: awaitedBy(running)}
	}
	voters := e.Hosts
	if len(replicas) > 0 {
		d.Best = new(slices.MaxFunc(replicas, e.compare))
		if d.Best.LastIndex > 0 {
			voters = d.Best.Members.Voters
		}
	}
	absent := slices.DeleteFunc(slices.Clone(voters), func(m replication.Member) bool { return reported(running, m) })
	deleted := slices.DeleteFunc(slices.Clone(absent), func(m replication.Member) bool { return m.Witness || !unopened(m) })
	missing := nodesOf(slices.DeleteFunc(slices.Clone(e.Hosts), e.Up))
	d.Awaited = nodesOf(absent)
	switch away := slices.ContainsFunc(voters, e.down); {
	case len(deleted) > 0 && (away || len(failures) == 0 || len(missing) > 0):
		// The best log is from before a move, so the replicas to wait for are those of the placement.
		d.Why = fmt.Sprintf("the replicas that run need the vote of node %d, which no longer has the partition", deleted[0].Node)
		if len(missing) > 0 {
			d.Why, d.Awaited = replication.Explain(missing, false)+"; "+d.Why, missing
		}
		d.Why = strings.Join(append([]string{d.Why}, failures...), "; ")
	case away:
		majority := d.Best != nil && d.Best.LastIndex > 0 && len(voters)-len(absent) > len(voters)/2
		d.Why = strings.Join(slices.Concat([]string{replication.Explain(d.Awaited, majority)}, e.replaced(voters), failures), "; ")
	case len(failures) > 0:
		d.Why, d.Best = strings.Join(failures, "; "), nil
	case d.Best != nil && d.Best.LastIndex == 0:
		d.Why = "every copy was on a disk that has been wiped or replaced; put that back, or see millrace cluster recover"
		for _, m := range voters {
			d.Awaited = append(d.Awaited, m.Node)
		}
	case d.Best != nil && d.Best.Members.OnlyVoter(d.Best.Member) && !electable(*d.Best):
		d.Why, d.Awaited = "waiting for the replica with which millrace cluster recover went on", missing
	default:
		d.Why, d.Best = Electing, nil
	}
	return d
}

func (e Evidence) down(m replication.Member) bool { return !e.Up(m) }

// compare prefers, among equal logs, one that is not suspect, and then the better placed.
func (e Evidence) compare(a, b replication.Report) int {
	rank := func(r replication.Report) int {
		place := slices.Index(e.Hosts, r.Member)
		if place < 0 {
			place = len(e.Hosts)
		}
		if r.Suspect {
			return place + len(e.Hosts) + 1
		}
		return place
	}
	return cmp.Or(replication.CompareLogs(a, b), rank(b)-rank(a))
}

// replaced explains why a node that is up may still be awaited.
func (e Evidence) replaced(voters []replication.Member) (notes []string) {
	for _, m := range voters {
		if !e.Up(m) && slices.ContainsFunc(e.Reports, func(r replication.Report) bool { return r.Member.Node == m.Node }) {
			notes = append(notes, fmt.Sprintf("node %d has come back with another data directory", m.Node))
		}
	}
	return notes
}

func reported(reports []replication.Report, m replication.Member) bool {
	return slices.ContainsFunc(reports, func(r replication.Report) bool { return r.Member == m })
}

func awaitedBy(reports []replication.Report) (nodes []NodeID) {
	for _, r := range reports {
		nodes = append(nodes, r.Awaited...)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func nodesOf(members []replication.Member) (nodes []NodeID) {
	for _, m := range members {
		nodes = append(nodes, m.Node)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
