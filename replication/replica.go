package replication

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/log/compact"
	"millrace/protocol/batch"
)

var (
	// ErrNotLeader reports that this replica does not lead, or stopped before the outcome was known.
	ErrNotLeader = errors.New("this broker does not lead the partition")
	// ErrStorage marks a failure of this node's disk or files.
	ErrStorage = errors.New("storage failure")
	// ErrTimeout reports that an entry was not committed in time. It may still be.
	ErrTimeout = errors.New("not committed in time")
	// ErrTooFewCopies reports that an entry is committed, on fewer replicas than were asked for.
	ErrTooFewCopies = errors.New("too few replicas are in sync")
	// ErrClosed reports use after Close.
	ErrClosed = errors.New("shutting down")
)

// StateMachine is what a partition derives from its batches. The replica calls one method at a time.
type StateMachine interface {
	// Admit decides whether a batch may follow the applied ones and the uncommitted ones. For a
	// repeat it returns the original.
	Admit(h batch.Header, uncommitted []batch.Header) (original batch.Header, repeat bool, err error)
	// Apply takes a committed batch. After an error the replica stops, and later tries it again.
	Apply(h batch.Header, now int64) error
	// Expire forgets what has grown old, and reports whether there was any.
	Expire(now int64) bool
	// Snapshot takes the state as it is now. The slow part, encode, may run beside other methods.
	Snapshot() (encode func() json.RawMessage)
	// Restore replaces the state. An empty snapshot is the empty state.
	Restore(json.RawMessage) error
}

// ReplicaOptions configure OpenReplica.
type ReplicaOptions struct {
	Group      string     // names the group on every node, and the replica's directory
	Founders   Membership // used only if the replica is new; empty if it is not among them
	Limits     log.Limits
	Retention  log.Retention
	Flush      Flush
	Compaction *compact.Policy // nil unless the log is compacted
	// Essential lets it use most of the floor of free space, as the brokers' own topics must.
	Essential bool
	// Pace, if set, delays catch-up to a follower beyond the node's own limit.
	Pace    func(ctx context.Context, follower NodeID, size int64) error
	Machine StateMachine
	Logger  zerolog.Logger

	durable bool // sync each batch before it counts as stored
}

// Replica is this node's part in one partition's Raft group.
type Replica struct {
	node    *Node
	volume  *volume
	options ReplicaOptions
	logger  zerolog.Logger
	noisy   zerolog.Logger
	files   atomic.Pointer[log.Log] // replaced when the leader sends the whole log
	ctx     context.Context         // ends when the replica is closed
	stop    context.CancelFunc
	reviews sync.WaitGroup

	transactions Transactions // the machine, if it knows of them

	// Each lock is taken before the ones below it.
	swapMu    sync.Mutex // no transfer begins while compaction replaces segments
	receiveMu sync.Mutex // one message from a leader at a time
	proposeMu sync.Mutex // a handover holds proposals back
	decideMu  sync.Mutex // while the library judges a request, nothing is stored behind its back
	lifeMu    sync.Mutex // starting and stopping the library, and background work
	tailMu    sync.Mutex // from choosing an entry's index to storing it
	syncMu    sync.Mutex // from reading the synced point to putting it in the record
	mu        struct {
		sync.Mutex
		record
		applied       progress
		checkpointed  progress       // as last stored
		checkpointDue int64          // in Unix milliseconds
		uncommitted   []batch.Header // of the batches after applied.End
		markers       markers        // of those batches
		engine        *engine        // nil while the library is stopped
		reign         *reign         // nil unless leading
		following     following
		candidacy     candidacy
		health        health
		schedule      schedule
		target        Membership
		flush         Flush
		flushTimer    *time.Timer
		restless      bool         // the next round has work that nothing else shows
		transfers     int          // of the whole log to followers; they hold retention back
		purged        batch.Offset // compaction may have removed the tombstones below it
		watchers      []chan<- struct{}
		trouble       error // while set, the replica takes no part in its group
		troubledAt    time.Time
		refusal       error // of the last write, which was undone
		refusedAt     time.Time
		closed        bool
	}
}

func (r *Replica) log() *log.Log { return r.files.Load() }

func recordKey(group string) string     { return group + "/record" }
func checkpointKey(group string) string { return group + "/checkpoint" }

