package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"millrace/broker/metadata"
)

func always(NodeID) bool { return true }

// cluster has one node, numbered from 1, for each rack name.
func cluster(racks ...string) *metadata.State {
	s := &metadata.State{Nodes: map[NodeID]metadata.Node{}, Topics: map[string]*metadata.Topic{}}
	for _, rack := range racks {
		join(s, rack)
	}
	return s
}

func join(s *metadata.State, rack string) {
	id := NodeID(len(s.Nodes) + 1)
	s.Nodes[id] = metadata.Node{Member: metadata.Member{Node: id, Directory: "d"}, Rack: rack}
}

func addTopic(s *metadata.State, name string, partitions []metadata.Partition) {
	s.Topics[name] = &metadata.Topic{Name: name, ID: metadata.TopicID{byte(len(s.Topics) + 1)}, Partitions: partitions}
}

func drawCluster(t *rapid.T, least int, racked bool) *metadata.State {
	names := []string{""}
	if racked {
		names = []string{"a", "b", "c"}
	}
	return cluster(rapid.SliceOfN(rapid.SampledFrom(names), least, 7).Draw(t, "racks")...)
}

// scatter adds topics that are placed anyhow, often on only the first few nodes.
func scatter(t *rapid.T, s *metadata.State, topics, maxFactor int) {
	for i := range topics {
		factor := rapid.IntRange(1, maxFactor).Draw(t, "factor")
		among := s.NodeIDs()[:rapid.IntRange(factor, len(s.Nodes)).Draw(t, "among")]
		partitions := make([]metadata.Partition, rapid.IntRange(1, 20).Draw(t, "partitions"))
		for j := range partitions {
			partitions[j].Replicas, _ = s.Members(rapid.Permutation(among).Draw(t, "order")[:factor])
		}
		addTopic(s, fmt.Sprint("t", i), partitions)
	}
}

func partitionsOf(s *metadata.State) (all []metadata.Partition) {
	for _, topic := range s.Topics {
		all = append(all, topic.Partitions...)
	}
	return all
}

func tally(partitions []metadata.Partition) load {
	counts := newLoad()
	for _, p := range partitions {
		counts.add(p.Replicas)
	}
	return counts
}

func wantEven(t *rapid.T, s *metadata.State, what string, counts map[NodeID]int, slack int) {
	var all []int
	for _, id := range eligible(s) {
		all = append(all, counts[id])
	}
	if slices.Max(all)-slices.Min(all) > slack {
		t.Fatalf("%s are uneven: %v", what, all)
	}
}

func racksOf(s *metadata.State, nodes []NodeID) int {
	racks := map[string]bool{}
	for _, id := range nodes {
		racks[s.Nodes[id].Rack] = true
	}
	return len(racks)
}

func wantRacks(t *rapid.T, s *metadata.State, partitions []metadata.Partition) {
	for _, p := range partitions {
		if got, want := racksOf(s, metadata.NodesOf(p.Replicas)), min(len(p.Replicas), racksOf(s, eligible(s))); got != want {
			t.Fatalf("%v are in %d racks, want %d", p.Replicas, got, want)
		}
	}
}

// carryOut returns the state after a plan, and how many replicas each node is sent.
func carryOut(t *rapid.T, s *metadata.State, moves []metadata.Move, err error) (*metadata.State, map[NodeID]int) {
	if err != nil {
		t.Fatal(err)
	}
	sent := map[NodeID]int{}
	for _, move := range moves {
		for _, id := range move.Nodes {
			if !s.TopicByID(move.Topic).Partitions[move.Partition].HostedBy(s.Nodes[id].Member) {
				sent[id]++
			}
		}
	}
	if len(moves) > 0 {
		if s, err = s.Apply(metadata.Command{Reassign: moves}); err != nil {
			t.Fatal(err)
		}
	}
	return s, sent
}

func rebalanced(t *rapid.T, s *metadata.State, goal Goal) (*metadata.State, map[NodeID]int) {
	moves, err := Rebalance(s, goal, always)
	next, sent := carryOut(t, s, moves, err)
	if again, err := Rebalance(next, goal, always); err != nil || len(again) > 0 {
		t.Fatalf("a second plan has %v, %v", again, err)
	}
	return next, sent
}

func sum(counts map[NodeID]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

func TestNewTopicsAreSpread(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racked := rapid.Bool().Draw(t, "racked")
		s := drawCluster(t, 1, racked)
		scatter(t, s, rapid.IntRange(0, 2).Draw(t, "topics"), len(s.Nodes))
		partitions, err := NewPlanner(s, nil, always).Place(rapid.IntRange(1, 40).Draw(t, "count"), rapid.IntRange(1, len(s.Nodes)).Draw(t, "replicas"))
		if err != nil {
			t.Fatal(err)
		}
		wantRacks(t, s, partitions)
		wantEven(t, s, "leaders", tally(partitions).leaders, 1)
		if !racked {
			wantEven(t, s, "replicas", tally(partitions).replicas, 1)
		}
	})
}

