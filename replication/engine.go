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

// frozenTimeout stops the library's own timers: with its defaults a thousand idle groups take most of
// a processor. Reviews start elections and end reigns instead, from what the node knows of its peers.
const frozenTimeout = 10 * 365 * 24 * time.Hour

// engine is one run of the Raft library for a replica.
type engine struct {
	*raft.Raft
	inbox    chan raft.RPC
	stopping chan struct{}
	stopped  chan struct{}
}

func raftConfig(self Member, logger zerolog.Logger) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(self.String())
	config.HeartbeatTimeout = frozenTimeout
	config.ElectionTimeout = frozenTimeout
	config.LeaderLeaseTimeout = frozenTimeout
	config.CommitTimeout = time.Millisecond // how long a sender is away after it has reported
	config.MaxAppendEntries = 1             // the adapter chooses what is sent
	config.PreVoteDisabled = true           // the replica holds its own
	config.ShutdownOnRemove = false
	config.NoLegacyTelemetry = true
	config.Logger = newRaftLogger(logger)
	return config
}

// startEngine needs lifeMu.
func (r *Replica) startEngine() error {
	r.mu.Lock()
	idle := r.blankLocked() || r.mu.closed
	r.mu.Unlock()
	if idle {
		return nil
	}
	config := raftConfig(r.node.self, r.logger)
	// The library would snapshot at the applied index and drop the log before it.
	config.SnapshotThreshold, config.SnapshotInterval = math.MaxUint64, 1000*time.Hour
	config.NoSnapshotRestoreOnStart = true

	e := &engine{inbox: make(chan raft.RPC, 1), stopping: make(chan struct{}), stopped: make(chan struct{})}
	var err error
	e.Raft, err = raft.NewRaft(config, applier{}, logStore{r}, &stableStore{r: r}, snapshots{r}, adapter{r, e})
	if err != nil {
		return err
	}
	// A filter runs on the library's main loop, so a reign begins and ends before anything else is stored.
	e.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok {
			r.observe(e, state)
		}
		return false
	}))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mu.engine = e
	r.notifyLocked() // the log may have been replaced
	r.attendLocked(0)
	return nil
}

func (r *Replica) observe(e *engine, state raft.RaftState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.engine != e {
		return
	}
	r.endReignLocked()
	if r.mu.candidacy.standing = (time.Time{}); state == raft.Candidate {
		r.mu.candidacy.standing, r.mu.candidacy.term, r.mu.candidacy.ballot = time.Now(), r.mu.Term+1, nil
	}
	if state == raft.Leader {
		r.beginReignLocked()
	} else {
		r.attendLocked(0)
	}
}

// stopEngine needs lifeMu. When it returns, nothing is being stored.
func (r *Replica) stopEngine() {
	r.mu.Lock()
	e := r.mu.engine
	r.mu.engine, r.mu.candidacy.standing = nil, time.Time{}
	r.endReignLocked()
	r.mu.Unlock()
	if e != nil {
		close(e.stopping)
		_ = e.Shutdown().Error() // it only waits
		close(e.stopped)
	}
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
}

// informedEngine returns the library's instance, built anew if entries have been stored that it has not
// heard of. The library judges votes and appends by the end of the log as it last saw it, so no other
// may be handed a request. A leader that has stored any loses its reign. It needs decideMu, until the
// request is answered, and returns nil if the library does not run.
func (r *Replica) informedEngine() *engine {
	r.mu.Lock()
	e := r.mu.engine
	informed := e == nil || e.LastIndex() == r.lastIndexLocked() // at one moment, since a leading instance may be storing an entry
	r.mu.Unlock()
	if informed {
		return e
	}
	r.stepBack(e)
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.engine
}

// stepBack makes a follower of a leader or a candidate, without a new term, if e still runs. The
// library has no call for that.
func (r *Replica) stepBack(e *engine) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	current := r.mu.engine == e
	r.mu.Unlock()
	if current {
		r.stopEngine()
		_ = r.fail(r.startEngine()) // a review tries again
	}
}

// deliver hands the library a request as if it came from a peer. When it returns, the library has
// done with the request's bytes.
func deliver[Response any](e *engine, request raft.WithRPCHeader) (*Response, bool) {
	answer := make(chan raft.RPCResponse, 1)
	select {
	case e.inbox <- raft.RPC{Command: request, RespChan: answer}:
	case <-e.stopped:
		return nil, false
	}
	select {
	case a := <-answer:
		response, ok := a.Response.(*Response)
		return response, ok && a.Error == nil
	case <-e.stopped:
		return nil, false
	}
}

var libraryHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

// stand starts an election now, if e still runs.
func (r *Replica) stand(e *engine) {
	r.decideMu.Lock()
	defer r.decideMu.Unlock()
	r.mu.Lock()
	current := r.mu.engine == e
	r.mu.Unlock()
	if !current {
		return
	}
	if e = r.informedEngine(); e != nil {
		e.stand()
	}
}

// stand hands the library a leader's request to take over.
func (e *engine) stand() {
	deliver[raft.TimeoutNowResponse](e, &raft.TimeoutNowRequest{RPCHeader: libraryHeader})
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

var errNoSnapshots = errors.New("the library takes no snapshots")

func (s snapshots) List() ([]*raft.SnapshotMeta, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	applied := s.r.mu.applied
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