func openReplica(n *Node, options ReplicaOptions) (*Replica, error) {
	r := &Replica{node: n, options: options, logger: options.Logger, noisy: options.Logger.Sample(n.noisy)}
	r.transactions, _ = options.Machine.(Transactions)
	stored, saved, err := n.load(options.Group, options.Founders)
	if err == nil {
		err = r.locate(&stored, &saved)
	}
	if err != nil {
		return nil, err
	}
	if stored.Flushing || stored.Term == 0 && options.Flush.Messages == 1 {
		stored.Era, stored.Flushing = r.volume.Era, true
	}
	err = r.recover(stored, saved, r.volume.CacheLost)
	if _, damaged := errors.AsType[*log.CorruptError](err); damaged && !latest(saved.progress, stored.Sides).Members.onlyVoter(n.self) {
		err, stored.Flushing = r.shelve(stored, err), false
	} else if damaged {
		err = fmt.Errorf("%w; see millrace log repair", err)
	}
	if err != nil {
		r.volume.replicas.Add(-1)
		r.releaseMachine()
		return nil, err
	}
	r.mu.health.doubts = slices.Clone(r.mu.Damaged)
	r.ctx, r.stop = context.WithCancel(context.Background())
	if r.mu.flush = options.Flush; stored.Flushing {
		_ = r.Tune(options.Limits, options.Retention, options.Flush) // a failure has stopped the replica
	}
	return r, nil
}

// load returns a group's stored state, or its genesis if this node has never taken part in it.
func (n *Node) load(group string, founders Membership) (stored record, saved checkpoint, err error) {
	recordData, recordErr := n.store.get(recordKey(group))
	checkpointData, checkpointErr := n.store.get(checkpointKey(group))
	switch err = errors.Join(recordErr, checkpointErr); {
	case err != nil:
	case recordData == nil && group == ControllerGroup && n.options.Used:
		err = errors.New("it is not there")
	case recordData == nil && checkpointData == nil:
		stored, saved = genesis(founders, n.options.Era)
	default:
		stored, saved, err = decodeState(recordData, checkpointData)
	}
	if err != nil {
		err = fmt.Errorf("read the replica's state from %s: %w; %s", n.store.db.Path(), err, cure(err))
	}
	return stored, saved, err
}

// recover opens the segments, and joins the stored state to them.
func (r *Replica) recover(stored record, saved checkpoint, reread bool) (err error) {
	l, err := log.Open(log.Options{
		Dir: r.volume.replicaDir(r.options.Group), Disk: r.volume.disk, Limits: r.options.Limits, Synced: stored.Synced, Start: saved.Start,
		Reread: reread, Logger: r.logger,
	})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Close())
		}
	}()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files.Store(l)
	shared := !latest(saved.progress, stored.Sides).Members.onlyVoter(r.node.self)
	if tail := l.Tail(); uint64(tail.LastEpoch) > stored.Sides.last().Term {
		if shared {
			return &log.CorruptError{Path: log.SegmentPath(r.volume.replicaDir(r.options.Group), tail.Start.Offset), Position: tail.Size, Err: errors.New("it ends in an unknown leader epoch")}
		}
		return fmt.Errorf("%s holds records of leader epoch %d, of which %s knows nothing; restore both from the same backup",
			r.volume.replicaDir(r.options.Group), tail.LastEpoch, r.node.store.db.Path())
	}
	if stored.Term > 0 {
		r.mu.checkpointed = saved.progress
	}
	first := l.Start()
	if first.Offset > saved.Start && shared { // as leader it would have the others follow suit
		return &log.CorruptError{Path: log.SegmentPath(r.volume.replicaDir(r.options.Group), saved.Start), Err: errors.New("the oldest segments are missing")}
	}
	if first.Offset > saved.Start {
		r.logger.Error().Int64("from", int64(saved.Start)).Int64("to", int64(first.Offset-1)).
			Msg("records are gone: their segment files were removed from outside; serving the rest")
		saved.Start = first.Offset
	}
	stored.Sides = stored.Sides.since(first)
	r.mu.record, r.mu.applied, r.mu.uncommitted = stored, saved.progress, nil
	err = l.EachHeader(saved.End.Ordinal, func(h batch.Header) bool {
		r.mu.uncommitted = append(r.mu.uncommitted, h)
		return true
	})
	if err == nil {
		r.mu.markers, err = readMarkers(l, r.mu.uncommitted)
	}
	if err == nil && r.options.durable {
		err = checkUnapplied(l, stored, saved.progress)
	}
	if err != nil {
		return err
	}
	if shared && l.CutDamage() { // it may have acknowledged what has gone
		r.mu.Era, r.mu.Flushing = lostEra, false
		r.putLocked(nil)
	}
	return r.options.Machine.Restore(saved.Machine)
}

