package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/admin"
	"millrace/broker/cluster"
	"millrace/broker/errcode"
	"millrace/broker/metadata"
	"millrace/broker/placement"
)

// planner makes moves for a state.
type planner func(*metadata.State) ([]metadata.Move, error)

// plan returns moves that can all begin, and their description for the reply.
func (h *Handler) plan(ctx context.Context, makeMoves planner) ([]metadata.Move, []admin.Move, error) {
	for deadline := time.Now().Add(cluster.ChangeTimeout); ; {
		state := h.Cluster.State()
		moves, err := makeMoves(state)
		if err != nil {
			return nil, nil, err
		}
		if described, err := h.checkMoves(state, moves); err == nil || !cluster.SleepBeforeRetry(ctx, deadline) {
			return moves, described, err
		}
	}
}

func (h *Handler) checkMoves(state *metadata.State, moves []metadata.Move) (described []admin.Move, err error) {
	var t *metadata.Topic
	for _, move := range moves {
		if t == nil || t.ID != move.Topic {
			t = state.TopicByID(move.Topic)
		}
		replicas, err := state.CheckMove(t, move)
		if err == nil && move.Nodes != nil && !h.Cluster.HasLeader(t.Group(move.Partition)) {
			err = errors.New("it has no leader to copy from; bring its nodes back, see 'millrace cluster recover', or delete the topic")
		}
		if err != nil {
			return nil, fmt.Errorf("partition %s-%d cannot move: %w", t.Name, move.Partition, err)
		}
		described = append(described, admin.Move{
			Topic: t.Name, Partition: move.Partition,
			From: metadata.NodesOf(t.Partitions[move.Partition].Replicas), To: metadata.NodesOf(replicas),
		})
	}
	return described, nil
}

func (h *Handler) beginMoves(ctx context.Context, makeMoves planner) ([]admin.Move, error) {
	moves, described, err := h.plan(ctx, makeMoves)
	if err != nil {
		return nil, err
	}
	var begun []admin.Move
	for i, failure := range h.Topics.Reassign(ctx, moves) {
		if failure == nil {
			begun = append(begun, described[i])
		} else if !errors.Is(failure, kerr.UnknownTopicOrPartition) && !errors.Is(failure, kerr.NoReassignmentInProgress) {
			err = cmp.Or(err, failure) // those two mean only that another change came first
		}
	}
	return begun, err
}

func (h *Handler) rebalance(ctx context.Context, asked admin.Rebalance) ([]admin.Move, error) {
	state, err := h.Cluster.CurrentState(ctx)
	if err == nil {
		err = h.checkRebalance(state, asked)
	}
	if err != nil {
		return nil, err
	}
	makeMoves := func(s *metadata.State) ([]metadata.Move, error) {
		return placement.Rebalance(s, placement.Goal{Topic: asked.Topic, Factor: asked.Replicas}, h.Cluster.CanTakeReplica)
	}
	if asked.DryRun {
		_, described, err := h.plan(ctx, makeMoves)
		return described, err
	}
	h.Topics.WarnOfTwoReplicas(cmp.Or(asked.Topic, "*"), asked.Replicas)
	moves, err := h.beginMoves(ctx, makeMoves)
	for err == nil {
		choices := placement.RebalanceWitnesses(h.Cluster.State(), asked.Topic, h.Cluster.CanTakeReplica)
		if len(choices) == 0 {
			break
		}
		err = h.Cluster.Controller.Propose(ctx, metadata.Command{Witnesses: choices})
	}
	return moves, err
}

// checkRebalance requires every node to be up, unless the replication factor is being lowered: that is how to get rid of
// dead nodes that will not be replaced.
func (h *Handler) checkRebalance(state *metadata.State, asked admin.Rebalance) error {
	if asked.Topic != "" && state.Topics[asked.Topic] == nil {
		return errcode.UnknownTopic(asked.Topic)
	}
	if asked.Replicas < 0 {
		return errors.New("a partition needs at least one replica")
	}
	lowers := slices.ContainsFunc(cluster.AllPartitions(state), func(p cluster.Partition) bool {
		return (asked.Topic == "" || asked.Topic == p.Topic.Name) && asked.Replicas > 0 && len(p.Assigned()) > asked.Replicas
	})
	for _, id := range state.NodeIDs() {
		if n := state.Nodes[id]; !lowers && !n.Draining && !h.Cluster.IsPresent(n.Member) {
			return fmt.Errorf("node %d is down, so it cannot take its share; start it, or take it out with 'millrace cluster remove %[1]d'", id)
		}
	}
	return nil
}

