package replication

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/log"
	"millrace/log/compact"
	"millrace/protocol/batch"
	"millrace/replication/election"
	"millrace/replication/follower"
	"millrace/replication/membership"
	"millrace/replication/raftlib"
	"millrace/replication/raftlog"
	"millrace/replication/volume"
)

var (
	// ErrNotLeader reports that this replica does not lead, or stopped before the outcome was known.
	ErrNotLeader = errors.New("this broker does not lead the partition")
	// ErrStorage marks a failure of this node's disk or files.
	ErrStorage = volume.ErrStorage
	// ErrFull refuses a batch because a disk is down to its floor of free space.
	ErrFull = volume.ErrFull
	// ErrTimeout reports that an entry was not committed in time. It may still be.
	ErrTimeout = errors.New("not committed in time")
	// ErrTooFewCopies reports that an entry is committed, on fewer replicas than were asked for.
	ErrTooFewCopies = errors.New("too few replicas are in sync")
	// ErrClosed reports use after Close.
	ErrClosed = errors.New("shutting down")
)

// ReplicaOptions configure OpenReplica.
type ReplicaOptions struct {
	Group    string     // names the group on every node, and the replica's directory
	Founders Membership // used only if the replica is new; empty if it is not among them
	// FirstLeads has the first of the Founders lead term 1 with no election. It must be the same on all of them.
	FirstLeads bool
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

	controller bool // sync each batch before it counts as stored
}

// Replica is this node's part in one partition's Raft group.
type Replica struct {
	node       *Node
	volume     *dataDir
	options    ReplicaOptions
	logger     zerolog.Logger
	sampled    zerolog.Logger          // for what every replica may report at once
	files      atomic.Pointer[log.Log] // replaced when the leader sends the whole log
	ctx        context.Context         // ends when the replica is closed
	stop       context.CancelFunc
	background sync.WaitGroup
	active     atomic.Bool // see Node.activeReplicas

	transactions Transactions // the machine, if it knows of them

	// Each lock is taken before the ones below it.
	swapMu    sync.Mutex // no snapshot begins while compaction replaces segments
	proposeMu sync.Mutex // a transfer of the leadership holds proposals back
	decideMu  sync.Mutex // one append, vote, proposal or install at a time
	lifeMu    sync.Mutex // joining and leaving the group, and sync passes
	tailMu    sync.Mutex // from choosing an entry's index to storing it
	syncMu    sync.Mutex // from reading the synced point to putting it in the record
	mu        struct {
		sync.Mutex
		raftlog.Record
		applied       raftlog.Applied
		checkpointed  raftlog.Applied // as last stored
		checkpointDue int64           // in Unix milliseconds
		uncommitted   []batch.Header  // of the batches after applied.End
		markers       markers         // of those batches

		joined        bool              // it takes part in its group
		raft          *raftlib.Instance // nil unless hashicorp/raft is deciding something
		leader        *leaderState      // nil unless leading
		follower      follower.State
		syncOnly      follower.SyncOnly
		candidacy     election.Candidacy
		ballot        ballot // of its last election
		schedule      schedule
		goal          membership.Goal
		suspendedTerm uint64 // see election.Facts; a clean stop stores it as the ResumableTerm
		learnersTerm  uint64 // the highest that they have told it, as the only voter
		unstored      bool   // it is new, and no write of its record is known to have ended
		usedAt        int64  // when it last stored a batch or a client waited for it, in Unix milliseconds

		health     health
		flush      Flush
		flushTimer *time.Timer
		forcePass  bool         // retention can take two passes after a change of state or settings
		snapshots  int          // being sent to followers; they hold retention back
		purged     batch.Offset // compaction may have removed the tombstones below it
		watchers   []chan<- struct{}
		storageErr error // while set, the replica takes no part in its group
		failedAt   time.Time
		refusal    error // of the last write, which was undone
		refusedAt  time.Time
		closed     bool
	}
}

func (r *Replica) log() *log.Log { return r.files.Load() }

// endLocked is where the batches that the replica knows of end.
func (r *Replica) endLocked() log.Point {
	n := len(r.mu.uncommitted)
	if n == 0 {
		return r.mu.applied.End
	}
	return log.Point{Offset: r.mu.uncommitted[n-1].NextOffset(), Ordinal: r.mu.applied.End.Ordinal + log.Ordinal(n)}
}

func (r *Replica) viewLocked() raftlog.View {
	return raftlog.View{Meta: r.mu.Meta, Applied: &r.mu.applied, End: r.endLocked()}
}

func (r *Replica) uninitializedLocked() bool { return r.viewLocked().Uninitialized() }

func (r *Replica) membersLocked() Membership { return r.viewLocked().Members() }

func (r *Replica) integrityLocked() raftlog.Integrity {
	integrity := r.mu.Integrity(r.volume.CacheEpoch)
	if r.options.controller && integrity == raftlog.Suspect { // it acknowledges only what it has synced
		return raftlog.Intact
	}
	return integrity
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
	if r.mu.storageErr == nil && !r.mu.closed {
		r.sampled.Error().Err(err).Msg("replica stopped")
		r.mu.storageErr, r.mu.failedAt, r.mu.suspendedTerm = err, time.Now(), 0
		r.stopLeadingLocked()
		r.scheduleCheckLocked(0)
	}
	return err
}

// Close stops the replica and syncs it.
func (r *Replica) Close() error { return r.close(true) }

func (r *Replica) close(keep bool) (err error) {
	r.mu.Lock()
	again := r.mu.closed
	r.mu.closed = true
	r.suspendLocked()
	r.notifyLocked()
	r.mu.schedule.stop()
	r.mu.Unlock()
	r.stop()
	r.background.Wait()
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	if again {
		return nil
	}
	r.node.forget(r)
	r.leaveGroup()
	if keep {
		err = r.checkpoint(pass{now: time.Now().UnixMilli(), final: true})
	}
	if keep && err == nil {
		err = r.storeSuspension()
	}
	if err != nil {
		r.volume.unsynced.Store(true)
	}
	r.releaseMachine()
	return errors.Join(err, r.log().Close())
}
