package topicadmin

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/cluster"
	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/protocol"
)

// place chooses the replicas of a topic's new partitions.
func (a *Admin) place(state *metadata.State, existing []metadata.Partition, count, factor int) ([]metadata.Partition, error) {
	planner := a.loads.NewPlanner(state, existing, a.cluster.IsHealthy)
	if _, err := planner.Place(0, factor); err != nil {
		return nil, err
	}
	if err := state.CheckPartitionLimit(count, a.limit.forAdding(state, count, time.Now())); err != nil {
		return nil, err
	}
	partitions, err := planner.Place(count, factor)
	return skipFirstElections(state, partitions), err
}

// skipFirstElections has each new partition start with its first replica as leader, if every node knows how.
func skipFirstElections(state *metadata.State, partitions []metadata.Partition) []metadata.Partition {
	for i := range partitions {
		partitions[i].FirstLeads = state.Version >= metadata.DurableVersion && len(partitions[i].Replicas) > 1
	}
	return partitions
}

// assign checks the replicas that a client has chosen for new partitions.
func (a *Admin) assign(state *metadata.State, nodes [][]int32, factor int) (partitions []metadata.Partition, err error) {
	partitions = make([]metadata.Partition, len(nodes))
	for i, chosen := range nodes {
		if partitions[i].Replicas, err = state.Members(cluster.NodeIDs(chosen)); err != nil {
			return nil, err
		}
		if len(chosen) != factor {
			return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "every partition must have %d replicas, and one is assigned %d",
				factor, len(chosen))
		}
	}
	return skipFirstElections(state, partitions), state.CheckPartitionLimit(len(nodes), a.limit.forAdding(state, len(nodes), time.Now()))
}

// proposePlacement commits a change of replicas together with the witnesses that it calls for.
func (a *Admin) proposePlacement(ctx context.Context, command metadata.Command) error {
	next, err := a.cluster.State().Apply(command)
	if err == nil { // otherwise the controller decides, since this node's metadata may be behind
		command.Witnesses = placement.Witnesses(next, a.cluster.CanTakeReplica)
	}
	return a.cluster.Controller.Propose(ctx, command)
}

// proposePartitions is proposePlacement for a command that adds partitions. Planning goes over the whole cluster,
// so it is left out unless they need it.
func (a *Admin) proposePartitions(ctx context.Context, command metadata.Command, added []metadata.Partition) error {
	if slices.ContainsFunc(added, metadata.Partition.NeedsWitness) {
		return a.proposePlacement(ctx, command)
	}
	return a.cluster.Controller.Propose(ctx, command)
}

// WarnOfTwoReplicas logs a warning if a topic is given two replicas in a cluster that cannot give it witnesses.
func (a *Admin) WarnOfTwoReplicas(topic string, factor int) {
	if factor == 2 && !placement.HasRoomForWitnesses(a.cluster.State()) {
		a.cluster.SampledLogger.Warn().Str("topic", topic).
			Msg("two replicas survive no failure without a witness, which needs a third node and cluster version 3")
	}
}
