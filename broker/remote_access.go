package broker

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"sync/atomic"
	"time"

	"millrace/broker/acl"
	"millrace/broker/metadata"
	"millrace/replication"
)

// remoteAccessInterval paces a stalled node's requests for the ACLs and users.
const remoteAccessInterval = time.Second

// accessRules are the ACLs and users as the controller's leader has them. A reply has only the Digest if the asker
// has them already.
type accessRules struct {
	Digest string                   `json:"digest"`
	ACLs   *acl.Set                 `json:"acls,omitempty"`
	Users  map[string]metadata.User `json:"users,omitzero"`
}

// remoteAccess keeps revocations in force on a node whose own metadata stands still because of its disk. Such a node
// still serves the partitions that nobody can take over.
type remoteAccess struct {
	rules atomic.Pointer[accessRules] // nil while the node's own metadata is in force
}

// accessState has the ACLs and users to put into force. Use nothing else of it.
func (b *Broker) accessState() *metadata.State {
	if rules := b.remoteAccess.rules.Load(); rules != nil {
		return &metadata.State{ACLs: rules.ACLs, Users: rules.Users}
	}
	return b.controller.State()
}

func (a *remoteAccess) follow(b *Broker) {
	ticker := time.NewTicker(remoteAccessInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
		switch stalled := b.controller.Stalled(); {
		case !stalled && a.rules.Load() == nil:
			continue
		case !stalled && a.hasCaughtUp(b):
			a.rules.Store(nil)
		default:
			a.refresh(b)
		}
		b.applyAccess()
	}
}

// hasCaughtUp keeps the node from going back to rules that are older than those in force.
func (*remoteAccess) hasCaughtUp(b *Broker) bool {
	ctx, cancel := context.WithTimeout(b.ctx, remoteAccessInterval)
	defer cancel()
	return b.controller.Propose(ctx, metadata.Command{Barrier: true}) == nil
}

// refresh keeps the rules as they are if no node leads the controller and answers.
func (a *remoteAccess) refresh(b *Broker) {
	leader, digest := b.leaderNode(replication.ControllerGroup), ""
	if leader == replication.NoNode {
		return
	}
	if rules := a.rules.Load(); rules != nil {
		digest = rules.Digest
	}
	ctx, cancel := context.WithTimeout(b.ctx, retryInterval)
	defer cancel()
	reply, err := b.askPeer(ctx, leader, peerRequest{Access: &digest})
	if err == nil && reply.Access != nil && reply.Access.Digest != digest {
		a.rules.Store(reply.Access)
	}
}

// serve answers on the controller's leader.
func (*remoteAccess) serve(b *Broker, known string) (*accessRules, error) {
	if b.leaderNode(replication.ControllerGroup) != b.self.Node {
		return nil, replication.ErrNotLeader
	}
	state := b.controller.State()
	rules := &accessRules{ACLs: state.ACLs, Users: state.Users}
	data, err := json.Marshal(rules)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(data)
	rules.Digest = hex.EncodeToString(sum[:])
	if rules.Digest == known {
		return &accessRules{Digest: known}, nil
	}
	return rules, nil
}
