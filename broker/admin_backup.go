package broker

import (
	"context"
	"encoding/json"
	"maps"
	"sync"

	"millrace/broker/metadata"
	"millrace/replication"
)

// exportMetadata needs the controller: a backup from stale metadata would drop the newer topics.
func (b *Broker) exportMetadata(ctx context.Context) (json.RawMessage, error) {
	state := b.controller.State()
	if len(state.Nodes) > 1 {
		var err error
		if state, err = b.currentState(ctx); err != nil {
			return nil, err
		}
	}
	return json.Marshal(state)
}

// holdings leaves out the groups whose leaders do not answer.
func (b *Broker) holdings(ctx context.Context, groups []string) map[string]replication.Holdings {
	shares := map[metadata.NodeID][]string{}
	for _, group := range groups {
		if node := b.leaderNode(group); node != replication.NoNode {
			shares[node] = append(shares[node], group)
		}
	}
	all := map[string]replication.Holdings{}
	for _, reply := range b.askHoldings(ctx, shares, false) {
		maps.Copy(all, reply.Holdings)
	}
	return all
}

// confirmedHoldings also leaves out those whose leaders may have been deposed.
func (b *Broker) confirmedHoldings(ctx context.Context, groups []string) map[string]replication.Holdings {
	shares := map[metadata.NodeID][]string{}
	for node := range b.controller.State().Nodes {
		shares[node] = groups
	}
	replies := b.askHoldings(ctx, shares, true)
	var terms []replication.Terms
	for _, reply := range replies {
		if reply.Terms != nil {
			terms = append(terms, *reply.Terms)
		}
	}
	all := map[string]replication.Holdings{}
	for _, reply := range replies {
		for group, h := range reply.Holdings {
			if h.Term > all[group].Term && h.Confirmed(group, terms) {
				all[group] = h
			}
		}
	}
	return all
}

// askHoldings returns the replies of the nodes that answer.
func (b *Broker) askHoldings(ctx context.Context, shares map[metadata.NodeID][]string, terms bool) (replies []peerReply) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for node, share := range shares {
		asking.Go(func() {
			if reply, err := b.askPeer(ctx, node, peerRequest{Holdings: share, Terms: terms}); err == nil { // or the caller asks again
				mu.Lock()
				defer mu.Unlock()
				replies = append(replies, reply)
			}
		})
	}
	asking.Wait()
	return replies
}
