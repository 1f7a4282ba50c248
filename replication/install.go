package replication

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"millrace/internal/sealed"
	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/follower"
	"millrace/replication/raftlog"
	"millrace/replication/statedb"
	"millrace/replication/wire"
)

var errOvertaken = errors.New("the follower has moved on")

// ServeStream receives a whole log.
func (n handler) ServeStream(ctx context.Context, _ Member, socket net.Conn) {
	o, err := wire.ReadFrame[wire.SnapshotHeader](socket)
	if err != nil {
		return
	}
	var result wire.SnapshotReply
	if err := n.receiveLog(ctx, socket, o); err != nil {
		result.Error = err.Error()
		if from, damaged := errors.AsType[damagedFrom](err); damaged {
			result.Damaged = new(batch.Offset(from))
		}
	}
	_, _ = socket.Write(wire.Frame(result)) // if it is lost, the leader finds out with its next append
}

func (n *Node) receiveLog(ctx context.Context, socket net.Conn, o wire.SnapshotHeader) error {
	n.mu.Lock()
	r, busy := n.replica(o.Group), n.mu.receiving[o.Group]
	if r == nil || busy {
		n.mu.Unlock()
		return errNoReplica
	}
	n.mu.receiving[o.Group] = true
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.mu.receiving, o.Group)
	}()
	if err := r.expect(o); err != nil {
		return err
	}
	dir := r.volume.IncomingPath(o.Group)
	synced, err := r.download(socket, o, dir)
	if err == nil && ctx.Err() == nil {
		err = r.install(o, synced)
	}
	if errors.Is(err, log.ErrFailed) {
		return err // the files may be the replica's by now
	}
	return errors.Join(err, ctx.Err(), vfs.RemoveAll(dir))
}

func (r *Replica) wantsLocked(o wire.SnapshotHeader) error {
	recipient := follower.Recipient{
		Self: r.node.self, Log: r.viewLocked(), Term: r.mu.Term, Integrity: r.integrityLocked(), NeedsSnapshot: r.mu.health.needsSnapshot,
	}
	if r.mu.closed || !follower.WantsSnapshot(recipient, o) {
		return errOvertaken
	}
	return r.mu.storageErr
}

func (r *Replica) expect(o wire.SnapshotHeader) error {
	r.lifeMu.Lock() // or the record of a replica that has just been removed might be stored again
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	err, marked := r.wantsLocked(o), r.mu.Incoming
	r.mu.Unlock()
	if err == nil && marked {
		err = r.save(func() { r.mu.Incoming = false })
	}
	return err
}

// download leaves a checked and synced log in dir.
func (r *Replica) download(socket net.Conn, o wire.SnapshotHeader, dir string) (synced log.Extent, err error) {
	if err := errors.Join(vfs.RemoveAll(dir), vfs.MkdirAll(dir)); err != nil {
		return synced, err
	}
	if _, err := socket.Write(wire.Frame(wire.SnapshotReply{})); err != nil {
		return synced, err
	}
	for {
		c, err := wire.ReadFrame[wire.Chunk](socket)
		if err == nil && c.Length == 0 {
			break
		}
		if err == nil && !r.options.controller {
			err = r.volume.space.Admit(c.Length)
		}
		if err == nil {
			err = appendFrom(socket, log.SegmentPath(dir, c.Segment), c.Length)
		}
		if err := errors.Join(err, r.ctx.Err()); err != nil {
			return synced, err
		}
	}
	if o.Compaction.Sparse > 0 {
		if err := o.Compaction.Store(dir); err != nil {
			return synced, err
		}
	}
	l, err := log.Open(log.Options{Dir: dir, Synced: log.Extent{End: o.First}, Logger: r.logger})
	if err != nil {
		return synced, err
	}
	wrongEpoch := checkEpochs(l, o.Checkpoint.Epochs)
	synced, err = l.Sync()
	if err := errors.Join(err, l.Close(), vfs.SyncDir(filepath.Dir(dir)), vfs.SyncDir(r.volume.Path)); err != nil {
		return synced, errors.New(err.Error()) // a failed sync here is no failure of the replica's own files
	}
	if wrongEpoch != nil {
		return synced, wrongEpoch
	}
	if synced.End.Offset != o.Checkpoint.End.Offset {
		return synced, damagedFrom(max(synced.End.Offset-1, o.First.Offset)) // a raised epoch shows only in the next batch
	}
	if uint64(synced.LastEpoch) > o.Checkpoint.Term { // no checksum covers it
		return synced, damagedFrom(synced.End.Offset - 1)
	}
	return synced, nil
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

// install makes the downloaded log the replica's. Storing the record decides it; a start after a
// crash finishes the rest.
func (r *Replica) install(o wire.SnapshotHeader, synced log.Extent) error {
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.leaveGroup()
	r.mu.Lock()
	err, stored := r.wantsLocked(o), r.mu.Record
	if err == nil {
		if follower.SnapshotDropsEntries(r.viewLocked(), o) {
			stored.MarkDamaged()
		}
		r.mu.follower.Replace(r.viewLocked())
		stored.Damaged, r.mu.health = nil, health{}
	}
	r.mu.Unlock()
	if err == nil {
		saved := o.Checkpoint
		saved.End = synced.End // compaction has left fewer batches than the leader has counted
		stored.Term, stored.Synced, stored.Incoming, stored.Committed = o.Term, synced, true, 0
		stored.Meta = raftlog.MetaEntries{{Index: saved.Index, Term: saved.Term, Before: saved.End}}
		if err := r.replace(stored, saved); err != nil {
			return r.fail(fmt.Errorf("%w: %w", log.ErrFailed, err))
		}
		r.sampled.Info().Int64("endOffset", int64(saved.End.Offset)).Int64("bytes", r.log().Size()).Msg("received the log from its leader")
	}
	r.joinGroup()
	return err
}

func (r *Replica) replace(stored raftlog.Record, saved raftlog.Checkpoint) error {
	r.syncMu.Lock()
	defer r.syncMu.Unlock()
	group := r.options.Group
	_ = r.log().Close() // its files are about to go
	err := r.node.store.PutReplica(group, stored, saved).Wait()
	if err == nil {
		r.mu.Lock()
		r.mu.unstored = false
		r.mu.Unlock()
		err = r.volume.MoveIn(group)
	}
	if err == nil {
		err = r.recover(stored, saved, false)
	}
	return err
}

// finishInstalls finishes the installs that the last run had decided, and drops its other downloads.
func (n *Node) finishInstalls(v *dataDir) error {
	entries, err := os.ReadDir(v.IncomingDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		data, readErr := n.store.Get(statedb.RecordKey(entry.Name()))
		switch stored, _ := sealed.Decode[raftlog.Record](data); { // opening the replica reports a damaged record
		case readErr != nil:
			return readErr
		case stored.Incoming && stored.Volume == v.ID:
			err = errors.Join(err, v.MoveIn(entry.Name()))
		default:
			err = errors.Join(err, vfs.RemoveAll(v.IncomingPath(entry.Name())))
		}
	}
	return err
}
