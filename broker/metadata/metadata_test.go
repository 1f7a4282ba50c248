package metadata

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
)

var one = Member{Node: 1, Directory: "a"}

func loneNode() *State { return &State{Nodes: map[NodeID]Node{1: {Member: one}}} }

func encoded(t *testing.T, s *State) string {
	t.Helper()
	data, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// step applies a command, and checks that the earlier state is as it was and the later one can be stored.
func step(t *testing.T, s *State, c Command, want error) *State {
	t.Helper()
	before := encoded(t, s)
	next, err := s.Apply(c)
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
	if d := cmp.Diff(before, encoded(t, s)); d != "" {
		t.Fatalf("Apply changed its receiver: %s", d)
	}
	if err != nil {
		return s
	}
	restored := new(State)
	if err := json.Unmarshal([]byte(encoded(t, next)), restored); err != nil {
		t.Fatal(err)
	}
	return restored
}

func placed(count int) (partitions []Partition) {
	for range count {
		partitions = append(partitions, Partition{Replicas: []Member{one}})
	}
	return partitions
}

func create(name string, id byte, count int) Command {
	return Command{CreateTopic: &CreateTopic{Topic{Name: name, ID: TopicID{id}, Partitions: placed(count)}, 5}}
}

func TestCommandsThatRaceHaveOneWinner(t *testing.T) {
	s := step(t, loneNode(), create("a.b", 1, 2), nil)
	step(t, s, create("a.b", 2, 1), kerr.TopicAlreadyExists)
	step(t, s, create("a_b", 2, 1), kerr.InvalidTopicException)
	step(t, s, create("c", 2, 4), kerr.PolicyViolation)

	grow := Command{AddPartitions: &AddPartitions{TopicID{1}, 2, placed(1), 5}}
	s = step(t, s, grow, nil)
	step(t, s, grow, ErrStale)

	reserve := Command{ReserveProducerIDs: &ReserveProducerIDs{0, 10}}
	s = step(t, s, reserve, nil)
	step(t, s, reserve, ErrStale)
	if s.PartitionCount() != 3 || s.NextProducerID != 10 {
		t.Fatalf("got %s", encoded(t, s))
	}
}

func TestDeletionOrdersStandUntilCarriedOut(t *testing.T) {
	s := step(t, loneNode(), create("t", 1, 2), nil)
	old := s.Topics["t"]
	remove := Command{DeleteTopic: &DeleteTopic{TopicID{1}}}
	s = step(t, step(t, s, remove, nil), create("t", 2, 1), nil)
	step(t, s, remove, kerr.UnknownTopicOrPartition)
	if len(s.Removals) != 2 || s.Removals[s.Topics["t"].Group(0)] != nil {
		t.Fatalf("got %s", encoded(t, s))
	}
	s = step(t, s, Command{Removed: &Removed{Member{Node: 1, Directory: "other"}, []string{old.Group(0)}}}, nil)
	s = step(t, s, Command{Removed: &Removed{one, []string{old.Group(1)}}}, nil)
	if len(s.Removals) != 1 || s.Removals[old.Group(0)] == nil {
		t.Fatalf("got %s", encoded(t, s))
	}
}
