package replication

import (
	"errors"
	"io"
	"math"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"millrace/log"
)

// frozenTimeout keeps the library's own timers almost still: with its defaults a thousand idle groups
// take most of a processor. The node starts elections instead, and the timers only back it up.
const frozenTimeout = time.Minute

// engine is one run of the Raft library for a replica.
type engine struct {
	*raft.Raft
	transport *transport
}

func raftConfig(self Member, logger zerolog.Logger) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(self.String())
	config.HeartbeatTimeout = frozenTimeout
	config.ElectionTimeout = frozenTimeout
	config.LeaderLeaseTimeout = frozenTimeout
	config.CommitTimeout = 10 * time.Millisecond
	config.ShutdownOnRemove = false
	config.NoLegacyTelemetry = true
	config.Logger = newRaftLogger(logger)
	return config
}

// startEngine needs lifeMu.
func (r *Replica) startEngine() error {
	config := raftConfig(r.node.self, r.logger)
	// The library would snapshot at the applied index and drop the log before it.
	config.SnapshotThreshold, config.SnapshotInterval = math.MaxUint64, 1000*time.Hour
	config.NoSnapshotRestoreOnStart = true

	e := &engine{transport: newTransport(r.node.self)}
	var err error
	e.Raft, err = raft.NewRaft(config, applier{r}, logStore{r}, &stableStore{r: r}, snapshots{r}, e.transport)
	if err != nil {
		return err
	}
	// A filter runs on the library's main loop, so a reign ends before anything else is stored.
	e.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok && state != raft.Leader {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.endReignLocked()
		}
		return false
	}))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.engine = e
	if r.membersLocked().onlyVoter(r.node.self) {
		e.transport.campaign()
	}
	return nil
}

// stopEngine needs lifeMu.
func (r *Replica) stopEngine() {
	r.mu.Lock()
	e := r.mu.engine
	r.mu.engine = nil
	r.mu.Unlock()
	if e != nil {
		_ = e.Shutdown().Error() // it only waits
	}
}

// retryInterval is how long a replica stays out of its group after a storage failure.
const retryInterval = time.Second

// revive brings a troubled replica back, and reports whether it needs no more attention.
func (r *Replica) revive() (settled bool) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	trouble, since, closed := r.mu.trouble, r.mu.troubledAt, r.mu.closed
	r.mu.Unlock()
	if closed || trouble == nil {
		return true
	}
	r.stopEngine()
	if errors.Is(trouble, log.ErrFailed) {
		return true
	}
	if time.Since(since) < retryInterval {
		return false
	}
	err := r.checkpoint(upkeep{now: time.Now().UnixMilli(), force: true})
	r.mu.Lock()
	r.mu.trouble, r.mu.troubledAt = nil, time.Now()
	if err != nil {
		r.mu.trouble = errors.Join(ErrStorage, err)
	}
	r.mu.Unlock()
	if err != nil {
		r.noisy.Error().Err(err).Msg("replica cannot resume yet")
	}
	if err != nil || r.fail(r.startEngine()) != nil {
		return false
	}
	r.noisy.Info().Msg("replica resumed")
	return true
}

// snapshots offers the library the applied state as if it were a snapshot, so that it replays only
// the entries after it.
type snapshots struct{ r *Replica }

var errNoSnapshots = errors.New("a partition takes no snapshots")

func (s snapshots) List() ([]*raft.SnapshotMeta, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	applied := s.r.mu.applied
	s.r.mu.delivered = applied.Index
	return []*raft.SnapshotMeta{{
		Version: raft.SnapshotVersionMax, Index: applied.Index, Term: applied.Term,
		Configuration: applied.Members.configuration(), ConfigurationIndex: applied.MembersIndex,
	}}, nil
}

func (snapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return nil, nil, errNoSnapshots
}

func (snapshots) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errNoSnapshots
}
