// Package storage opens a node's data directories and its replication.Node, watches their disks, and records on Close
// which directories stopped cleanly.
package storage

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/config"
	"millrace/broker/datadir"
	"millrace/broker/metadata"
	"millrace/internal/vfs"
	"millrace/log"
	"millrace/replication"
	"millrace/replication/volume"
)

// Options configure Open.
type Options struct {
	Config          *config.Broker
	Logger          zerolog.Logger
	Peering         replication.Peering
	MaxOpenSegments int
}

// Storage is a node's data. The zero value, and one whose Open failed, can be closed.
type Storage struct {
	Dirs *datadir.Set
	Node *replication.Node
	Self replication.Member

	monitors []*volume.Monitor // one for each directory
}

// Open locks the data directories. It opens no replica.
func (s *Storage) Open(o Options) (err error) {
	c := o.Config
	if s.Dirs, err = datadir.OpenSet(c.DataDirs(), c.NodeID); err != nil {
		return err
	}
	var dirs []volume.Directory
	worst := datadir.Clean
	for _, d := range s.Dirs.All() {
		worst = max(worst, d.LastStop)
		monitor := volume.NewMonitor(d.Path, c.DiskStallTimeout, o.Logger)
		s.monitors = append(s.monitors, monitor)
		dirs = append(dirs, volume.Directory{
			Path: d.Path, ID: d.Directory, CacheEpoch: d.CacheEpoch, CacheLost: d.LastStop == datadir.CacheLost, Probe: d.Probe, Monitor: monitor,
			SyncFailed: sync.OnceFunc(func() {
				if err := d.MarkSyncFailed(); err != nil {
					o.Logger.Error().Err(err).Msg("cannot record that a sync failed; restart the machine before the broker")
				}
			}),
		})
	}
	switch worst {
	case datadir.Clean:
	case datadir.Crashed:
		o.Logger.Info().Msg("recovering from an unclean stop; the page cache survived, so nothing acknowledged is lost")
	case datadir.CacheLost:
		o.Logger.Warn().Msg("recovering from an unclean stop that the page cache may not have survived; " + lostTailAdvice(c.SyncUnreplicated))
	}
	for _, err := range s.Dirs.Offline {
		o.Logger.Error().Err(err).Msg("going on without a data directory; its replicas are offline")
	}
	s.Self = replication.Member{Node: replication.NodeID(c.NodeID), Directory: s.Dirs.Directory}
	s.Node, err = replication.OpenNode(replication.NodeOptions{
		Dir: s.Dirs.Path, CacheEpoch: s.Dirs.CacheEpoch, CacheLost: dirs[0].CacheLost, SyncFailed: dirs[0].SyncFailed, Monitor: dirs[0].Monitor,
		More: dirs[1:], Offline: errors.Join(s.Dirs.Offline...),
		Self: s.Self, Used: s.Dirs.Cluster != "", Logger: o.Logger, Peering: o.Peering, Tuning: tuning(c, len(dirs), o.MaxOpenSegments),
		CompactionInterval: max(c.CleanerBackoff, time.Millisecond), CompactionBytes: c.CleanerBufferBytes,
		ScrubInterval: c.ScrubInterval, ScrubBytesPerSec: c.ScrubBytesPerSec, SkipUnreplicatedSync: !c.SyncUnreplicated,
		MinFreeBytes: c.MinFreeBytes, SyncInterval: c.SyncInterval, RetentionCheckInterval: c.RetentionCheckInterval,
	})
	return err
}

func lostTailAdvice(syncUnreplicated bool) string {
	if syncUnreplicated {
		return "a partition with one replica has what it committed, and others get what they lack from their peers"
	}
	return "a partition with one replica may have lost the records of its last log.sync.interval.ms, and others get them from their peers"
}

func tuning(c *config.Broker, directories, maxOpenSegments int) log.Tuning {
	t := log.Tuning{
		Preallocate: true, // each topic may opt out
		HoldEntries: true, ColdBytesPerSecond: c.ColdBytesPerSec,
		WarmIndexes: c.WarmIndexes, LockBytes: c.IndexLockBytes, WriteBehindBytes: c.WriteBehindBytes,
		MaxBacklogBytes: c.MaxBacklogBytes, SyncAllAbove: c.SyncAllAbove, ReadAheadBytes: c.ReadAheadBytes, MaxOpenSegments: maxOpenSegments,
	}
	if t.ColdBytesPerSecond < 0 {
		t.ColdBytesPerSecond = int64(runtime.GOMAXPROCS(0)) * (768 << 20)
	}
	if t.MaxBacklogBytes < 0 {
		t.MaxBacklogBytes = vfs.Memory() / 20 / int64(directories) // the kernel begins to stall writers at about 15%
	}
	return t
}

// StopState is what Close must know of the run that is ending.
type StopState struct {
	Recovered          bool // every replica was opened, or found to be offline
	HasOfflineReplicas bool
	Metadata           func() *metadata.State // nil if the controller was never opened
}

// Close syncs every replica, and marks as cleanly stopped each directory of which all is synced.
func (s *Storage) Close(run StopState) (err error) {
	if s.Dirs == nil {
		return nil
	}
	var states []replication.DirectoryState
	if s.Node != nil {
		err, states = s.Node.Close(), s.Node.Directories()
	}
	for i, d := range s.Dirs.All() {
		// Replicas that were never opened are as the last run left them.
		synced := states != nil && !states[i].Unclean && (run.Recovered || d.LastStop == datadir.Clean)
		if synced && run.HasOfflineReplicas {
			syncErr := d.SyncAll()
			err, synced = errors.Join(err, syncErr), syncErr == nil
		}
		if run.Metadata != nil { // nodes that were rolled back together would form a majority under the older commit rule
			d.AllowRollback(run.Metadata().Version < metadata.DurableVersion)
		}
		err = errors.Join(err, d.Close(synced))
	}
	for _, m := range s.monitors {
		m.Close()
	}
	return err
}
