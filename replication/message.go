package replication

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
	"millrace/replication/transport"
)

// What nodes ask of each other. Appends are binary, and the rest are JSON.
const (
	kindAppend = transport.FirstKind + iota
	kindPreVote
	kindVote
	kindSync
	kindTakeOver
	kindPropose
	kindAsk
	kindRead
	kindSound
)

var errMalformed = errors.New("a malformed message")

// appendRequest carries one side entry, or batches of the previous entry's term as the frame's body, or nothing.
type appendRequest struct {
	group  string
	term   uint64
	prev   mark
	commit uint64
	last   uint64       // the leader's last index
	start  batch.Offset // of the leader's log
	side   []byte       // JSON
}

func (a appendRequest) encode() []byte {
	data := appendNumbers(make([]byte, 0, 32+len(a.group)+len(a.side)),
		a.term, a.prev.Index, a.prev.Term, a.commit, a.last, uint64(a.start), uint64(len(a.group)))
	return append(append(data, a.group...), a.side...)
}

func decodeAppendRequest(data []byte) (a appendRequest, err error) {
	var start, length uint64
	data, err = readNumbers(data, &a.term, &a.prev.Index, &a.prev.Term, &a.commit, &a.last, &start, &length)
	if err != nil || length > uint64(len(data)) {
		return a, errMalformed
	}
	a.start, a.group, a.side = batch.Offset(start), string(data[:length]), data[length:]
	return a, nil
}

// verdict is a follower's answer to an append.
type verdict = uint64

const (
	accepted    verdict = iota
	overruled           // the follower has a later term
	mismatched          // its log does not continue there
	unavailable         // it does not run, or cannot store
	corrupted           // the batches failed their checks
)

const (
	flagEager = 1 << iota
	flagSuspect
)

type appendReply struct {
	verdict verdict
	term    uint64
	flags   uint64
	applied uint64 // with mismatched
	ends    []mark // with mismatched: of each term from there on, newest first
}

func (a appendReply) encode() []byte {
	data := appendNumbers(make([]byte, 0, 16), a.verdict, a.term, a.flags, a.applied)
	for _, end := range a.ends {
		data = appendNumbers(data, end.Index, end.Term)
	}
	return data
}

func decodeAppendReply(data []byte) (a appendReply, err error) {
	data, err = readNumbers(data, &a.verdict, &a.term, &a.flags, &a.applied)
	for err == nil && len(data) > 0 {
		var end mark
		data, err = readNumbers(data, &end.Index, &end.Term)
		a.ends = append(a.ends, end)
	}
	if a.verdict == mismatched && len(a.ends) == 0 {
		return a, errMalformed
	}
	return a, err
}

func appendNumbers(data []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		data = binary.AppendUvarint(data, n)
	}
	return data
}

func readNumbers(data []byte, numbers ...*uint64) (rest []byte, err error) {
	for _, n := range numbers {
		var width int
		if *n, width = binary.Uvarint(data); width <= 0 {
			return nil, errMalformed
		}
		data = data[width:]
	}
	return data, nil
}

// call is a request, other than an append, to a group's replica on another node.
type call struct {
	Group  string          `json:"group"`
	Term   uint64          `json:"term"`
	Last   mark            `json:"last"`
	Offset batch.Offset    `json:"offset,omitempty"`
	Value  json.RawMessage `json:"value,omitempty"`
}

// answer is the reply to a call.
type answer struct {
	Granted bool   `json:"granted"`
	Term    uint64 `json:"term"`
	Suspect bool   `json:"suspect,omitempty"`
}

func (r *Replica) call(cancel <-chan struct{}, to Member, kind transport.Kind, c call) (a answer, err error) {
	c.Group = r.options.Group
	data, err := json.Marshal(c)
	if err == nil {
		data, err = r.node.mesh.Call(cancel, to, transport.Control, kind, data, vfs.Range{})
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
		a, err := decodeAppendRequest(request.Head)
		reply := appendReply{verdict: unavailable}
		if r := n.replica(a.group); r != nil && err == nil {
			reply = r.receive(request.From, a, request.Body)
		}
		return reply.encode(), err
	case kindAsk:
		return n.options.Peering.Answer(ctx, request.Head)
	}
	var c call
	if err := json.Unmarshal(request.Head, &c); err != nil {
		return nil, err
	}
	r := n.replica(c.Group)
	if r == nil {
		return nil, errNoReplica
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

func (r *Replica) answer(kind transport.Kind, from Member, c call) (answer, error) {
	switch kind {
	case kindPreVote:
		return r.preVote(from, c)
	case kindVote:
		return r.vote(from, c)
	case kindSync:
		return answer{}, r.syncAhead()
	case kindTakeOver:
		return r.takeOver(c), nil
	case kindSound:
		return answer{Granted: r.soundLeader()}, nil
	case kindPropose:
		return r.proposeValue(c)
	default:
		return answer{}, fmt.Errorf("unknown kind of request %d", kind)
	}
}
