package replication

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication/membership"
	"millrace/replication/statedb"
	"millrace/replication/transport"
	"millrace/replication/volume"
	"millrace/replication/wire"
)

// ControllerGroup is the group that holds the cluster's metadata.
const ControllerGroup = volume.ControllerGroup

// forwardInterval paces the tries at a command while the controller has no leader.
const forwardInterval = 100 * time.Millisecond

// Metadata is the state that a controller replicates. It and its commands are stored as JSON.
type Metadata[State, Command any] interface {
	// Apply returns the state after a command, or why the command is refused. It must be
	// deterministic, and leave its receiver as it is.
	Apply(Command) (State, error)
}

// Controller is this node's part in the Raft group that holds the cluster's metadata. It is a
// replica like a partition's, with one command per record, but it syncs each entry that it stores.
type Controller[State Metadata[State, Command], Command any] struct {
	replica  *Replica
	changed  chan struct{}
	failed   chan error
	settling sync.Mutex
	settled  uint64 // the index that the stored record is known to have as committed
	mu       struct {
		sync.Mutex
		state   State
		waiters map[string]chan error
	}
}

// envelope lets the node that proposed a command recognize it in the log.
type envelope[Command any] struct {
	Nonce   string  `json:"nonce"`
	Command Command `json:"command"`
}

// FirstControllers is the controller's group as its founders begin it.
func FirstControllers(founders []Member) Membership {
	voters := max(membership.ControllerVoters(len(founders)), 0)
	return Membership{Voters: founders[:voters], Learners: founders[voters:]}
}

// OpenController starts the node's controller, and returns once it has applied all that the node
// has ever acted on. The node's Close stops it.
func OpenController[State Metadata[State, Command], Command any](ctx context.Context, n *Node, origin Origin, empty State) (*Controller[State, Command], error) {
	c := &Controller[State, Command]{changed: make(chan struct{}, 1), failed: make(chan error, 1)}
	c.mu.state, c.mu.waiters = empty, map[string]chan error{}
	var err error
	c.replica, err = openReplica(n, ReplicaOptions{
		Group: ControllerGroup, Founders: FirstControllers(origin.Founders),
		Limits:     log.Limits{SegmentBytes: 1 << 20, SegmentMillis: math.MaxInt64, IndexBytes: 1 << 20, IndexIntervalBytes: 4 << 10},
		Retention:  log.Retention{Millis: -1, Bytes: 4 << 20}, // the checkpoint holds the whole state
		Machine:    controllerMachine[State, Command]{c},
		Logger:     n.logger.With().Str("group", ControllerGroup).Logger(),
		Essential:  true,
		controller: true,
	})
	if err == nil {
		err = c.start(ctx, origin)
	}
	if err != nil && !strings.HasSuffix(err.Error(), statedb.Hint(err)) {
		err = fmt.Errorf("%w; %s", err, statedb.Hint(err))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the cluster's metadata: %w", err)
	}
	return c, nil
}

func (c *Controller[State, Command]) start(ctx context.Context, origin Origin) error {
	r, n := c.replica, c.replica.node
	r.mu.Lock()
	r.applyLocked(min(r.mu.Committed, r.viewLocked().LastIndex()), 0)
	err := r.mu.storageErr
	unsynced := r.endLocked() != r.mu.Synced.End
	var first *statedb.Commit
	if err == nil && !n.options.Used {
		r.putLocked(nil)
		first = n.store.Put(map[string][]byte{statedb.OriginKey: sealed.Encode(origin)})
	}
	r.mu.Unlock()
	if first != nil && n.options.Peering.Listener != nil { // otherwise the election below waits for it
		err = first.Wait()
	}
	if err == nil && unsynced { // it was never acknowledged, but would be if the leader sent it again
		err = r.syncAndSave(func() {})
	}
	if err != nil {
		return errors.Join(err, r.log().Close())
	}
	n.start(r)
	if !r.Alone() {
		return nil
	}
	err = r.AwaitLeader(ctx)
	if errors.Is(err, ErrNotLeader) && ctx.Err() == nil {
		return nil // it follows the replica that has been forced
	}
	return err
}

// Replica is the controller's Raft group.
func (c *Controller[State, Command]) Replica() *Replica { return c.replica }

// Settled is the latest state, from which no restart will go back. Act only on this: older metadata
// might bring back a replica that has been deleted.
func (c *Controller[State, Command]) Settled() (State, error) {
	c.settling.Lock()
	defer c.settling.Unlock()
	r := c.replica
	r.mu.Lock()
	state, applied := c.State(), r.mu.applied.Index
	// A lone voter commits all that it has stored before the node acts again.
	safe := applied <= c.settled || r.membersLocked().OnlyVoter(r.node.self)
	r.mu.Unlock()
	if safe {
		return state, nil
	}
	err := r.syncAndSave(func() {})
	if err == nil {
		c.settled = applied
	}
	return state, err
}

