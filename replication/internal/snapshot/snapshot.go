// Package snapshot copies a committed log from a leader to a follower, over a connection of its own. The leader sends a
// wire.SnapshotHeader and, once the follower has agreed, the segment files in chunks. The follower checks and syncs
// them beside its own log, which this package never touches, and replies again.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/raftlog"
	"millrace/replication/volume"
	"millrace/replication/wire"
)

// ChunkBytes is about the most that one chunk holds.
const ChunkBytes = 1 << 20

// DamagedError refuses a log whose records are damaged from this offset on.
type DamagedError batch.Offset

func (d DamagedError) Error() string {
	return fmt.Sprintf("the records from offset %d on are damaged", int64(d))
}

// Send is the leader's half. It calls pace before each chunk, and sent after it.
func Send(socket net.Conn, l *log.Log, header wire.SnapshotHeader, pace func(size int64) error, sent func(end batch.Offset)) error {
	bounds := log.Bounds{Limit: header.Checkpoint.End.Offset, MaxBytes: ChunkBytes, AtLeastOne: true}
	var span log.Span
	defer span.Release()
	next := func(from batch.Offset) (err error) {
		span.Release()
		if from < bounds.Limit {
			span, err = l.Span(from, bounds)
		}
		return err
	}
	if err := next(header.Checkpoint.Start); err != nil {
		return err
	}
	if span.Length > 0 {
		header.First = span.Start
	}
	err := exchange(socket, wire.Frame(header))
	for segment := header.First.Offset; err == nil && span.Length > 0; {
		if span.Position == 0 {
			segment = span.Start.Offset
		}
		err = pace(span.Length)
		if err == nil {
			err = vfs.Send(socket, wire.Frame(wire.Chunk{Segment: segment, Length: span.Length}), span.Range)
		}
		if err == nil {
			sent(span.End.Offset)
			err = next(span.End.Offset)
		}
	}
	if err != nil {
		return err
	}
	return exchange(socket, wire.Frame(wire.Chunk{}))
}

// exchange sends a message, and returns the error that the follower gives to Reply.
func exchange(socket net.Conn, message []byte) error {
	if _, err := socket.Write(message); err != nil {
		return err
	}
	reply, err := wire.ReadFrame[wire.SnapshotReply](socket)
	switch {
	case reply.Damaged != nil:
		return DamagedError(*reply.Damaged)
	case reply.Error != "":
		return errors.New(reply.Error)
	}
	return err
}

// Reply tells the leader that the follower agrees or has installed the log, or else why not.
func Reply(socket net.Conn, outcome error) error {
	var reply wire.SnapshotReply
	if outcome != nil {
		reply.Error = outcome.Error()
	}
	if from, damaged := errors.AsType[DamagedError](outcome); damaged {
		reply.Damaged = new(batch.Offset(from))
	}
	_, err := socket.Write(wire.Frame(reply))
	return err
}

// Download agrees to a header, and leaves the checked and synced log at the group's IncomingPath.
func Download(ctx context.Context, socket net.Conn, header wire.SnapshotHeader, v *volume.Volume, logger zerolog.Logger) (log.Extent, error) {
	dir := v.IncomingPath(header.Group)
	if err := errors.Join(vfs.RemoveAll(dir), vfs.MkdirAll(dir)); err != nil {
		return log.Extent{}, err
	}
	if err := Reply(socket, nil); err != nil {
		return log.Extent{}, err
	}
	for {
		c, err := wire.ReadFrame[wire.Chunk](socket)
		if err == nil && c.Length == 0 {
			return checkAndSync(dir, header, v, logger)
		}
		if err == nil && header.Group != volume.ControllerGroup {
			err = v.Space.Admit(c.Length)
		}
		if err == nil {
			err = appendFrom(socket, log.SegmentPath(dir, c.Segment), c.Length)
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return log.Extent{}, err
		}
	}
}

// appendFrom does without O_APPEND, with which the kernel would not splice.
func appendFrom(socket net.Conn, path string, length int64) error {
	f, err := vfs.OpenFile(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = f.Seek(0, io.SeekEnd)
	if err == nil {
		err = vfs.WriteFrom(f, socket, length)
	}
	return errors.Join(err, f.Close())
}

func checkAndSync(dir string, header wire.SnapshotHeader, v *volume.Volume, logger zerolog.Logger) (synced log.Extent, err error) {
	if header.Compaction.Sparse > 0 {
		if err := header.Compaction.Store(dir); err != nil {
			return synced, err
		}
	}
	l, err := log.Open(log.Options{Dir: dir, Synced: log.Extent{End: header.First}, Logger: logger})
	if err != nil {
		return synced, err
	}
	wrongEpoch := checkEpochs(l, header.Checkpoint.Epochs)
	synced, err = l.Sync()
	err = errors.Join(err, l.Close(), vfs.SyncDir(v.IncomingDir()), vfs.SyncDir(v.Path))
	switch {
	case err != nil:
		return synced, errors.New(err.Error()) // not wrapped: log.ErrFailed would pass for a failure of the replica's own files
	case wrongEpoch != nil:
		return synced, wrongEpoch
	case synced.End.Offset != header.Checkpoint.End.Offset:
		return synced, DamagedError(max(synced.End.Offset-1, header.First.Offset)) // a raised epoch shows only in the next batch
	case uint64(synced.LastEpoch) > header.Checkpoint.Term:
		return synced, DamagedError(synced.End.Offset - 1)
	}
	return synced, nil
}

// checkEpochs finds a batch that is not of the leader epoch in which it was written. No checksum covers that field.
func checkEpochs(l *log.Log, known raftlog.Epochs) (err error) {
	readErr := l.EachHeader(l.Start().Ordinal, func(h batch.Header) bool {
		if want := known.At(h.BaseOffset); want >= 0 && want != h.LeaderEpoch {
			err = DamagedError(h.BaseOffset)
		}
		return err == nil
	})
	return errors.Join(err, readErr)
}
