package metadata

import (
	"fmt"
	"strings"
	"testing"

	"millrace/replication/membership"

	"github.com/google/go-cmp/cmp"
)

func member(id NodeID) Member { return Member{Node: id, Directory: "first"} }

func nodeIn(id NodeID, rack string) *Node {
	return &Node{Member: member(id), Rack: rack, Versions: membership.Versions{Oldest: 1, Newest: 1}}
}

func withNodes(t *testing.T, racks ...string) *State {
	t.Helper()
	s := new(State)
	for i, rack := range racks {
		s = step(t, s, Command{Register: nodeIn(NodeID(i+1), rack)}, nil)
	}
	return s
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if d := cmp.Diff(want, got); d != "" {
		t.Errorf("%s (-want +got):\n%s", what, d)
	}
}

func refused(t *testing.T, s *State, c Command, why string) {
	t.Helper()
	if _, err := s.Apply(c); !strings.Contains(fmt.Sprint(err), why) {
		t.Errorf("got error %v, want %q", err, why)
	}
}

func TestVotersAreOneThreeOrFive(t *testing.T) {
	for i, want := range []int{1, 1, 3, 3, 5, 5, 5} {
		members := withNodes(t, make([]string, i+1)...).Controllers()
		same(t, "voters and learners", [2]int{len(members.Voters), len(members.Learners)}, [2]int{want, i + 1 - want})
	}
}

func TestARemovedVoterIsReplacedFromANewRack(t *testing.T) {
	s := withNodes(t, "a", "a", "a", "b", "b", "a", "c")
	next := step(t, s, Command{RemoveNode: &RemoveNode{1}}, nil)
	same(t, "voters", next.Voters, []NodeID{2, 3, 4, 5, 7})
	same(t, "the version rises", next.NodesVersion > s.NodesVersion, true)
}

func TestRemovalIsForGood(t *testing.T) {
	s := withTopic(t, withNodes(t, "", ""), 1)
	refused(t, s, Command{RemoveNode: &RemoveNode{3}}, "no node 3")
	refused(t, s, Command{RemoveNode: &RemoveNode{1}}, "drain it first")
	s = step(t, s, moveTo(2), nil)
	refused(t, s, Command{RemoveNode: &RemoveNode{1}}, "drain it first")
	s = step(t, arrived(t, s), Command{RemoveNode: &RemoveNode{1}}, nil)
	same(t, "orders to delete", len(s.Removals), 0)
	refused(t, s, Command{RemoveNode: &RemoveNode{2}}, "only one")

	returning := nodeIn(1, "")
	step(t, s, Command{Register: returning}, ErrNodeRefused)
	returning.Member.Directory = "empty"
	same(t, "nodes", step(t, s, Command{Register: returning}, nil).NodeIDs(), []NodeID{1, 2})
}

func TestDrainingOutlastsARestart(t *testing.T) {
	s := step(t, withNodes(t, "", ""), Command{Drain: &Drain{2, true}}, nil)
	same(t, "is known as it describes itself", s.Has(*nodeIn(2, "")), true)
	s = step(t, s, Command{Register: nodeIn(2, "moved")}, nil)
	same(t, "draining", s.Nodes[2].Draining, true)
	same(t, "draining after a cancel", step(t, s, Command{Drain: &Drain{2, false}}, nil).Nodes[2].Draining, false)
	refused(t, s, Command{Drain: &Drain{3, true}}, "no node 3")
}

func TestTheVersionRisesOnceEveryNodeHasIt(t *testing.T) {
	s := withNodes(t, "", "")
	for id := NodeID(1); id <= 2; id++ {
		upgraded := nodeIn(id, "")
		upgraded.Versions.Newest = 2
		s = step(t, s, Command{Register: upgraded}, nil)
		same(t, "version", s.Version, int(id))
	}
	step(t, s, Command{Register: nodeIn(1, "")}, ErrNodeRefused)
	step(t, s, Command{Register: &Node{Member: member(3), Versions: membership.Versions{Oldest: 3, Newest: 3}}}, ErrNodeRefused)
}
