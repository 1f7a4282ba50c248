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
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	shares := map[metadata.NodeID][]string{}
	for _, group := range groups {
		if node := b.leaderNode(group); node != replication.NoNode {
			shares[node] = append(shares[node], group)
		}
	}
	replies := make(chan peerReply, len(shares))
	var asking sync.WaitGroup
	for node, share := range shares {
		asking.Go(func() {
			reply, _ := b.askPeer(ctx, node, peerRequest{Holdings: share}) // the caller asks again
			replies <- reply
		})
	}
	asking.Wait()
	all := map[string]replication.Holdings{}
	for range shares {
		maps.Copy(all, (<-replies).Holdings)
	}
	return all
}
