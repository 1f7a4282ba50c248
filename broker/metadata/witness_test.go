package metadata

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/replication/membership"
)

func witnessOn(node NodeID, with Command) Command {
	with.Witnesses = []WitnessChoice{{TopicID{1}, []int32{0}, node}}
	return with
}

// witnessed has replicas on nodes 1 and 2, and a witness that votes on node 3.
func witnessed(t *testing.T, nodes int) *State {
	t.Helper()
	return arrived(t, step(t, withTopic(t, durable(t, nodes), 1, 2), witnessOn(3, Command{}), nil))
}

func TestAWitnessJoinsWithoutAReassignment(t *testing.T) {
	step(t, withTopic(t, withNodes(t, "", "", ""), 1, 2), witnessOn(3, Command{}), kerr.UnsupportedVersion)

	s := withTopic(t, durable(t, 3), 1, 2)
	for _, unfit := range []NodeID{1, 7} {
		wantTarget(t, step(t, s, witnessOn(unfit, Command{}), nil), "1 2")
	}
	s = step(t, s, witnessOn(3, Command{}), nil)
	wantTarget(t, s, "1 2 w3")
	wantPlaced(t, s, "[1 2] from [] leaving [] deleting []")
	same(t, "initial voters", brief(sole(s).InitialMembership(member(1)).Voters), "1 2")
	same(t, "converged before and after", [2]bool{sole(s).Converged(), sole(arrived(t, s)).Converged()}, [2]bool{false, true})
}

func TestAReplicaAndAWitnessChangePlaces(t *testing.T) {
	s := step(t, witnessed(t, 3), witnessOn(2, moveTo(1, 3)), nil)
	wantTarget(t, s, "1 3 w2")
	wantTarget(t, s, "1 2 w3 for now, copying to []", 3)
	same(t, "witnesses that run", brief(sole(s).Witnesses()), "3 2")
	same(t, "deletions", brief(arrived(t, s).Removals[soleGroup]), "2 w3")

	s = step(t, s, witnessOn(3, moveTo()), nil)
	wantTarget(t, s, "1 2 w3")
	same(t, "deletions after a cancel", brief(arrived(t, s).Removals[soleGroup]), "3 w2")
}

func TestAWitnessStaysUntilTheThirdReplicaVotes(t *testing.T) {
	s := step(t, witnessed(t, 4), moveTo(1, 2, 4), nil)
	wantTarget(t, s, "1 2 4")
	wantTarget(t, s, "1 2 w3 for now, copying to []", 4)
	same(t, "deletions", brief(s.Removals[soleGroup]), "")
	same(t, "deletions afterwards", brief(arrived(t, s).Removals[soleGroup]), "w3")
}

func TestAWitnessReturnsOnlyAfterItIsDeleted(t *testing.T) {
	s := arrived(t, step(t, witnessed(t, 3), witnessOn(membership.NoNode, Command{}), nil))
	wantTarget(t, step(t, s, witnessOn(3, Command{}), nil), "1 2")
	wantTarget(t, step(t, step(t, s, removedBy(member(3)), nil), witnessOn(3, Command{}), nil), "1 2")
	wantTarget(t, step(t, step(t, s, removedBy(member(3).AsWitness()), nil), witnessOn(3, Command{}), nil), "1 2 w3")
	same(t, "deletions once the node is removed", len(step(t, s, Command{RemoveNode: &RemoveNode{3}}, nil).Removals), 0)
}

func TestAWitnessFollowsItsNodeAndItsTopic(t *testing.T) {
	s := witnessed(t, 3)
	refused(t, s, Command{RemoveNode: &RemoveNode{3}}, "still the witness of 1")
	same(t, "deletions", brief(step(t, s, Command{DeleteTopic: &DeleteTopic{TopicID{1}}}, nil).Removals[soleGroup]), "1 2 w3")

	wiped := step(t, s, Command{Register: durableNode(3, "second")}, nil)
	wantTarget(t, wiped, "1 2 w3'")
	wantPlaced(t, arrived(t, wiped), "[1 2] from [] leaving [] deleting []")
	same(t, "converged", sole(wiped).Converged(), false)

	restored, err := s.AsNewCluster("other", member(3))
	if err != nil {
		t.Fatal(err)
	}
	wantTarget(t, restored, "3")
}
