package replication

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"millrace/internal/vfs"
	"millrace/replication/transport"
	"millrace/replication/wire"
)

// What nodes ask of each other. Their numbers are on the wire.
const (
	kindAppend = transport.FirstKind + iota
	kindPreVote
	kindVote
	kindSync // sync the log, ahead of an election
	kindTransferLeadership
	kindPropose
	kindAsk
	kindRead
	kindSound
	kindFlush // put an entry on disk, and confirm it; from cluster version 3 on
	kindWitnessAppend
	kindWitnessPreVote
	kindWitnessVote
)

// witnessKinds are the only requests that a witness takes. It exists from cluster version 3 on.
var witnessKinds = map[transport.Kind]transport.Kind{
	kindAppend: kindWitnessAppend, kindPreVote: kindWitnessPreVote, kindVote: kindWitnessVote,
}

// callMember is Mesh.Call for a replica or a witness.
func (n *Node) callMember(
	cancel <-chan struct{}, to Member, lane transport.Lane, kind transport.Kind, head []byte, body vfs.Range,
) ([]byte, error) {
	if to.Witness {
		witnessKind, takes := witnessKinds[kind]
		if !takes {
			return nil, errNoReplica
		}
		to, kind = to.Host(), witnessKind
		if to == n.self { // the witness is about to replace this node's replica, or the other way round
			return handler{n}.Serve(n.ctx, transport.Request{From: n.self, Kind: kind, Head: head})
		}
	}
	return n.mesh.Call(cancel, to, lane, kind, head, body)
}

func (r *Replica) call(cancel <-chan struct{}, to Member, kind transport.Kind, c wire.Call) (a wire.Answer, err error) {
	c.Group = r.options.Group
	data, err := json.Marshal(c)
	if err == nil {
		data, err = r.node.callMember(cancel, to, transport.Control, kind, data, vfs.Range{})
	}
	if err == nil {
		err = json.Unmarshal(data, &a)
	}
	return a, err
}

// handler is the node as its peers see it.
type handler struct{ *Node }

var errNoReplica = errors.New("the node runs no such replica")

func (n handler) Serve(ctx context.Context, request transport.Request) ([]byte, error) {
	switch request.Kind {
	case kindAppend:
		a, err := wire.DecodeAppendRequest(request.Head)
		reply := wire.AppendReply{Result: wire.Unavailable}
		if r := n.replica(a.Group); r != nil && err == nil && !r.refuses(kindAppend) {
			reply = r.receive(request.From, a, request.Body)
		}
		return reply.Encode(), err
	case kindWitnessAppend:
		if n.stalls.witnessesRefuse() {
			return wire.AppendReply{Result: wire.Unavailable}.Encode(), nil
		}
		return witnessHandler{&n.witnesses, n.mesh}.append(request)
	case kindWitnessPreVote, kindWitnessVote:
		if n.stalls.witnessesRefuse() {
			return nil, ErrStalled
		}
		return witnessHandler{&n.witnesses, n.mesh}.vote(request)
	case kindAsk:
		return n.options.Peering.Answer(ctx, request.Head)
	}
	var c wire.Call
	if err := json.Unmarshal(request.Head, &c); err != nil {
		return nil, err
	}
	r := n.replica(c.Group)
	if r == nil {
		return nil, errNoReplica
	}
	if r.refuses(request.Kind) && request.Kind != kindPropose {
		return nil, ErrStalled
	}
	if request.Kind == kindRead {
		return r.readForPeer(c.Offset)
	}
	a, err := r.answer(request.Kind, request.From, c)
	if err != nil {
		return nil, err
	}
	return json.Marshal(a)
}

func (r *Replica) answer(kind transport.Kind, from Member, c wire.Call) (wire.Answer, error) {
	switch kind {
	case kindPreVote:
		return r.preVote(from, c)
	case kindVote:
		return r.vote(from, c)
	case kindSync:
		return wire.Answer{}, r.syncAhead()
	case kindFlush:
		return r.flushForLeader(c)
	case kindTransferLeadership:
		return r.acceptLeadership(c), nil
	case kindSound:
		return wire.Answer{Granted: r.soundLeader()}, nil
	case kindPropose:
		return r.proposeValue(c)
	default:
		return wire.Answer{}, fmt.Errorf("unknown kind of request %d", kind)
	}
}
