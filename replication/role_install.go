package replication

import (
	"context"
	"errors"
	"net"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/replication/follower"
	"millrace/replication/internal/repair"
	"millrace/replication/internal/snapshot"
	"millrace/replication/raftlog"
	"millrace/replication/wire"
)

var errStaleSnapshot = errors.New("the follower has moved on")

// receiveSnapshot downloads a leader's log and makes it the replica's. The replica goes on in its group meanwhile.
func (ro *role) receiveSnapshot(ctx context.Context, socket net.Conn, header wire.SnapshotHeader) error {
	if err := ro.expectSnapshot(header); err != nil {
		return err
	}
	synced, err := snapshot.Download(ro.base.Ctx, socket, header, ro.store.Dir, ro.base.Logger)
	if err == nil && ctx.Err() == nil {
		err = ro.install(header, synced)
	}
	if errors.Is(err, log.ErrFailed) {
		return err // the files may be the replica's by now
	}
	return errors.Join(err, ctx.Err(), vfs.RemoveAll(ro.store.Dir.IncomingPath(ro.base.Group)))
}

// refuseSnapshotLocked returns why the replica does not want a snapshot, or nil.
func (ro *role) refuseSnapshotLocked(header wire.SnapshotHeader) error {
	s := ro.store
	recipient := follower.Recipient{
		Self: ro.base.Self(), Log: s.ViewLocked(), Term: s.Term, Integrity: s.IntegrityLocked(), NeedsSnapshot: ro.repairs.NeedsSnapshot,
	}
	if ro.base.Closed || !follower.WantsSnapshot(recipient, header) {
		return errStaleSnapshot
	}
	return s.Err
}

// expectSnapshot clears the Incoming of an earlier install, or a start would take half a download for the replica's files.
func (ro *role) expectSnapshot(header wire.SnapshotHeader) error {
	ro.base.LifeMu.Lock() // or the record of a replica that has just been removed might be stored again
	defer ro.base.LifeMu.Unlock()
	ro.base.Mu.Lock()
	err, incoming := ro.refuseSnapshotLocked(header), ro.store.Incoming
	ro.base.Mu.Unlock()
	if err == nil && incoming {
		err = ro.store.Save(func(stored *raftlog.Record) { stored.Incoming = false })
	}
	return err
}

// install takes the replica out of its group, replaces its log if it still wants that, and brings it back.
func (ro *role) install(header wire.SnapshotHeader, synced log.Extent) error {
	b, s := ro.base, ro.store
	b.DecideMu.Lock()
	defer b.DecideMu.Unlock()
	b.LifeMu.Lock()
	defer b.LifeMu.Unlock()
	ro.leaveGroup()
	b.Mu.Lock()
	if err := ro.refuseSnapshotLocked(header); err != nil {
		b.Mu.Unlock()
		ro.joinGroup()
		return err
	}
	replace := s.PrepareInstallLocked(header, synced)
	ro.follower.Replace(s.ViewLocked())
	ro.repairs.Health = repair.Health{}
	b.Mu.Unlock()
	if err := replace(); err != nil {
		return err
	}
	b.Sampled().Info().Int64("endOffset", int64(synced.End.Offset)).Int64("bytes", s.Log().Size()).Msg("received the log from its leader")
	ro.joinGroup()
	return nil
}