// State is the latest state that this node has applied.
func (c *Controller[State, Command]) State() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.mu.state
}

// Changed is signalled after the state has changed.
func (c *Controller[State, Command]) Changed() <-chan struct{} { return c.changed }

// Failed delivers the error after which the controller cannot go on.
func (c *Controller[State, Command]) Failed() <-chan error { return c.failed }

// Propose commits a command and returns what applying it on this node gave. After ErrTimeout or
// ErrStorage the command may still take effect.
func (c *Controller[State, Command]) Propose(ctx context.Context, command Command) error {
	if ctx.Err() != nil {
		return ErrTimeout
	}
	if c.Stalled() {
		return ErrStalled
	}
	nonce, result := rand.Text(), make(chan error, 1)
	value, err := json.Marshal(envelope[Command]{nonce, command})
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.mu.waiters[nonce] = result
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.mu.waiters, nonce)
	}()
	wake := make(chan struct{}, 1)
	c.replica.Watch(wake, Status{})
	defer c.replica.Unwatch(wake)
	for pending := uint64(0); ; { // the term in which the command may have been appended
		// Once a later term is applied, a command that has not been never will be.
		if c.replica.appliedTerm() > pending && len(result) == 0 {
			pending, err = c.replica.forward(ctx, value)
			if err != nil {
				return err
			}
		}
		select {
		case err := <-result:
			return err
		case <-wake:
		case <-time.After(forwardInterval):
		case <-ctx.Done():
			return ErrTimeout
		}
	}
}

func (r *Replica) appliedTerm() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.mu.applied.Term
}

// forward gives the leader a value. It returns the term in which that may have been appended, or zero.
func (r *Replica) forward(ctx context.Context, value []byte) (term uint64, err error) {
	leader, announced := r.node.mesh.Leader(r.options.Group)
	request := wire.Call{Term: announced.Term, Value: value}
	var a wire.Answer
	switch {
	case !announced.Serving:
		r.mu.Lock()
		defer r.mu.Unlock()
		return 0, r.mu.storageErr
	case leader == r.node.self.Node:
		a, err = r.proposeValue(request)
		if errors.Is(err, ErrStorage) {
			return 0, err
		}
	default:
		a, err = r.call(ctx.Done(), r.node.mesh.Peer(leader).Member, kindPropose, request)
	}
	if errors.Is(err, transport.ErrDown) || err == nil && !a.Granted {
		return 0, nil
	}
	return announced.Term, nil
}

// proposeValue appends in the term that the proposer names, or not at all.
func (r *Replica) proposeValue(request wire.Call) (wire.Answer, error) {
	if r.StandsAside() {
		return wire.Answer{}, nil
	}
	r.beginProposal()
	defer r.endProposal()
	r.mu.Lock()
	if err := r.writableLocked(r.options.Essential); err != nil || r.mu.leader.Term != request.Term || !r.options.controller {
		r.mu.Unlock()
		if errors.Is(err, ErrStorage) {
			return wire.Answer{}, err
		}
		return wire.Answer{}, nil
	}
	_, err := r.appendAndUnlock(batch.Single(request.Value, time.Now().UnixMilli()))
	return wire.Answer{Granted: true}, err
}

// controllerMachine runs under the replica's lock.
type controllerMachine[State Metadata[State, Command], Command any] struct {
	*Controller[State, Command]
}

func (controllerMachine[State, Command]) Admit(h batch.Header, _ []batch.Header) (batch.Header, bool, error) {
	return h, false, nil
}

func (controllerMachine[State, Command]) Expire(int64) bool { return false }

func (c controllerMachine[State, Command]) Apply(h batch.Header, _ int64) error {
	var e envelope[Command]
	err := c.replica.log().EachRecord(h.BaseOffset, func(r batch.Record) error { return json.Unmarshal(r.Value, &e) })
	if err != nil {
		err = fmt.Errorf("cannot read the cluster's metadata at offset %d: %w; %s", h.BaseOffset, err, statedb.Hint(err))
		select {
		case c.failed <- err:
		default:
		}
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	state, refusal := c.mu.state.Apply(e.Command)
	if refusal == nil {
		c.mu.state = state
		signal(c.changed)
	}
	if result := c.mu.waiters[e.Nonce]; result != nil {
		result <- refusal
		delete(c.mu.waiters, e.Nonce)
	}
	return nil
}

func (c controllerMachine[State, Command]) Snapshot() func() json.RawMessage {
	state := c.State()
	return func() json.RawMessage {
		data, err := json.Marshal(state)
		if err != nil {
			panic(err)
		}
		return data
	}
}

func (c controllerMachine[State, Command]) Restore(data json.RawMessage) error {
	if len(data) == 0 {
		return nil
	}
	var state State
	if err := json.Unmarshal(data, &state); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.state = state
	signal(c.changed)
	for nonce, result := range c.mu.waiters { // their commands may lie inside the new state
		result <- ErrTimeout
		delete(c.mu.waiters, nonce)
	}
	return nil
}
