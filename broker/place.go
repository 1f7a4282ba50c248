package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/placement"
	"millrace/protocol"
	"millrace/replication"
)

func (b *Broker) isUp(node metadata.NodeID) bool { return b.node.Mesh().Peer(node).Up }

// place chooses the replicas of a topic's new partitions.
func (b *Broker) place(state *metadata.State, existing []metadata.Partition, count, factor int) ([]metadata.Partition, error) {
	planner := b.loads.NewPlanner(state, existing, b.isSound)
	if _, err := planner.Place(0, factor); err != nil {
		return nil, err
	}
	if err := state.CheckRoom(count, b.maxPartitions.forAdding(state, count, time.Now())); err != nil {
		return nil, err
	}
	partitions, err := planner.Place(count, factor)
	return spareFirstElections(state, partitions), err
}

func spareFirstElections(state *metadata.State, partitions []metadata.Partition) []metadata.Partition {
	for i := range partitions {
		partitions[i].FirstLeads = state.Version >= metadata.DurableVersion && len(partitions[i].Replicas) > 1
	}
	return partitions
}

// assign checks the replicas that a client has chosen for new partitions.
func (b *Broker) assign(state *metadata.State, nodes [][]int32, factor int) (partitions []metadata.Partition, err error) {
	partitions = make([]metadata.Partition, len(nodes))
	for i, chosen := range nodes {
		if partitions[i].Replicas, err = state.Members(nodeIDs(chosen)); err != nil {
			return nil, err
		}
		if len(chosen) != factor {
			return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "every partition must have %d replicas, and one is assigned %d", factor, len(chosen))
		}
	}
	return spareFirstElections(state, partitions), state.CheckRoom(len(nodes), b.maxPartitions.forAdding(state, len(nodes), time.Now()))
}

// nodeIDs keeps nil apart from empty.
func nodeIDs(wire []int32) []metadata.NodeID {
	if wire == nil {
		return nil
	}
	nodes := make([]metadata.NodeID, len(wire))
	for i, id := range wire {
		nodes[i] = metadata.NodeID(id)
	}
	return nodes
}

// proposePlacement commits a change of replicas together with the witnesses that it calls for.
func (b *Broker) proposePlacement(ctx context.Context, command metadata.Command) error {
	next, err := b.controller.State().Apply(command)
	if err == nil { // otherwise the controller decides, since this node's metadata may be behind
		command.Witnesses = placement.Witnesses(next, b.canTake)
	}
	return b.controller.Propose(ctx, command)
}

// proposePartitions is proposePlacement for a command that adds partitions. Planning goes over the whole cluster,
// so it is left out unless they need it.
func (b *Broker) proposePartitions(ctx context.Context, command metadata.Command, added []metadata.Partition) error {
	if slices.ContainsFunc(added, metadata.Partition.NeedsWitness) {
		return b.proposePlacement(ctx, command)
	}
	return b.controller.Propose(ctx, command)
}

func (b *Broker) warnOfPair(topic string, factor int) {
	if factor == 2 && !placement.HasRoomForWitnesses(b.controller.State()) {
		b.noisy.Warn().Str("topic", topic).
			Msg("two replicas survive no failure without a witness, which needs a third node and cluster version 3")
	}
}

const (
	leaderPoll = 2 * time.Millisecond
	// inSyncPatience is how long a new topic waits, once it has leaders, for its other replicas and its witnesses.
	inSyncPatience = time.Second
)

// awaitPartitions waits until a topic's partitions from a number on have leaders, as far as the nodes
// that are up allow.
func (b *Broker) awaitPartitions(ctx context.Context, id metadata.TopicID, from int) error {
	var led time.Time
	for {
		began := time.Now()
		leaderless, incomplete, err := b.survey(b.partitions.View().TopicByID(id), from)
		if leaderless || led.IsZero() {
			led = time.Now()
		}
		if err != nil || !leaderless && (!incomplete || time.Since(led) > inSyncPatience || ctx.Err() != nil) {
			return err
		}
		if ctx.Err() != nil {
			return replication.ErrTimeout
		}
		time.Sleep(leaderPoll + 10*time.Since(began)) // a look at a wide topic must not hold up its elections
	}
}

func (b *Broker) survey(t *partition.Topic, from int) (leaderless, incomplete bool, err error) {
	for i := from; t != nil && i < len(t.Local); i++ {
		replicas, up := t.Partitions[i].Replicas, 0
		if _, _, err := t.Leader(int32(i), -1); err != nil && !errors.Is(err, replication.ErrNotLeader) && len(replicas) == 1 {
			return false, false, err
		}
		for _, m := range replicas {
			if b.isUp(m.Node) {
				up++
			}
		}
		_, claim := b.node.Mesh().Leader(t.Local[i].Group)
		if !claim.Serving && up > len(replicas)/2 {
			return true, true, nil
		}
		incomplete = incomplete || claim.Serving && (len(claim.InSync) < up || t.Partitions[i].WitnessJoining)
	}
	return false, incomplete, nil
}