// drain marks a node as draining, and begins to move its replicas away. It changes nothing unless every replica has
// somewhere to go.
func (h *Handler) drain(ctx context.Context, node metadata.NodeID) (reply admin.Reply, err error) {
	state, err := h.Cluster.CurrentState(ctx)
	if err != nil {
		return reply, err
	}
	markDraining := metadata.Command{Drain: &metadata.Drain{Node: node, Draining: true}}
	evacuate := func(s *metadata.State) ([]metadata.Move, error) {
		marked, err := s.Apply(markDraining)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(marked.NodeIDs(), func(id metadata.NodeID) bool { return !marked.Nodes[id].Draining }) {
			return nil, fmt.Errorf("node %d is the only one that can hold replicas; add another first", node)
		}
		return placement.Evacuate(marked, h.Cluster.CanTakeReplica, h.Cluster.IsUp)
	}
	if !state.Nodes[node].Draining {
		if _, _, err = h.plan(ctx, evacuate); err == nil {
			err = h.Cluster.Controller.Propose(ctx, markDraining)
		}
		if err != nil {
			return reply, err
		}
		h.Cluster.Logger.Info().Int32("node", int32(node)).Msg("draining a node")
	}
	reply.Moves, err = h.beginMoves(ctx, evacuate)
	state = h.Cluster.State()
	host := state.Nodes[node].Member
	reply.Done, reply.Witnesses, reply.Obstacle = h.isEmpty(state, host), state.Witnessed(host), h.whyWitnessStays(state, host)
	return reply, err
}

// isEmpty reports whether a node holds nothing. One that is up must have deleted its files too.
func (h *Handler) isEmpty(state *metadata.State, m metadata.Member) bool {
	for _, members := range state.Removals {
		if (slices.Contains(members, m) || slices.Contains(members, m.AsWitness())) && h.Cluster.IsPresent(m) {
			return false
		}
	}
	return state.Hosted(m) == 0 && state.Witnessed(m) == 0
}

// undrain cancels a drain, and the moves of the replicas that have not left yet.
func (h *Handler) undrain(ctx context.Context, node metadata.NodeID) ([]admin.Move, error) {
	state, err := h.Cluster.CurrentState(ctx)
	if err == nil {
		err = h.Cluster.Controller.Propose(ctx, metadata.Command{Drain: &metadata.Drain{Node: node}})
	}
	if err != nil || !state.Nodes[node].Draining {
		return nil, err
	}
	return h.beginMoves(ctx, func(s *metadata.State) (moves []metadata.Move, _ error) {
		m, draining := s.Nodes[node].Member, func(m metadata.Member) bool { return s.Nodes[m.Node].Draining }
		for _, p := range cluster.AllPartitions(s) {
			if slices.Contains(p.Leaving, m) && slices.Contains(p.Previous, m) && !slices.ContainsFunc(p.Previous, draining) {
				moves = append(moves, metadata.Move{Topic: p.Topic.ID, Partition: p.Number})
			}
		}
		return moves, nil
	})
}

// remove takes the next step of a node's removal: drain it, delete it from the metadata, or wait until it has left the
// controller's group. The command repeats the request until the reply is Done.
func (h *Handler) remove(ctx context.Context, node metadata.NodeID) (reply admin.Reply, err error) {
	state, err := h.Cluster.CurrentState(ctx)
	if err != nil {
		return reply, err
	}
	isNode := func(m metadata.Member) bool { return m.Node == node }
	if _, known := state.Nodes[node]; known || !slices.ContainsFunc(state.Retired, isNode) {
		if err := h.checkRemoval(state, node); err != nil {
			return reply, err
		}
		if reply, err = h.drain(ctx, node); err != nil || !reply.Done {
			return reply, err
		}
		h.Cluster.Logger.Info().Int32("node", int32(node)).Msg("removing a node")
		return admin.Reply{}, h.Cluster.Controller.Propose(ctx, metadata.Command{RemoveNode: &metadata.RemoveNode{Node: node}})
	}
	report, err := h.Inspector.ControllerReport(ctx)
	if err != nil || slices.ContainsFunc(slices.Concat(report.Members.Voters, report.Members.Learners), isNode) {
		return reply, nil
	}
	_, err = h.Cluster.CurrentState(ctx) // its barrier commits the leader's last change of members too
	return admin.Reply{Done: err == nil}, err
}

// checkRemoval makes sure that the controller's group can let a voter go. It first gives every new
// voter its vote, and then needs a majority of them all.
func (h *Handler) checkRemoval(state *metadata.State, node metadata.NodeID) error {
	bare := *state
	bare.Topics = nil
	next, err := bare.Apply(metadata.Command{RemoveNode: &metadata.RemoveNode{Node: node}})
	voters := h.Cluster.ControllerVoters()
	if err != nil || !slices.Contains(voters, state.Nodes[node].Member) {
		return err
	}
	down := slices.DeleteFunc(next.Controllers().Voters, h.Cluster.IsPresent)
	for _, m := range down {
		if !slices.Contains(voters, m) || len(next.Voters)-len(down) <= len(next.Voters)/2 {
			return fmt.Errorf("without node %d the controller would need node %d, which is down; start that one, or remove it first",
				node, m.Node)
		}
	}
	return nil
}

// whyWitnessStays names a partition whose witness cannot leave a draining node, if there is one.
func (h *Handler) whyWitnessStays(state *metadata.State, host metadata.Member) string {
	for _, p := range cluster.AllPartitions(state) {
		if !p.WitnessedBy(host) {
			continue
		}
		down := slices.DeleteFunc(p.Assigned(), h.Cluster.IsPresent)
		if len(down) > 0 {
			return fmt.Sprintf("%s-%d waits for node %d, which is down", p.Topic.Name, p.Number, down[0].Node)
		}
		if !h.Cluster.HasLeader(p.Group()) {
			return fmt.Sprintf("%s-%d has no leader", p.Topic.Name, p.Number)
		}
	}
	return ""
}
