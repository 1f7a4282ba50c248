package placement

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"millrace/broker/metadata"
	"millrace/replication/membership"
)

// fataler is a test, or a run of a property.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func commit(t fataler, s *metadata.State, c metadata.Command) *metadata.State {
	t.Helper()
	next, err := s.Apply(c)
	if err != nil {
		t.Fatalf("%+v: %v", c, err)
	}
	return next
}

// withPairs adds a topic of two replicas to a cluster, which it raises to the version that has witnesses.
func withPairs(t fataler, s *metadata.State, count int) *metadata.State {
	t.Helper()
	partitions, err := NewPlanner(s, nil, always).Place(count, 2)
	if err != nil {
		t.Fatalf("%v", err)
	}
	addTopic(s, "pairs", partitions)
	s.Version = metadata.DurableVersion
	return s
}

// converge applies plans until one is empty, and counts them.
func converge(t fataler, s *metadata.State, plan func(*metadata.State) []metadata.WitnessChoice) (_ *metadata.State, commands int) {
	t.Helper()
	for choices := plan(s); len(choices) > 0; choices = plan(s) {
		s = commit(t, s, metadata.Command{Witnesses: choices})
		commands++
		if commands > 20 {
			t.Fatalf("the plans do not end: %+v", choices)
		}
	}
	return s, commands
}

func among(fit func(NodeID) bool) func(*metadata.State) []metadata.WitnessChoice {
	return func(s *metadata.State) []metadata.WitnessChoice { return Witnesses(s, fit) }
}

func allBut(down NodeID) func(NodeID) bool { return func(id NodeID) bool { return id != down } }

// arriveAll has every leader report, as far as it can.
func arriveAll(t fataler, s *metadata.State) *metadata.State {
	t.Helper()
	completed := []metadata.CompletedMove{}
	for _, topic := range s.Topics {
		for i, p := range topic.Partitions {
			if p.Goal(func(metadata.Member) bool { return true }).Fallback == nil {
				completed = append(completed, metadata.CompletedMove{Topic: topic.ID, Partition: int32(i), Version: p.Version})
			}
		}
	}
	return commit(t, s, metadata.Command{CompleteMoves: completed})
}

func deleteAll(t fataler, s *metadata.State) *metadata.State {
	t.Helper()
	for _, n := range s.Nodes {
		for _, m := range []metadata.Member{n.Member, n.Member.AsWitness()} {
			s = commit(t, s, metadata.Command{Removed: &metadata.Removed{Member: m, Groups: slices.Collect(maps.Keys(s.Removals))}})
		}
	}
	return s
}

func witnessCounts(s *metadata.State) string {
	counts := map[NodeID]int{}
	for _, p := range partitionsOf(s) {
		if p.HasWitness() {
			counts[p.Witness.Node]++
		}
	}
	return fmt.Sprint(counts)
}

func wantWitnesses(t *testing.T, when string, s *metadata.State, want string) {
	t.Helper()
	if got := witnessCounts(s); got != want {
		t.Errorf("%s, the nodes have the witnesses %s, want %s", when, got, want)
	}
}

func TestWitnessesNeedAThirdNodeAndTheVersion(t *testing.T) {
	s, _ := converge(t, withPairs(t, cluster("", ""), 6), among(always))
	wantWitnesses(t, "with two nodes", s, "map[]")
	join(s, "")
	s.Version = metadata.DurableVersion - 1
	s, _ = converge(t, s, among(always))
	wantWitnesses(t, "before the upgrade", s, "map[]")
	s.Version = metadata.DurableVersion
	s, _ = converge(t, s, among(always))
	wantWitnesses(t, "after it", s, "map[3:6]")

	join(s, "")
	s, _ = converge(t, arriveAll(t, s), among(always))
	wantWitnesses(t, "after a fourth has joined", s, "map[3:6]")
	s, _ = converge(t, s, func(s *metadata.State) []metadata.WitnessChoice { return RebalanceWitnesses(s, "", always) })
	wantWitnesses(t, "after a rebalance", s, "map[3:3 4:3]")
}