// endLocked is where the batches that the replica knows of end.
func (r *Replica) endLocked() log.Point {
	n := len(r.mu.uncommitted)
	if n == 0 {
		return r.mu.applied.End
	}
	return log.Point{Offset: r.mu.uncommitted[n-1].NextOffset(), Ordinal: r.mu.applied.End.Ordinal + log.Ordinal(n)}
}

func (r *Replica) lastIndexLocked() uint64 { return r.mu.Sides.lastIndex(r.endLocked().Ordinal) }

func (r *Replica) lastLocked() mark { return mark{r.lastIndexLocked(), r.mu.Sides.last().Term} }

func (r *Replica) blankLocked() bool { return r.mu.applied.Index == 0 }

// suspectLocked reports whether the replica may have lost entries that it has acknowledged.
func (r *Replica) suspectLocked() bool {
	return r.mu.Era != r.volume.Era && (!r.options.durable || r.mu.Era == lostEra)
}

// membersLocked is the latest membership in the log, which Raft obeys whether committed or not.
func (r *Replica) membersLocked() Membership {
	for i := len(r.mu.Sides) - 1; r.mu.Sides[i].Index > r.mu.applied.Index; i-- {
		if members := r.mu.Sides[i].Members; members != nil {
			return *members
		}
	}
	return r.mu.applied.Members
}

// putLocked queues the record, and a checkpoint if there is one to go with it.
func (r *Replica) putLocked(saved *sealedCheckpoint) *commit {
	if saved == nil && r.mu.checkpointed.Index == 0 {
		saved = checkpoint{progress: r.mu.applied}.seal() // the genesis
	}
	if r.options.durable {
		r.mu.Committed = r.mu.applied.Index
	}
	values := map[string][]byte{recordKey(r.options.Group): sealed.Encode(r.mu.record)}
	if saved != nil {
		values[checkpointKey(r.options.Group)] = saved.data
		r.mu.checkpointed = saved.progress
	}
	return r.node.store.put(values)
}

// save changes the record and waits until it is durable. If that fails the change stands in memory,
// and the replica stays out of its group until it has been stored.
func (r *Replica) save(changeLocked func()) error {
	r.mu.Lock()
	changeLocked()
	if err := r.mu.trouble; err != nil {
		r.mu.Unlock()
		return err
	}
	c := r.putLocked(nil)
	r.mu.Unlock()
	return r.fail(c.wait())
}

// fail takes the replica out of its group, if err is not nil. The node brings it back when it can.
func (r *Replica) fail(err error) error {
	if err == nil {
		return nil
	}
	if tell := r.volume.SyncFailed; tell != nil && errors.Is(err, log.ErrFailed) {
		tell()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failLocked(err)
}

func (r *Replica) failLocked(err error) error {
	err = fmt.Errorf("%w: %w", ErrStorage, err)
	if r.mu.trouble == nil && !r.mu.closed {
		r.noisy.Error().Err(err).Msg("replica stopped")
		r.mu.trouble, r.mu.troubledAt = err, time.Now()
		r.endReignLocked()
		r.attendLocked(0)
	}
	return err
}

// Close stops the replica and syncs it.
func (r *Replica) Close() error { return r.close(true) }

func (r *Replica) close(keep bool) (err error) {
	r.mu.Lock()
	again := r.mu.closed
	r.mu.closed = true
	r.endReignLocked()
	r.mu.schedule.stop()
	r.mu.Unlock()
	r.stop()
	r.reviews.Wait()
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	if again {
		return nil
	}
	r.node.forget(r)
	r.stopEngine()
	if keep {
		err = r.checkpoint(upkeep{now: time.Now().UnixMilli(), final: true})
	}
	if err != nil {
		r.volume.unsynced.Store(true)
	}
	r.releaseMachine()
	return errors.Join(err, r.log().Close())
}
