package operator

import (
	"context"
	"encoding/json"
	"maps"
	"sync"

	"millrace/broker/config"
	"millrace/broker/inspect"
	"millrace/broker/metadata"
	"millrace/broker/peer"
	"millrace/replication"
)

type offsetsRequest struct {
	Groups []string `json:"holdings"`
	Terms  bool     `json:"terms,omitempty"`
}

type offsetsReply struct {
	Offsets map[string]replication.PartitionOffsets `json:"holdings,omitempty"` // of the groups that the node leads
	Terms   *replication.Terms                      `json:"terms,omitempty"`
}

const offsetsMethod peer.Method[offsetsRequest, offsetsReply] = "holdings"

func (h *Handler) answerOffsets(_ context.Context, request offsetsRequest) (offsetsReply, error) {
	reply := offsetsReply{Offsets: h.Cluster.Node.Offsets(request.Groups)}
	if request.Terms {
		reply.Terms = new(h.Cluster.Node.Terms(request.Groups))
	}
	return reply, nil
}

// stateForBackup is the current metadata. It needs the controller, since a backup of stale metadata would lack the newer topics.
func (h *Handler) stateForBackup(ctx context.Context) (*metadata.State, error) {
	if state := h.Cluster.State(); len(state.Nodes) <= 1 {
		return state, nil
	}
	return h.Cluster.CurrentState(ctx)
}

func (h *Handler) exportMetadata(ctx context.Context) (json.RawMessage, error) {
	state, err := h.stateForBackup(ctx)
	if err != nil {
		return nil, err
	}
	return encodeForBackup(state)
}

// encodeForBackup leaves out mirrors' logins, and the key stores and trust stores that clients have set.
func encodeForBackup(state *metadata.State) (json.RawMessage, error) {
	kept := *state.WithoutLogins()
	kept.Settings = map[metadata.NodeID]map[string]string{}
	for node, values := range state.Settings {
		kept.Settings[node] = maps.Clone(values)
		maps.DeleteFunc(kept.Settings[node], func(name, _ string) bool { return config.IsStoreSetting(name) })
	}
	return json.Marshal(&kept)
}

// LeaderOffsets asks the groups' leaders what they hold. It leaves out those that do not answer.
func (h *Handler) LeaderOffsets(ctx context.Context, groups []string) map[string]replication.PartitionOffsets {
	byNode := map[metadata.NodeID][]string{}
	for _, group := range groups {
		if node := h.Cluster.Leader(group); node != replication.NoNode {
			byNode[node] = append(byNode[node], group)
		}
	}
	all := map[string]replication.PartitionOffsets{}
	for _, reply := range h.askOffsets(ctx, byNode, false) {
		maps.Copy(all, reply.Offsets)
	}
	return all
}

// confirmedOffsets is LeaderOffsets, but also leaves out each leader that a majority does not confirm by its terms.
func (h *Handler) confirmedOffsets(ctx context.Context, groups []string) map[string]replication.PartitionOffsets {
	byNode := map[metadata.NodeID][]string{}
	for node := range h.Cluster.State().Nodes {
		byNode[node] = groups
	}
	replies := h.askOffsets(ctx, byNode, true)
	var terms []replication.Terms
	for _, reply := range replies {
		if reply.Terms != nil {
			terms = append(terms, *reply.Terms)
		}
	}
	all := map[string]replication.PartitionOffsets{}
	for _, reply := range replies {
		for group, offsets := range reply.Offsets {
			if offsets.Term > all[group].Term && offsets.Confirmed(group, terms) {
				all[group] = offsets
			}
		}
	}
	return all
}

// askOffsets returns the replies of the nodes that answer.
func (h *Handler) askOffsets(ctx context.Context, byNode map[metadata.NodeID][]string, terms bool) (replies []offsetsReply) {
	ctx, cancel := context.WithTimeout(ctx, inspect.Timeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for node, groups := range byNode {
		asking.Go(func() {
			reply, err := offsetsMethod.Call(ctx, h.Cluster.Node, node, offsetsRequest{groups, terms})
			if err == nil { // otherwise the operator's command asks again
				mu.Lock()
				defer mu.Unlock()
				replies = append(replies, reply)
			}
		})
	}
	asking.Wait()
	return replies
}
