package metadata

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

// withTopic adds the topic t, of one partition.
func withTopic(t *testing.T, s *State, nodes ...NodeID) *State {
	t.Helper()
	replicas, err := s.Members(nodes)
	if err != nil {
		t.Fatal(err)
	}
	return step(t, s, Command{CreateTopic: &CreateTopic{Topic{Name: "t", ID: TopicID{1}, Partitions: []Partition{{Replicas: replicas}}}, 5}}, nil)
}

func sole(s *State) Partition { return s.Topics["t"].Partitions[0] }

func moveTo(nodes ...NodeID) Command { return Command{Reassign: []Move{{TopicID{1}, 0, nodes}}} }

func arrived(t *testing.T, s *State) *State {
	t.Helper()
	return step(t, s, Command{CompleteMoves: []CompletedMove{{TopicID{1}, 0, sole(s).Version}}}, nil)
}

func wantPlaced(t *testing.T, s *State, want string) {
	t.Helper()
	p := sole(s)
	same(t, "placement", fmt.Sprintf("%v from %v leaving %v deleting %v",
		NodesOf(p.Replicas), NodesOf(p.Previous), NodesOf(p.Leaving), NodesOf(s.Removals[s.Topics["t"].Group(0)])), want)
}

func TestAMoveCanBeRedirectedAndCancelled(t *testing.T) {
	s := withTopic(t, withNodes(t, "", "", "", ""), 1, 2)
	step(t, s, moveTo(), kerr.NoReassignmentInProgress)
	wantPlaced(t, step(t, s, moveTo(1, 2), nil), "[1 2] from [] leaving [] deleting []")

	s = step(t, s, moveTo(1, 3), nil)
	late := Command{CompleteMoves: []CompletedMove{{TopicID{1}, 0, sole(s).Version}, {TopicID{9}, 0, 1}}}
	s = step(t, step(t, s, moveTo(1, 4), nil), late, nil)
	wantPlaced(t, s, "[1 4] from [1 2] leaving [3 2] deleting []")

	s = step(t, s, moveTo(), nil)
	wantPlaced(t, s, "[1 2] from [1 2] leaving [4 3] deleting []")
	wantPlaced(t, arrived(t, s), "[1 2] from [] leaving [] deleting [4 3]")
}

func TestOneBadMoveRefusesTheWholeCommand(t *testing.T) {
	s := withTopic(t, withNodes(t, "", ""), 1)
	for _, nodes := range [][]NodeID{{}, {3}, {2, 2}} {
		step(t, s, moveTo(nodes...), kerr.InvalidReplicaAssignment)
	}
	good := Move{TopicID{1}, 0, []NodeID{2}}
	for _, bad := range []Move{{TopicID{1}, 1, good.Nodes}, {TopicID{1}, -1, good.Nodes}, {TopicID{2}, 0, good.Nodes}} {
		step(t, s, Command{Reassign: []Move{good, bad}}, kerr.UnknownTopicOrPartition)
	}
}

func TestAnInitialReplicaThatReturnsBeginsWithNoMembership(t *testing.T) {
	s := withTopic(t, withNodes(t, "", ""), 1)
	s = step(t, s, moveTo(2), nil)
	same(t, "an initial replica's membership", sole(s).InitialMembership(member(1)).Voters, []Member{member(1)})
	same(t, "the newcomer's", sole(s).InitialMembership(member(2)).Voters, nil)

	s = arrived(t, s)
	step(t, s, moveTo(1), kerr.InvalidReplicaAssignment) // cluster version 1 cannot defer it
	s = step(t, s, Command{Removed: &Removed{member(1), []string{s.Topics["t"].Group(0)}}}, nil)
	same(t, "its membership on its return", sole(step(t, s, moveTo(1), nil)).InitialMembership(member(1)).Voters, nil)
}

func TestAWipedNodeKeepsItsAssignments(t *testing.T) {
	wiped := nodeIn(2, "")
	wiped.Member.Directory = "second"
	s := withTopic(t, withNodes(t, "", "", ""), 1, 2)

	replaced := step(t, s, Command{Register: wiped}, nil)
	same(t, "replicas", sole(replaced).Replicas, []Member{member(1), wiped.Member})
	same(t, "initial membership", sole(replaced).InitialMembership(wiped.Member).Voters, nil)
	wantPlaced(t, replaced, "[1 2] from [1 2] leaving [] deleting []")

	leaving := step(t, step(t, s, moveTo(1, 3), nil), Command{Register: wiped}, nil)
	same(t, "what the old directory hosts", leaving.Hosted(member(2)), 0)
	same(t, "replicas after a cancel", sole(step(t, leaving, moveTo(), nil)).Replicas, []Member{member(1), wiped.Member})
}

func TestMinInSyncIsCappedAtTheReplicasBeforeAMove(t *testing.T) {
	one, three := make([]Member, 1), make([]Member, 3)
	for name, c := range map[string]struct {
		partition Partition
		want      int
	}{
		"one replica":    {Partition{Replicas: one}, 1},
		"three replicas": {Partition{Replicas: three}, 2},
		"growing":        {Partition{Previous: one, Replicas: three}, 1},
		"shrinking":      {Partition{Previous: three, Replicas: one}, 2},
		"moving":         {Partition{Previous: one, Replicas: one, Leaving: one}, 1},
	} {
		if got := c.partition.MinInSync(2); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
