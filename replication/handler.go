package replication

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"sync"
	"time"

	"millrace/replication/internal/remote"
	"millrace/replication/internal/repair"
	"millrace/replication/internal/snapshot"
	"millrace/replication/internal/witnesses"
	"millrace/replication/transport"
	"millrace/replication/volume"
	"millrace/replication/wire"
)

// handler routes the requests of other nodes to this node's replicas and witnesses.
type handler struct {
	replicas  *replicaSet
	witnesses *witnesses.Set
	ownDisk   *volume.Monitor
	answerAsk func(ctx context.Context, request []byte) ([]byte, error)
	receiving sync.Map // the groups whose snapshots are on their way here
}

func (h *handler) Serve(ctx context.Context, request transport.Request) ([]byte, error) {
	switch request.Kind {
	case remote.KindAppend:
		a, err := wire.DecodeAppendRequest(request.Head)
		reply := wire.AppendReply{Result: wire.Unavailable}
		if r := h.replicas.get(a.Group); r != nil && err == nil && !refuses(r, request.Kind) {
			reply = r.role.receive(request.From, a, request.Body)
		}
		return reply.Encode(), err
	case remote.KindWitnessAppend:
		if h.witnessesRefuse() {
			return wire.AppendReply{Result: wire.Unavailable}.Encode(), nil
		}
		return h.witnesses.Append(request)
	case remote.KindWitnessPreVote, remote.KindWitnessVote:
		if h.witnessesRefuse() {
			return nil, ErrStalled
		}
		return h.witnesses.Vote(request)
	case remote.KindAsk:
		return h.answerAsk(ctx, request.Head)
	}
	var c wire.Call
	if err := json.Unmarshal(request.Head, &c); err != nil {
		return nil, err
	}
	r := h.replicas.get(c.Group)
	switch {
	case r == nil:
		return nil, remote.ErrNoReplica
	case refuses(r, request.Kind) && request.Kind != remote.KindPropose: // a proposer must learn that nothing was appended
		return nil, ErrStalled
	case request.Kind == remote.KindRead:
		return repair.ReadForPeer(r.store.Log(), c.Offset)
	}
	a, err := answer(r, request, c)
	if err != nil {
		return nil, err
	}
	return json.Marshal(a)
}

func answer(r *Replica, request transport.Request, c wire.Call) (wire.Answer, error) {
	switch request.Kind {
	case remote.KindPreVote:
		return r.elector.AnswerPreVote(request.From, c)
	case remote.KindVote:
		return r.elector.AnswerVote(request.From, c)
	case remote.KindSyncAhead:
		return wire.Answer{}, r.store.SyncAhead()
	case remote.KindFlush:
		return r.role.flushForLeader(c)
	case remote.KindTransferLeadership:
		return r.role.acceptLeadership(c), nil
	case remote.KindIsUndamaged:
		r.base.Mu.Lock()
		defer r.base.Mu.Unlock()
		return wire.Answer{Granted: r.role.leader != nil && len(r.store.Damaged) == 0}, nil
	case remote.KindPropose:
		return r.appendCommand(c)
	default:
		return wire.Answer{}, fmt.Errorf("unknown kind of request %d", request.Kind)
	}
}

// refuses reports whether a replica turns a request away because it would wait for a stalled disk.
func refuses(r *Replica, kind transport.Kind) bool {
	if !r.HasWithdrawn() {
		return false
	}
	r.base.Mu.Lock()
	defer r.base.Mu.Unlock()
	return kind != remote.KindPreVote && kind != remote.KindVote || r.elector.Candidacy.Abstains(time.Now(), r.role.FactsLocked())
}

// witnessesRefuse is refuses for the witnesses, which use only the node's own directory.
func (h *handler) witnessesRefuse() bool {
	disk := h.ownDisk.State()
	return disk.Hung && disk.Withdrawn
}

// ServeStream receives a snapshot.
func (h *handler) ServeStream(ctx context.Context, _ Member, socket net.Conn) {
	header, err := wire.ReadFrame[wire.SnapshotHeader](socket)
	if err == nil {
		_ = snapshot.Reply(socket, h.receiveSnapshot(ctx, socket, header)) // if it is lost, the leader finds out with its next append
	}
}

// receiveSnapshot takes one snapshot of a group at a time, since two would share a directory.
func (h *handler) receiveSnapshot(ctx context.Context, socket net.Conn, header wire.SnapshotHeader) error {
	r := h.replicas.get(header.Group)
	if r == nil {
		return remote.ErrNoReplica
	}
	if _, busy := h.receiving.LoadOrStore(header.Group, nil); busy {
		return remote.ErrNoReplica
	}
	defer h.receiving.Delete(header.Group)
	return r.role.receiveSnapshot(ctx, socket, header)
}