func TestWhenAWitnessLeavesADeadNode(t *testing.T) {
	joining, _ := converge(t, withPairs(t, cluster("", "", ""), 1), among(always))
	s, _ := converge(t, joining, among(allBut(3)))
	wantWitnesses(t, "with no other node", s, "map[3:1]")
	join(joining, "")
	s, _ = converge(t, joining, among(allBut(3)))
	wantWitnesses(t, "while it joins", s, "map[4:1]")
	s, _ = converge(t, arriveAll(t, joining), among(allBut(3)))
	wantWitnesses(t, "once it votes", s, "map[3:1]")
	s = commit(t, s, metadata.Command{Reassign: []metadata.Move{{Topic: s.Topics["pairs"].ID, Nodes: []NodeID{2, 1}}}})
	s, _ = converge(t, s, among(func(id NodeID) bool { return id < 3 }))
	wantWitnesses(t, "during a move", s, "map[]")
}

func TestWitnessesGoToTheThirdRack(t *testing.T) {
	s, _ := converge(t, withPairs(t, cluster("a", "a", "b", "b", "c", "c"), 60), among(always))
	for _, p := range partitionsOf(s) {
		rack := func(m metadata.Member) string { return s.Nodes[m.Node].Rack }
		if !p.HasWitness() || rack(p.Witness) == rack(p.Replicas[0]) || rack(p.Witness) == rack(p.Replicas[1]) {
			t.Fatalf("replicas %v have the witness %v", p.Replicas, p.Witness)
		}
	}
}

func TestWitnessesAreChosenInBulk(t *testing.T) {
	s, commands := converge(t, withPairs(t, cluster("", "", "", ""), 2*choicesPerCommand+4), among(always))
	wantWitnesses(t, "in the end", s, "map[1:5001 2:5001 3:5001 4:5001]")
	if commands != 3 {
		t.Errorf("it took %d commands, want 3", commands)
	}
}

// Whatever happens in whichever order, nothing runs while it is to be deleted, no target gives a node two votes,
// and in the end each partition of two replicas has one witness.
func TestWitnessesThroughAnyHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, wipes, down := withPairs(t, drawCluster(t, 3, true), 2), 0, membership.NoNode
		node := rapid.SampledFrom(s.NodeIDs())
		t.Repeat(map[string]func(*rapid.T){
			"move": func(t *rapid.T) {
				nodes := rapid.Permutation(s.NodeIDs()).Draw(t, "order")[:rapid.IntRange(1, 3).Draw(t, "factor")]
				s = commit(t, s, metadata.Command{Reassign: []metadata.Move{{Topic: s.Topics["pairs"].ID, Nodes: nodes}}})
			},
			"cancel": func(t *rapid.T) {
				if s.Topics["pairs"].Partitions[0].Moving() {
					s = commit(t, s, metadata.Command{Reassign: []metadata.Move{{Topic: s.Topics["pairs"].ID}}})
				}
			},
			"wipe": func(t *rapid.T) {
				n := s.Nodes[node.Draw(t, "node")]
				wipes++
				n.Member.Directory, n.Versions = fmt.Sprint("wiped", wipes), membership.Supported
				s = commit(t, s, metadata.Command{Register: &n})
			},
			"kill":   func(t *rapid.T) { down = node.Draw(t, "node") },
			"plan":   func(t *rapid.T) { s, _ = converge(t, s, among(allBut(down))) },
			"arrive": func(t *rapid.T) { s = arriveAll(t, s) },
			"delete": func(t *rapid.T) { s = deleteAll(t, s) },
			"":       func(t *rapid.T) { checkRoles(t, s, down) },
		})
		for range 3 {
			s, _ = converge(t, deleteAll(t, arriveAll(t, s)), among(always))
		}
		for _, p := range partitionsOf(arriveAll(t, s)) {
			if !p.Converged() || p.HasWitness() != (len(p.Replicas) == 2) {
				t.Fatalf("it ends as %+v", p)
			}
		}
	})
}

func checkRoles(t *rapid.T, s *metadata.State, down NodeID) {
	topic := s.Topics["pairs"]
	for i, p := range topic.Partitions {
		running := p.Hosts()
		for _, m := range p.Witnesses() {
			running = append(running, m.AsWitness())
		}
		for _, m := range running {
			if slices.Contains(s.Removals[topic.Group(int32(i))], m) || s.Nodes[m.Node].Member != m.Host() {
				t.Fatalf("%v is to be deleted, or is wiped, and runs in %+v", m, p)
			}
		}
		target := p.Goal(func(m metadata.Member) bool { return m.Node != down }).Target(membership.Membership{})
		seen := map[NodeID]bool{}
		for _, m := range target.Voters {
			if !slices.Contains(running, m) || seen[m.Node] {
				t.Fatalf("%v does not run, or shares a node, in the target %v of %+v", m, target, p)
			}
			seen[m.Node] = true
		}
	}
}
