package replication

import (
	"errors"
	"fmt"
	"net"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

const (
	// parallelSnapshots lets small logs share their syncs. The throttle bounds what they take together.
	parallelSnapshots = 16
	chunkBytes        = 1 << 20
)

// damagedFrom refuses a log whose records are sound only below an offset.
type damagedFrom batch.Offset

func (d damagedFrom) Error() string {
	return fmt.Sprintf("the records from offset %d on are damaged", int64(d))
}

// agreed sends a message, and reads the outcome.
func agreed(socket net.Conn, message []byte) error {
	if _, err := socket.Write(message); err != nil {
		return err
	}
	o, err := wire.ReadFrame[wire.SnapshotReply](socket)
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
		if err := s.r.options.Pace(s.ctx, s.Node, size); err != nil {
			return err
		}
	}
	for ; size > 0 && s.canWait(); size -= chunkBytes {
		reservation := s.r.node.throttle.ReserveN(time.Now(), int(min(size, chunkBytes)))
		for delay := reservation.Delay(); delay > 0; delay = reservation.Delay() {
			if s.sleep(delay) && !s.canWait() {
				reservation.Cancel()
				break
			}
		}
	}
	return s.ctx.Err()
}

func (s *sender) canWait() bool {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	return s.ctx.Err() == nil && s.l.CommitsWithout(s.Progress, s.r.viewLocked())
}

// sendSnapshot replaces the follower's log with all that is committed.
func (s *sender) sendSnapshot(replaces raftlog.EntryID) error {
	r := s.r
	select {
	case r.node.senders <- struct{}{}:
		defer func() { <-r.node.senders }()
	case <-s.ctx.Done():
		return ErrNotLeader
	}
	r.swapMu.Lock()
	r.mu.Lock()
	state, encode := r.mu.applied, r.options.Machine.Snapshot()
	r.mu.snapshots++
	r.markActive()
	r.mu.Unlock()
	r.swapMu.Unlock()
	o := wire.SnapshotHeader{Group: r.options.Group, Term: s.l.Term, Replaces: replaces, First: state.End, Checkpoint: raftlog.Checkpoint{Applied: state, Machine: encode()}}
	o.Compaction = r.log().Compaction()
	err := r.node.mesh.Stream(s.ctx, s.Member, func(socket net.Conn) error { return s.sendFiles(socket, o) })
	if from, damaged := errors.AsType[damagedFrom](err); damaged {
		r.Doubt(batch.Offset(from))
		r.Doubt(batch.Offset(from) + 1) // which may begin a segment
	} else if err != nil {
		r.DoubtFile(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.snapshots--
	if err == nil {
		s.SnapshotInstalled(state)
		s.l.advanceLocked()
	} else if s.ctx.Err() == nil {
		r.sampled.Warn().Err(err).Stringer("follower", s.Member).Msg("cannot send a follower the log; trying again")
	}
	return err
}

func (s *sender) sendFiles(socket net.Conn, o wire.SnapshotHeader) error {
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
	err := agreed(socket, wire.Frame(o))
	for segment := o.First.Offset; err == nil && span.Length > 0; {
		if span.Position == 0 {
			segment = span.Start.Offset
		}
		err = s.pace(span.Length)
		if err == nil {
			err = vfs.Send(socket, wire.Frame(wire.Chunk{Segment: segment, Length: span.Length}), span.Range)
		}
		if err == nil {
			s.r.mu.Lock()
			s.SnapshotProgress(span.End.Offset)
			s.r.mu.Unlock()
			err = next(span.End.Offset)
		}
	}
	if err != nil {
		return err
	}
	return agreed(socket, wire.Frame(wire.Chunk{}))
}
