package replication

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
)

const (
	// parallelTransfers lets small logs share their syncs. The throttle bounds what they take together.
	parallelTransfers = 16
	chunkBytes        = 1 << 20
)

// offer opens the transfer of a whole log. Chunks follow once the follower has agreed.
type offer struct {
	Group      string         `json:"group"`
	Term       uint64         `json:"term"`
	Replaces   mark           `json:"replaces"` // where the follower's log ended when the leader decided
	First      log.Point      `json:"first"`
	Compaction log.Compaction `json:"compaction,omitzero"`
	Checkpoint checkpoint     `json:"checkpoint"`
}

// chunk precedes a run of batches. An empty one ends the transfer.
type chunk struct {
	Segment batch.Offset `json:"segment"`
	Length  int64        `json:"length"`
}

// outcome answers an offer, and later its last chunk.
type outcome struct {
	Error   string        `json:"error,omitempty"`
	Damaged *batch.Offset `json:"damaged,omitempty"` // where what was sent failed its checks
}

// damagedFrom refuses a log whose records are sound only below an offset.
type damagedFrom batch.Offset

func (d damagedFrom) Error() string {
	return fmt.Sprintf("the records from offset %d on are damaged", int64(d))
}

func framed[T offer | chunk | outcome](message T) []byte {
	data, err := json.Marshal(message)
	if err != nil {
		panic(err)
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}

func readFramed[T offer | chunk | outcome](source io.Reader) (message T, err error) {
	var length uint32
	if err := binary.Read(source, binary.BigEndian, &length); err != nil {
		return message, err
	}
	data, err := io.ReadAll(io.LimitReader(source, int64(length)))
	if err == nil {
		err = json.Unmarshal(data, &message)
	}
	return message, err
}

// agreed sends a message, and reads the outcome.
func agreed(socket net.Conn, message []byte) error {
	if _, err := socket.Write(message); err != nil {
		return err
	}
	o, err := readFramed[outcome](socket)
	if o.Damaged != nil {
		return damagedFrom(*o.Damaged)
	}
	if o.Error != "" {
		return errors.New(o.Error)
	}
	return err
}

// pace waits for the node's throttle, behind all its other groups, but only while this one can commit
// without the follower.
func (s *sender) pace(size int64) error {
	if s.r.options.Pace != nil && s.canWait() {
		if err := s.r.options.Pace(s.f.ctx, s.f.Node, size); err != nil {
			return err
		}
	}
	for ; size > 0 && s.canWait(); size -= chunkBytes {
		turn := s.r.node.throttle.ReserveN(time.Now(), int(min(size, chunkBytes)))
		for delay := turn.Delay(); delay > 0; delay = turn.Delay() {
			if s.sleep(delay, s.f.wake) && !s.canWait() {
				turn.Cancel()
				break
			}
		}
	}
	return s.f.ctx.Err()
}

func (s *sender) canWait() bool {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	return s.canWaitLocked()
}

// transfer replaces the follower's log with all that is committed.
func (s *sender) transfer(replaces mark) error {
	r := s.r
	select {
	case r.node.senders <- struct{}{}:
		defer func() { <-r.node.senders }()
	case <-s.f.ctx.Done():
		return ErrNotLeader
	}
	r.swapMu.Lock()
	r.mu.Lock()
	state, encode := r.mu.applied, r.options.Machine.Snapshot()
	r.mu.transfers++
	r.mu.Unlock()
	r.swapMu.Unlock()
	o := offer{Group: r.options.Group, Term: s.g.term, Replaces: replaces, First: state.End, Checkpoint: checkpoint{state, encode()}}
	o.Compaction = r.log().Compaction()
	err := r.node.mesh.Stream(s.f.ctx, s.f.Member, func(socket net.Conn) error { return s.sendFiles(socket, o) })
	if from, damaged := errors.AsType[damagedFrom](err); damaged {
		r.Doubt(batch.Offset(from))
		r.Doubt(batch.Offset(from) + 1) // which may begin a segment
	} else if err != nil {
		r.DoubtFile(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.transfers--; err == nil {
		s.f.next, s.f.end = state.Index+1, state.End.Offset
		s.f.backlog, s.f.toldCommit, s.f.matched = 0, 0, state.Index
	} else if s.f.ctx.Err() == nil {
		r.noisy.Warn().Err(err).Stringer("follower", s.f.Member).Msg("cannot send a follower the log; trying again")
	}
	return err
}

func (s *sender) sendFiles(socket net.Conn, o offer) error {
	bounds := log.Bounds{Limit: o.Checkpoint.End.Offset, MaxBytes: chunkBytes, AtLeastOne: true}
	var span log.Span
	defer span.Release()
	next := func(from batch.Offset) (err error) {
		if span.Release(); from < bounds.Limit {
			span, err = s.r.log().Span(from, bounds)
		}
		return err
	}
	if err := next(o.Checkpoint.Start); err != nil {
		return err
	}
	if span.Length > 0 {
		o.First = span.Start
	}
	err := agreed(socket, framed(o))
	for segment := o.First.Offset; err == nil && span.Length > 0; {
		if span.Position == 0 {
			segment = span.Start.Offset
		}
		if err = s.pace(span.Length); err == nil {
			err = vfs.Send(socket, framed(chunk{segment, span.Length}), span.Range)
		}
		if err == nil {
			s.r.mu.Lock()
			s.f.end = span.End.Offset // so that progress shows
			s.r.mu.Unlock()
			err = next(span.End.Offset)
		}
	}
	if err != nil {
		return err
	}
	return agreed(socket, framed(chunk{}))
}
