package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"millrace/broker/metadata"
	"millrace/broker/peer"
	"millrace/replication"
	"millrace/replication/transport"
)

const (
	// RegisterTimeout bounds one try at a registration, or at another step of a node's start.
	RegisterTimeout = time.Second
	// RegisterPause is the time between tries.
	RegisterPause = 50 * time.Millisecond
)

type registerRequest struct {
	Node metadata.Node `json:"register"`
}

type registerReply struct {
	Refusal string `json:"refusal,omitempty"` // which no retry will change
}

const registerMethod peer.Method[registerRequest, registerReply] = "register"

// IsRegistered reports whether the metadata has caught up, and describes this node as it now is.
func (c *Cluster) IsRegistered(state *metadata.State) bool {
	return state.Has(c.Self) && c.Controller.Replica().CaughtUp()
}

// TryRegister makes one try at registering this node. It returns how long to pause before looking again, or why the
// node must stop. It calls waiting if the node depends on others, with the reason unless that is only their reply.
func (c *Cluster) TryRegister(state *metadata.State, waiting func(why error)) (time.Duration, error) {
	if c.Self.Peer == "" {
		return 0, c.register(c.Context, c.Self)
	}
	if err := state.CheckRegistration(c.Self); err != nil {
		if slices.Contains(state.Retired, c.Self.Member) && c.voteStillNeeded() {
			return RegisterPause, nil
		}
		return 0, err
	}
	node, _ := c.Node.Mesh().Leader(replication.ControllerGroup)
	if node == replication.NoNode {
		if err := c.Node.Finder().Reach(c.Context, false); err != nil {
			if _, refused := errors.AsType[*transport.Refusal](err); refused {
				return 0, err
			}
			waiting(err)
			return 4 * RegisterPause, nil
		}
		node = c.Node.Mesh().AnyPeer()
	}
	ctx, cancel := context.WithTimeout(c.Context, RegisterTimeout)
	defer cancel()
	reply, err := registerMethod.Call(ctx, c.Node, node, registerRequest{c.Self})
	switch {
	case reply.Refusal != "":
		return 0, errors.New(reply.Refusal)
	case err != nil:
		waiting(errors.New("waiting for most of the controller's voters, to register with them"))
	case node != c.ID():
		waiting(nil)
	}
	return RegisterPause, nil
}

// voteStillNeeded keeps a removed node running while the controller's group may need its vote to let it go.
func (c *Cluster) voteStillNeeded() bool {
	_, announced := c.Node.Mesh().Leader(replication.ControllerGroup)
	return c.Node.Mesh().AnyPeer() != replication.NoNode && slices.Contains(c.ControllerVoters(), c.Self.Member) &&
		(!announced.Serving || slices.Contains(announced.InSync, c.ID()))
}

func (c *Cluster) answerRegistration(ctx context.Context, request registerRequest) (registerReply, error) {
	ctx, cancel := context.WithTimeout(ctx, RegisterTimeout)
	defer cancel()
	err := c.register(ctx, request.Node)
	if errors.Is(err, metadata.ErrNodeRefused) {
		return registerReply{Refusal: err.Error()}, nil
	}
	return registerReply{}, err
}

// register runs on any node, for itself or for another. On one of a new cluster's first voters it also names the cluster.
func (c *Cluster) register(ctx context.Context, n metadata.Node) error {
	if origin := c.Node.Mesh().Origin(); c.State().ClusterID == "" && len(origin.InitialNodes) > 0 {
		found := metadata.Bootstrap{ClusterID: origin.Cluster}
		for _, m := range origin.InitialNodes {
			found.Nodes = append(found.Nodes, metadata.Node{Member: m, Peer: c.Config.Peers[int32(m.Node)]})
		}
		if i := slices.Index(origin.InitialNodes, n.Member); i >= 0 {
			found.Nodes[i] = n
		}
		if err := c.Controller.Propose(ctx, metadata.Command{Bootstrap: &found}); err != nil {
			return err
		}
	}
	state := c.State()
	if seen := c.Node.Mesh().Peer(n.Member.Node); state.ClusterID == "" || seen.Up && seen.Member != n.Member {
		return metadata.ErrStale
	}
	if err := state.CheckRegistration(n); err != nil || state.Has(n) {
		return err
	}
	if err := c.Controller.Propose(ctx, metadata.Command{Register: &n}); err != nil {
		return err
	}
	if old, known := state.Nodes[n.Member.Node]; known && old.Member != n.Member {
		c.Logger.Warn().Int32("node", int32(n.Member.Node)).
			Msg("a node has come back with another data directory; its replicas are being copied again")
	}
	return nil
}
