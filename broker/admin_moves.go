package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/admin"
	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/replication"
)

// quorumPatience outlasts a change of the controller's leader.
const quorumPatience = 5 * time.Second

// currentState is catchUp for an operator, who is told soon if the controller cannot take a change.
func (b *Broker) currentState(ctx context.Context) (*metadata.State, error) {
	voters := b.controller.Replica().Report().Members.Voters
	present := slices.DeleteFunc(slices.Clone(voters), func(m metadata.Member) bool { return !b.isPresent(m) })
	if len(present) <= len(voters)/2 && b.leaderNode(replication.ControllerGroup) == replication.NoNode {
		return nil, errNoController
	}
	ctx, cancel := context.WithTimeout(ctx, quorumPatience)
	defer cancel()
	err := b.controller.Propose(ctx, metadata.Command{Barrier: true})
	if errors.Is(err, replication.ErrTimeout) {
		err = errNoController
	}
	return b.controller.State(), err
}

// planner makes moves for a state.
type planner func(*metadata.State) ([]metadata.Move, error)

// plan returns moves that can all begin, and the same in an operator's terms.
func (b *Broker) plan(ctx context.Context, makeMoves planner) ([]metadata.Move, []admin.Move, error) {
	for patience := time.Now().Add(settlePatience); ; {
		state := b.controller.State()
		moves, err := makeMoves(state)
		if err != nil {
			return nil, nil, err
		}
		if described, err := b.checkMoves(state, moves); err == nil || !pause(ctx, patience) {
			return moves, described, err
		}
	}
}

func (b *Broker) checkMoves(state *metadata.State, moves []metadata.Move) (described []admin.Move, err error) {
	var t *metadata.Topic
	for _, move := range moves {
		if t == nil || t.ID != move.Topic {
			t = state.TopicByID(move.Topic)
		}
		replicas, err := state.CheckMove(t, move)
		if err == nil && move.Nodes != nil && b.leaderNode(t.Group(move.Partition)) == replication.NoNode {
			err = errors.New("it has no leader to copy from; bring its nodes back, see 'millrace cluster recover', or delete the topic")
		}
		if err != nil {
			return nil, fmt.Errorf("partition %s-%d cannot move: %w", t.Name, move.Partition, err)
		}
		described = append(described, admin.Move{
			Topic: t.Name, Partition: move.Partition, From: metadata.NodesOf(t.Partitions[move.Partition].Replicas), To: metadata.NodesOf(replicas),
		})
	}
	return described, nil
}

func (b *Broker) carryOut(ctx context.Context, makeMoves planner) ([]admin.Move, error) {
	moves, described, err := b.plan(ctx, makeMoves)
	if err != nil {
		return nil, err
	}
	var begun []admin.Move
	for i, failure := range b.reassign(ctx, moves) {
		if failure == nil {
			begun = append(begun, described[i])
		} else if !errors.Is(failure, kerr.UnknownTopicOrPartition) && !errors.Is(failure, kerr.NoReassignmentInProgress) {
			err = cmp.Or(err, failure) // those two have only been overtaken
		}
	}
	return begun, err
}

func (b *Broker) rebalance(ctx context.Context, asked admin.Rebalance) ([]admin.Move, error) {
	state, err := b.currentState(ctx)
	if err == nil {
		err = b.checkRebalance(state, asked)
	}
	if err != nil {
		return nil, err
	}
	makeMoves := func(s *metadata.State) ([]metadata.Move, error) {
		return placement.Rebalance(s, placement.Goal{Topic: asked.Topic, Factor: asked.Replicas}, b.canTake)
	}
	if asked.DryRun {
		_, described, err := b.plan(ctx, makeMoves)
		return described, err
	}
	b.warnOfPair(cmp.Or(asked.Topic, "*"), asked.Replicas)
	moves, err := b.carryOut(ctx, makeMoves)
	for err == nil {
		choices := placement.RebalanceWitnesses(b.controller.State(), asked.Topic, b.canTake)
		if len(choices) == 0 {
			break
		}
		err = b.controller.Propose(ctx, metadata.Command{Witnesses: choices})
	}
	return moves, err
}

// checkRebalance wants every node up, unless replicas are being given up: that is how to shed dead nodes
// that will not be replaced.
func (b *Broker) checkRebalance(state *metadata.State, asked admin.Rebalance) error {
	if asked.Topic != "" && state.Topics[asked.Topic] == nil {
		return unknownTopic(asked.Topic)
	}
	if asked.Replicas < 0 {
		return errors.New("a partition needs at least one replica")
	}
	lowers := slices.ContainsFunc(allPlaced(state), func(p placed) bool {
		return (asked.Topic == "" || asked.Topic == p.topic.Name) && asked.Replicas > 0 && len(p.Assigned()) > asked.Replicas
	})
	for _, id := range state.NodeIDs() {
		if n := state.Nodes[id]; !lowers && !n.Draining && !b.isPresent(n.Member) {
			return fmt.Errorf("node %d is down, so it cannot take its share; start it, or take it out with 'millrace cluster remove %d'", id, id)
		}
	}
	return nil
}

