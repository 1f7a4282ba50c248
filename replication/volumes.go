package replication

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"millrace/internal/vfs"
	"millrace/log"
	"millrace/replication/raftlog"
	"millrace/replication/stall"
	"millrace/replication/statedb"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

// dataDir is one of the node's directories, with what its replicas share.
type dataDir struct {
	volume.Directory
	space    *volume.Space
	disk     *log.Disk
	hurry    chan struct{} // asks for a sync pass now
	replicas atomic.Int32
	lost     atomic.Pointer[error]
	unsynced atomic.Bool // a replica was closed without a sync
}

func (n *Node) openVolumes() (err error) {
	o := n.options
	n.cache = log.NewCache(o.Tuning, n.logger)
	for _, dir := range slices.Concat([]volume.Directory{{Path: o.Dir, CacheEpoch: o.CacheEpoch, CacheLost: o.CacheLost, SyncFailed: o.SyncFailed, Monitor: o.Monitor}}, o.More) {
		logger := n.logger.With().Str("dataDir", dir.Path).Logger()
		v := &dataDir{Directory: dir, hurry: make(chan struct{}, 1), space: volume.NewSpace(dir.Path, o.MinFreeBytes, logger, n.diskChanged)}
		err = vfs.MkdirAll(dir.PartitionsDir())
		if err == nil {
			err = vfs.SyncDir(dir.Path)
		}
		if err == nil {
			v.disk, err = log.OpenDisk(dir.Path, n.cache, logger)
		}
		if err != nil {
			return errors.Join(err, n.closeVolumes())
		}
		n.volumes = append(n.volumes, v)
	}
	n.dataDir = n.volumes[0]
	// While the others have room, they can do without this node.
	n.space.BorrowFrom(statedb.ReserveBytes/2, func(size int64) bool { return n.fullPeers.Load() > 0 && n.reserve.Lend(size) })
	return nil
}

func (n *Node) closeVolumes() (err error) {
	for _, v := range n.volumes {
		err = errors.Join(err, v.disk.Close())
	}
	return err
}

// volumeByID returns nil for a directory that the node does not have now.
func (n *Node) volumeByID(id string) *dataDir {
	if i := slices.IndexFunc(n.volumes, func(v *dataDir) bool { return v.ID == id }); i >= 0 {
		return n.volumes[i]
	}
	return nil
}

