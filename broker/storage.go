package broker

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"millrace/broker/datadir"
	"millrace/broker/metadata"
	"millrace/internal/vfs"
	"millrace/log"
	"millrace/replication"
	"millrace/replication/volume"
)

func (b *Broker) openStorage() (err error) {
	if b.dir, err = datadir.OpenSet(b.config.DataDirs(), b.config.NodeID); err != nil {
		return err
	}
	var dirs []volume.Directory
	worst := datadir.Clean
	for _, d := range b.dir.All() {
		worst = max(worst, d.LastStop)
		dirs = append(dirs, volume.Directory{
			Path: d.Path, ID: d.Directory, CacheEpoch: d.Era, CacheLost: d.LastStop == datadir.CacheLost, Probe: d.Probe,
			SyncFailed: sync.OnceFunc(func() { b.distrustCache(d) }),
			Monitor:    b.monitors.add(d.Path, b.config.DiskStallTimeout, b.logger),
		})
	}
	b.workers.Go(func() { b.monitors.freeConnections(b.ctx, &b.conns) })
	b.reportStop(worst)
	for _, err := range b.dir.Offline {
		b.logger.Error().Err(err).Msg("going on without a data directory; its replicas are offline")
	}
	b.self = replication.Member{Node: replication.NodeID(b.config.NodeID), Directory: b.dir.Directory}
	b.description = b.describeSelf()
	b.node, err = replication.OpenNode(replication.NodeOptions{
		Dir: b.dir.Path, CacheEpoch: b.dir.Era, CacheLost: dirs[0].CacheLost, SyncFailed: dirs[0].SyncFailed, Monitor: dirs[0].Monitor,
		More: dirs[1:], Offline: errors.Join(b.dir.Offline...),
		Self: b.self, Used: b.dir.Cluster != "", Logger: b.logger, Peering: b.peering(), Tuning: b.tuning(),
		CompactionInterval: max(b.config.CleanerBackoff, 10*time.Millisecond), CompactionBytes: b.config.CleanerBufferBytes,
		ScrubInterval: b.config.ScrubInterval, ScrubBytesPerSec: b.config.ScrubBytesPerSec,
		SkipUnreplicatedSync: !b.config.SyncUnreplicated,
		MinFreeBytes:         b.config.MinFreeBytes, SyncInterval: b.config.SyncInterval, RetentionCheckInterval: b.config.RetentionCheckInterval,
	})
	return err
}

func (b *Broker) reportStop(last datadir.Stop) {
	switch last {
	case datadir.Clean:
	case datadir.Crashed:
		b.logger.Info().Msg("recovering from an unclean stop; the page cache survived, so nothing acknowledged is lost")
	case datadir.CacheLost:
		b.logger.Warn().Msg("recovering from an unclean stop that the page cache may not have survived; " +
			lostTailAdvice(b.config.SyncUnreplicated))
	}
}

func lostTailAdvice(syncUnreplicated bool) string {
	if syncUnreplicated {
		return "a partition with one replica has what it committed, and others get what they lack from their peers"
	}
	return "a partition with one replica may have lost the records of its last log.sync.interval.ms, and others get them from their peers"
}

func (b *Broker) distrustCache(d *datadir.Dir) {
	if err := d.Distrust(); err != nil {
		b.logger.Error().Err(err).Msg("cannot record that a sync failed; restart the machine before the broker")
	}
}

// mappableSegments take half of the 65,530 mappings that Linux allows by default.
const mappableSegments = 16_000

func (b *Broker) tuning() log.Tuning {
	c := b.config
	t := log.Tuning{
		Preallocate: true, // each topic may opt out
		HoldEntries: true, ColdBytesPerSecond: c.ColdBytesPerSec,
		WarmIndexes: c.WarmIndexes, LockBytes: c.IndexLockBytes, WriteBehindBytes: c.WriteBehindBytes,
		MaxBacklogBytes: c.MaxBacklogBytes, SyncAllAbove: c.SyncAllAbove, ReadAheadBytes: c.ReadAheadBytes, MaxOpenSegments: b.maxOpenSegments(),
	}
	if t.ColdBytesPerSecond < 0 {
		t.ColdBytesPerSecond = int64(runtime.GOMAXPROCS(0)) * (128 << 20)
	}
	if t.MaxBacklogBytes < 0 {
		t.MaxBacklogBytes = vfs.Memory() / 20 / int64(len(b.dir.All())) // the kernel begins to stall writers at about 15%
	}
	return t
}

func (b *Broker) maxOpenSegments() int {
	if b.config.MaxOpenSegments < 0 {
		return min(descriptorLimit()/5*3, mappableSegments)
	}
	return b.config.MaxOpenSegments
}

// checkOwnDirectory stops a node that can no longer store a vote, so that others take over at once.
func (b *Broker) checkOwnDirectory() {
	if err := b.dir.Probe(); err != nil && !vfs.IsScarce(err) {
		b.fail(fmt.Errorf("the data directory that holds the metadata is lost: %w; check its disk", err))
	}
}

// closeStorage marks as cleanly stopped each directory of which all is synced.
func (b *Broker) closeStorage() (err error) {
	if b.dir == nil {
		return nil
	}
	var states []replication.DirectoryState
	if b.node != nil {
		err, states = b.node.Close(), b.node.Directories()
	}
	for i, d := range b.dir.All() {
		// Replicas that were never opened are as the last run left them.
		synced := states != nil && !states[i].Unclean && (b.recovered.Load() || d.LastStop == datadir.Clean)
		if synced && b.partitions != nil && b.partitions.View().Offline > 0 {
			syncErr := d.SyncAll()
			err, synced = errors.Join(err, syncErr), syncErr == nil
		}
		if b.controller != nil { // nodes that were rolled back together would form a majority under the older commit rule
			d.AllowRollback(b.controller.State().Version < metadata.DurableVersion)
		}
		err = errors.Join(err, d.Close(synced))
	}
	return err
}