func TestRebalanceEvensOutTopicsAndTheCluster(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawCluster(t, 1, false)
		scatter(t, s, rapid.IntRange(1, 5).Draw(t, "topics"), len(s.Nodes))
		goal := Goal{Factor: rapid.IntRange(0, len(s.Nodes)).Draw(t, "new factor")}
		next, _ := rebalanced(t, s, goal)
		for name, topic := range next.Topics {
			counts := tally(topic.Partitions)
			wantEven(t, next, "a topic's replicas", counts.replicas, 1)
			wantEven(t, next, "a topic's leaders", counts.leaders, 1)
			if want := cmp.Or(goal.Factor, len(s.Topics[name].Partitions[0].Replicas)); sum(counts.replicas) != want*len(topic.Partitions) {
				t.Fatalf("%s does not have %d replicas", name, want)
			}
		}
		wantEven(t, next, "all replicas", tally(partitionsOf(next)).replicas, 1)
		if goal.Factor == len(s.Nodes) {
			wantEven(t, next, "all leaders", tally(partitionsOf(next)).leaders, 1)
		}
	})
}

func TestRebalanceCopiesNoMoreThanItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawCluster(t, 1, false)
		scatter(t, s, 1, len(s.Nodes))
		before := tally(partitionsOf(s)).replicas
		floor, short, over := sum(before)/len(s.Nodes), 0, 0
		for id := range s.Nodes {
			short, over = short+max(0, floor-before[id]), over+max(0, before[id]-floor-1)
		}
		if _, sent := rebalanced(t, s, Goal{}); sum(sent) != max(short, over) {
			t.Fatalf("from %v it copies %v, where %d would do", before, sent, max(short, over))
		}
	})
}

func TestRebalanceUsesEveryRack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawCluster(t, 1, true)
		scatter(t, s, 3, len(s.Nodes))
		next, _ := rebalanced(t, s, Goal{Factor: rapid.IntRange(0, len(s.Nodes)).Draw(t, "new factor")})
		wantRacks(t, next, partitionsOf(next))
	})
}

func TestRebalanceKeepsToItsTopicAndToFitNodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawCluster(t, 2, rapid.Bool().Draw(t, "racked"))
		scatter(t, s, 3, len(s.Nodes))
		moves, err := Rebalance(s, Goal{Topic: "t1"}, func(id NodeID) bool { return id != 2 })
		next, sent := carryOut(t, s, moves, err)
		if sent[2] > 0 || next.Topics["t0"] != s.Topics["t0"] || next.Topics["t2"] != s.Topics["t2"] {
			t.Fatalf("got %v", moves)
		}
	})
}

func drained(s *metadata.State, id NodeID) *metadata.State {
	next, _ := s.Apply(metadata.Command{Drain: &metadata.Drain{Node: id, Draining: true}})
	return next
}

func TestEvacuateCopiesOnlyTheDrainingNodesReplicas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawCluster(t, 2, true)
		scatter(t, s, 3, len(s.Nodes)-1)
		s, _ = rebalanced(t, s, Goal{})
		s = drained(s, 1)
		moves, err := Evacuate(s, always, always)
		next, _ := carryOut(t, s, moves, err)
		before, after := tally(partitionsOf(s)).replicas, tally(partitionsOf(next)).replicas
		if len(moves) != before[1] || after[1] != 0 || sum(after) != sum(before) {
			t.Fatalf("%d moves took %v to %v", len(moves), before, after)
		}
		wantRacks(t, next, partitionsOf(next))
	})
}

func TestPlansForAwkwardClusters(t *testing.T) {
	placedOn := func(nodes int, name string, replicas ...NodeID) *metadata.State {
		s := cluster(make([]string, nodes)...)
		members, _ := s.Members(replicas)
		addTopic(s, name, []metadata.Partition{{Replicas: members}})
		return s
	}
	not := func(down ...NodeID) func(NodeID) bool {
		return func(id NodeID) bool { return !slices.Contains(down, id) }
	}
	want := func(text string) func([]metadata.Move, error) {
		return func(moves []metadata.Move, err error) {
			t.Helper()
			if got := fmt.Sprint(moves, err); !strings.Contains(got, text) {
				t.Errorf("got %s, want %s", got, text)
			}
		}
	}
	want("needs 3 nodes for its replicas, and would have 2")(Evacuate(drained(placedOn(3, "t", 1, 2, 3), 1), always, always))
	want("on node 4, which is down")(Evacuate(drained(placedOn(4, "t", 1, 2, 3), 1), not(4), not(4)))
	want(" [4 2 5]}]")(Evacuate(drained(placedOn(5, "t", 1, 2, 3), 1), not(3), not(3)))
	want(" [2 3]}]")(Evacuate(drained(placedOn(3, "__consumer_offsets", 1, 2, 3), 1), always, always))
	want(" [2]}]")(Evacuate(drained(placedOn(3, "__consumer_offsets", 1, 2, 3), 1), not(1, 3), not(1, 3)))
	want(" [2 3]}]")(Evacuate(drained(placedOn(3, "__consumer_offsets", 1, 2, 3), 1), not(1), not(1)))
	want(" [2 3]}]")(Evacuate(drained(placedOn(3, "__consumer_offsets", 1, 2, 3), 1), not(3), not(3)))
	want(" [4 2 5]}]")(Evacuate(drained(placedOn(5, "__consumer_offsets", 1, 2, 3), 1), not(1, 3), not(1, 3)))
	want(" [2]}]")(Rebalance(placedOn(3, "t", 1, 2, 3), Goal{Factor: 1}, not(1, 3)))
	want("[] <nil>")(Rebalance(placedOn(3, "__consumer_offsets", 1, 2, 3), Goal{Factor: 1}, always))
	want(" [1 2 3]}]")(RaiseInternal(placedOn(3, "__consumer_offsets", 1), "__consumer_offsets", 3, always), nil)
	want("[] <nil>")(RaiseInternal(placedOn(3, "t", 1), "__consumer_offsets", 3, always), nil)
}
