package metadata

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// durable makes a cluster at the version that has witnesses and deferred replicas.
func durable(t *testing.T, nodes int) *State {
	t.Helper()
	s := new(State)
	for id := range NodeID(nodes) {
		s = step(t, s, Command{Register: durableNode(id+1, "first")}, nil)
	}
	return s
}

func durableNode(id NodeID, directory string) *Node {
	n := nodeIn(id, "")
	n.Member.Directory, n.Versions.Newest = directory, DurableVersion
	return n
}

// brief writes members as "1 2 w3".
func brief(members []Member) string {
	var words []string
	for _, m := range members {
		word := fmt.Sprint(m.Node)
		if m.Witness {
			word = "w" + word
		}
		if m.Directory != "first" {
			word += "'"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func wantTarget(t *testing.T, s *State, want string, down ...NodeID) {
	t.Helper()
	goal := sole(s).Goal(func(m Member) bool { return !slices.Contains(down, m.Node) })
	got := brief(goal.Final.Voters)
	if goal.Fallback != nil {
		got = fmt.Sprintf("%s for now, copying to [%s]", brief(goal.Fallback.Voters), brief(goal.Fallback.Learners))
	}
	same(t, "target", got, want)
}

const soleGroup = "t-0.01000000000000000000000000000000"

func removedBy(m Member) Command { return Command{Removed: &Removed{m, []string{soleGroup}}} }

func TestAMoveThatWaitsForANodeChangesNoVoter(t *testing.T) {
	s := step(t, withTopic(t, durable(t, 3), 1), moveTo(2, 3), nil)
	wantTarget(t, s, "2 3")
	wantTarget(t, s, "1 for now, copying to [2]", 3)
	wantTarget(t, s, "2 3", 1)
	wantTarget(t, step(t, s, moveTo(), nil), "1", 3)
	wantTarget(t, step(t, s, Command{Register: durableNode(1, "second")}, nil), "1' for now, copying to [2]", 3)
}

func TestAReplicaIsDeferredUntilItsNodeHasDeletedTheEarlierOne(t *testing.T) {
	left := arrived(t, step(t, withTopic(t, durable(t, 3), 1), moveTo(2), nil))
	s := step(t, left, moveTo(1, 2, 3), nil)
	wantTarget(t, s, "2 for now, copying to [3]")
	same(t, "what clients see", brief(sole(s).Assigned()), "1 2 3")
	same(t, "hosts", brief(sole(s).Hosts()), "2 3")
	refused(t, s, Command{RemoveNode: &RemoveNode{1}}, "drain it first")

	admitted := step(t, s, removedBy(member(1)), nil)
	wantTarget(t, admitted, "1 2 3")
	same(t, "the version has risen", sole(admitted).Version > sole(s).Version, true)
	same(t, "initial membership", sole(admitted).InitialMembership(member(1)).Voters, nil)

	wantTarget(t, step(t, s, removedBy(member(1).AsWitness()), nil), "2 for now, copying to [3]")
	wantTarget(t, step(t, s, Command{Register: durableNode(1, "second")}, nil), "1' 2 3")
	wantPlaced(t, arrived(t, step(t, s, moveTo(), nil)), "[2] from [] leaving [] deleting [1 3]")
	same(t, "deletions", brief(step(t, s, Command{DeleteTopic: &DeleteTopic{TopicID{1}}}, nil).Removals[soleGroup]), "1 2 3")
}