// drain changes nothing unless every replica has somewhere to go.
func (b *Broker) drain(ctx context.Context, node metadata.NodeID) (reply admin.Reply, err error) {
	state, err := b.currentState(ctx)
	if err != nil {
		return reply, err
	}
	mark := metadata.Command{Drain: &metadata.Drain{Node: node, Draining: true}}
	evacuate := func(s *metadata.State) ([]metadata.Move, error) {
		marked, err := s.Apply(mark)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(marked.NodeIDs(), func(id metadata.NodeID) bool { return !marked.Nodes[id].Draining }) {
			return nil, fmt.Errorf("node %d is the only one that can hold replicas; add another first", node)
		}
		return placement.Evacuate(marked, b.canTake, b.isUp)
	}
	if !state.Nodes[node].Draining {
		if _, _, err = b.plan(ctx, evacuate); err == nil {
			err = b.controller.Propose(ctx, mark)
		}
		if err != nil {
			return reply, err
		}
		b.logger.Info().Int32("node", int32(node)).Msg("draining a node")
	}
	reply.Moves, err = b.carryOut(ctx, evacuate)
	state = b.controller.State()
	host := state.Nodes[node].Member
	reply.Done, reply.Witnesses, reply.Obstacle = b.isEmpty(state, host), state.Witnessed(host), b.whyWitnessStays(state, host)
	return reply, err
}

// isEmpty waits for a live node to delete its files too.
func (b *Broker) isEmpty(state *metadata.State, m metadata.Member) bool {
	for _, members := range state.Removals {
		if (slices.Contains(members, m) || slices.Contains(members, m.AsWitness())) && b.isPresent(m) {
			return false
		}
	}
	return state.Hosted(m) == 0 && state.Witnessed(m) == 0
}

// undrain also sends back the replicas that have not left yet.
func (b *Broker) undrain(ctx context.Context, node metadata.NodeID) ([]admin.Move, error) {
	state, err := b.currentState(ctx)
	if err == nil {
		err = b.controller.Propose(ctx, metadata.Command{Drain: &metadata.Drain{Node: node}})
	}
	if err != nil || !state.Nodes[node].Draining {
		return nil, err
	}
	return b.carryOut(ctx, func(s *metadata.State) (moves []metadata.Move, _ error) {
		m, draining := s.Nodes[node].Member, func(m metadata.Member) bool { return s.Nodes[m.Node].Draining }
		for _, p := range allPlaced(s) {
			if slices.Contains(p.Leaving, m) && slices.Contains(p.Previous, m) && !slices.ContainsFunc(p.Previous, draining) {
				moves = append(moves, metadata.Move{Topic: p.topic.ID, Partition: p.number})
			}
		}
		return moves, nil
	})
}

// remove takes a node one step further out: drained, struck from the metadata, let go by the controller.
func (b *Broker) remove(ctx context.Context, node metadata.NodeID) (reply admin.Reply, err error) {
	state, err := b.currentState(ctx)
	if err != nil {
		return reply, err
	}
	isNode := func(m metadata.Member) bool { return m.Node == node }
	if _, known := state.Nodes[node]; known || !slices.ContainsFunc(state.Retired, isNode) {
		if err := b.checkRemoval(state, node); err != nil {
			return reply, err
		}
		if reply, err = b.drain(ctx, node); err != nil || !reply.Done {
			return reply, err
		}
		b.logger.Info().Int32("node", int32(node)).Msg("removing a node")
		return admin.Reply{}, b.controller.Propose(ctx, metadata.Command{RemoveNode: &metadata.RemoveNode{Node: node}})
	}
	report, err := b.controllerReport(ctx)
	if err != nil || slices.ContainsFunc(slices.Concat(report.Members.Voters, report.Members.Learners), isNode) {
		return reply, nil
	}
	_, err = b.currentState(ctx) // whose barrier commits the leader's membership with it
	return admin.Reply{Done: err == nil}, err
}

// checkRemoval makes sure that the controller's group can let a voter go. It first gives every new
// voter its vote, and then needs a majority of them all.
func (b *Broker) checkRemoval(state *metadata.State, node metadata.NodeID) error {
	bare := *state
	bare.Topics = nil
	next, err := bare.Apply(metadata.Command{RemoveNode: &metadata.RemoveNode{Node: node}})
	voters := b.controller.Replica().Report().Members.Voters
	if err != nil || !slices.Contains(voters, state.Nodes[node].Member) {
		return err
	}
	down := slices.DeleteFunc(next.Controllers().Voters, b.isPresent)
	for _, m := range down {
		if !slices.Contains(voters, m) || len(next.Voters)-len(down) <= len(next.Voters)/2 {
			return fmt.Errorf("without node %d the controller would need node %d, which is down; start that one, or remove it first", node, m.Node)
		}
	}
	return nil
}

// stillVotes keeps a removed node running while the controller's group may need its vote to let it go.
func (b *Broker) stillVotes() bool {
	_, claim := b.node.Mesh().Leader(replication.ControllerGroup)
	return b.node.Mesh().AnyPeer() != replication.NoNode && slices.Contains(b.controller.Replica().Report().Members.Voters, b.self) &&
		(!claim.Serving || slices.Contains(claim.InSync, b.self.Node))
}