// chooseVolume takes the one with the fewest replicas among those that have room, and counts the new replica.
func (n *Node) chooseVolume(group string) *dataDir {
	usable := slices.DeleteFunc(slices.Clone(n.volumes), func(v *dataDir) bool { return v.lost.Load() != nil })
	stalled := func(v *dataDir) bool { return v.Monitor.State().Stalled }
	hung := func(v *dataDir) bool { return v.Monitor.State().Hung }
	if sound := slices.DeleteFunc(slices.Clone(usable), stalled); len(sound) > 0 && group != ControllerGroup {
		usable = sound
	}
	// A run that ended before the replica's first vote may have left its directory.
	for i := 0; i < len(usable) && len(usable) > 1; i++ {
		if group == ControllerGroup || n.holdsFiles(usable[i], group) {
			usable = usable[i : i+1]
		}
	}
	if answering := slices.DeleteFunc(slices.Clone(usable), hung); len(answering) > 0 {
		usable = answering
	}
	weight := func(v *dataDir) int {
		if v.space.Low() {
			return 1<<30 + int(v.replicas.Load())
		}
		return int(v.replicas.Load())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	v := slices.MinFunc(usable, func(a, b *dataDir) int { return weight(a) - weight(b) })
	v.replicas.Add(1)
	return v
}

// holdsFiles is false for a directory that is hung.
func (n *Node) holdsFiles(v *dataDir, group string) bool {
	var statErr error
	path := v.ReplicaDir(group)
	err := n.hungCalls.run(v, path, func() { _, statErr = vfs.Stat(path) }, func() {})
	return err == nil && statErr == nil
}

// removeFrom stops those of the replicas that run in a directory, and durably deletes the groups' files there.
func (n *Node) removeFrom(v *dataDir, groups []string) (err error) {
	if v.Monitor.State().Hung && v.lost.Load() == nil {
		return ErrHung
	}
	for _, group := range groups {
		if r := n.replica(group); r != nil && r.volume == v {
			_ = r.close(false) // its files are about to go
		}
	}
	for i := 0; i < len(groups) && err == nil; i++ {
		err = vfs.RemoveAll(v.ReplicaDir(groups[i]))
	}
	// The sync is needed even if there were none: an earlier try may have removed them.
	err = errors.Join(err, vfs.SyncDir(v.PartitionsDir()))
	if v.lost.Load() != nil {
		return nil
	}
	return err
}

// locate finds a replica's directory. One whose directory has gone starts uninitialized in another, with its
// term and vote. Its stored record stands until a leader has sent it the log, so a disk that was only
// not mounted can come back.
func (r *Replica) locate(stored *raftlog.Record, saved *raftlog.Checkpoint) error {
	n := r.node
	r.volume = n.volumeByID(stored.Volume)
	placed := stored.Term > 0 && !r.mu.unstored
	if placed && r.volume != nil {
		r.volume.replicas.Add(1)
		return nil
	}
	gone := placed
	if gone && n.options.Offline != nil {
		return n.options.Offline
	}
	r.volume = n.chooseVolume(r.options.Group)
	stored.Volume, stored.CacheEpoch = r.volume.ID, r.volume.CacheEpoch
	if gone {
		r.sampled.Error().Msg("the replica's data directory has gone; it waits for that, or for a copy from a leader")
		empty, none := raftlog.Bootstrap(Membership{}, "")
		stored.Meta, stored.Synced, stored.CacheEpoch, stored.SyncOnly, stored.Incoming, *saved = empty.Meta, log.Extent{}, raftlog.DamagedEpoch, false, false, none
	}
	return nil
}

// probe takes the replicas of a directory that has gone out of their groups, idle ones too.
func (n *Node) probe(v *dataDir) {
	if v.Probe == nil || v.lost.Load() != nil {
		return
	}
	err := v.Probe()
	if err == nil || vfs.IsScarce(err) {
		return
	}
	n.logger.Error().Err(err).Str("dataDir", v.Path).Msg("a data directory is lost; its replicas are offline until the broker restarts")
	err = fmt.Errorf("%w: %w", log.ErrFailed, err)
	v.lost.Store(&err)
	for _, r := range n.replicasOn(v) {
		_ = r.fail(err)
	}
	n.diskChanged(false)
}

func (n *Node) replicasOn(v *dataDir) []*Replica {
	return slices.DeleteFunc(n.replicas(), func(r *Replica) bool { return r.volume != v })
}

func (n *Node) diskChanged(bool) {
	n.mesh.SetFlag(transport.Full, !slices.ContainsFunc(n.volumes, func(v *dataDir) bool { return !v.space.Low() && v.lost.Load() == nil }))
	for _, r := range n.replicas() {
		r.scheduleCheck()
	}
}

// DirectoryState describes a data directory in use.
type DirectoryState struct {
	Path          string
	Lost          error
	Stall         stall.State
	Usage         *volume.Usage // at most a second old; nil if it is unknown
	UnsyncedBytes int64
	UnsyncedAge   time.Duration // of the oldest of them
	Unclean       bool          // after Close: some of it may not be synced
}

// Directories describes the node's own directory, and then NodeOptions.More. It waits for no disk.
func (n *Node) Directories() (states []DirectoryState) {
	for _, v := range n.volumes {
		state := DirectoryState{Path: v.Path, Stall: v.Monitor.State(), Unclean: v.unsynced.Load()}
		if !state.Stall.Hung {
			state.Usage = v.space.Last()
		}
		state.UnsyncedBytes, state.UnsyncedAge = v.disk.Unsynced()
		if lost := v.lost.Load(); lost != nil {
			state.Lost, state.Unclean = *lost, true
		}
		states = append(states, state)
	}
	return states
}

// OpenSegments is the number of segment files that are open.
func (n *Node) OpenSegments() int64 { return n.cache.OpenSegments() }

// Dir is the data directory that holds the replica's segments.
func (r *Replica) Dir() string { return r.volume.Path }
