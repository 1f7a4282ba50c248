package raftlib

import (
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// Role is a replica's part in its term.
type Role uint8

// The roles.
const (
	Follower Role = iota
	Candidate
	Leader
)

// Host is the replica for which an Instance runs. The Instance calls it from goroutines of its own.
type Host interface {
	Log
	Votes
	// RoleChanged is called before anything is stored in the new role, and before a candidate's term is.
	RoleChanged(Role)
	// RequestVote asks a voter, once the candidate's own vote is stored. The Instance counts every grant alike, so it
	// must see none until the election is won.
	RequestVote(in *Instance, voter membership.Member, term uint64, last raftlog.EntryID) (voterTerm uint64, granted bool)
}

// Instance is one run of hashicorp/raft.
type Instance struct {
	raft     *raft.Raft
	host     Host
	self     membership.Member
	inbox    chan raft.RPC
	votes    *stableStore
	stop     sync.Once
	stopping chan struct{}
	stopped  chan struct{}
	store    func(from uint64) error // of the Append under way
}

// frozenTimeout stops hashicorp/raft's own timers: with its defaults a thousand idle groups take most of a processor.
const frozenTimeout = 10 * 365 * 24 * time.Hour

func raftConfig(self membership.Member, logger zerolog.Logger) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(self.String())
	config.HeartbeatTimeout = frozenTimeout
	config.ElectionTimeout = frozenTimeout
	config.LeaderLeaseTimeout = frozenTimeout
	config.CommitTimeout = frozenTimeout
	config.MaxAppendEntries = 1   // it allocates for so many, and none is sent
	config.PreVoteDisabled = true // the Host holds its own pre-votes
	config.ShutdownOnRemove = false
	config.NoLegacyTelemetry = true
	config.Logger = newRaftLogger(logger)
	return config
}

func newInstance(self membership.Member, host Host) *Instance {
	return &Instance{
		host: host, self: self, inbox: make(chan raft.RPC, 1), votes: &stableStore{votes: host, voted: make(chan struct{})},
		stopping: make(chan struct{}), stopped: make(chan struct{}),
	}
}

// Start runs an Instance as a follower.
func Start(self membership.Member, host Host, logger zerolog.Logger) (*Instance, error) {
	config := raftConfig(self, logger)
	// hashicorp/raft would snapshot at the applied index and drop the log before it.
	config.SnapshotThreshold, config.SnapshotInterval = math.MaxUint64, 1000*time.Hour
	config.NoSnapshotRestoreOnStart = true

	in := newInstance(self, host)
	var err error
	in.raft, err = raft.NewRaft(config, noMachine{}, logStore{in}, in.votes, snapshots{host}, transport{in})
	if err != nil {
		return nil, err
	}
	// A filter runs on the main loop, so the Host hears of a role before anything is stored in it. A channel would be late.
	in.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok && state != raft.Shutdown {
			host.RoleChanged(roleOf(state))
		}
		return false
	}))
	return in, nil
}

func roleOf(state raft.RaftState) Role {
	switch state {
	case raft.Candidate:
		return Candidate
	case raft.Leader:
		return Leader
	default:
		return Follower
	}
}

// Stop returns once the Instance calls its Host no more. It may be called again, and concurrently.
func (in *Instance) Stop() {
	in.stop.Do(func() {
		close(in.stopping)
		_ = in.raft.Shutdown().Error() // it only waits
		close(in.stopped)
	})
}

// Stopping is closed when Stop begins. The Host's calls must then return.
func (in *Instance) Stopping() <-chan struct{} { return in.stopping }
