// Package controller keeps the cluster's metadata as a replicated state machine, without knowing what the metadata is.
// Any node proposes a command, the leader of the controller's Raft group appends it, and every node applies it.
//
// Each command is one record, and the checkpoint holds the whole state. All methods may run concurrently.
package controller

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"millrace/protocol/batch"
	"millrace/replication"
	"millrace/replication/internal/base"
	"millrace/replication/statedb"
)

// forwardInterval paces the tries at a command while the controller has no leader.
const forwardInterval = 100 * time.Millisecond

// Metadata is the state that a controller replicates. It and its commands are stored as JSON.
type Metadata[State, Command any] interface {
	// Apply returns the state after a command, or why the command is refused. It must be
	// deterministic, and leave its receiver as it is.
	Apply(Command) (State, error)
}

// Controller is this node's copy of the metadata.
type Controller[State Metadata[State, Command], Command any] struct {
	log     *replication.ControllerLog
	changed chan struct{}
	failed  chan error
	mu      struct {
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

// Open starts the node's controller, and returns once it has applied all that the node
// has ever acted on. The node's Close stops it.
func Open[State Metadata[State, Command], Command any](
	ctx context.Context, n *replication.Node, origin replication.Origin, empty State,
) (*Controller[State, Command], error) {
	c := &Controller[State, Command]{changed: make(chan struct{}, 1), failed: make(chan error, 1)}
	c.mu.state, c.mu.waiters = empty, map[string]chan error{}
	var err error
	c.log, err = n.OpenControllerLog(origin, machine[State, Command]{c})
	if err == nil {
		err = c.log.Start(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the cluster's metadata: %w", statedb.WithHint(err))
	}
	return c, nil
}

// Replica is this node's part in the controller's Raft group.
func (c *Controller[State, Command]) Replica() *replication.Replica { return c.log.Replica }

// Stalled reports whether this node's copy of the metadata stands still because of its disk.
func (c *Controller[State, Command]) Stalled() bool {
	return c.Replica().Disk().Hung || c.Replica().HasWithdrawn()
}

// DurableState is State, once no restart will go back behind it. Act only on this: older metadata might bring back a
// replica that has been deleted.
func (c *Controller[State, Command]) DurableState() (state State, err error) {
	err = c.log.MakeDurable(func() { state = c.State() })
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
		return replication.ErrTimeout
	}
	if c.Stalled() {
		return replication.ErrStalled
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
	c.Replica().Watch(wake, replication.Status{})
	defer c.Replica().Unwatch(wake)
	for pending := uint64(0); ; { // the term in which the command may have been appended
		// Once a later term is applied, a command that has not been never will be.
		if c.log.AppliedTerm() > pending && len(result) == 0 {
			pending, err = c.log.Forward(ctx, value)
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
			return replication.ErrTimeout
		}
	}
}

// machine is the StateMachine of the replica, and so runs under its lock.
type machine[State Metadata[State, Command], Command any] struct {
	*Controller[State, Command]
}

func (machine[State, Command]) Admit(h batch.Header, _ []batch.Header) (batch.Header, bool, error) {
	return h, false, nil
}

func (machine[State, Command]) Expire(int64) bool { return false }

func (c machine[State, Command]) Apply(h batch.Header, _ int64) error {
	var e envelope[Command]
	err := c.log.EachRecord(h.BaseOffset, func(r batch.Record) error { return json.Unmarshal(r.Value, &e) })
	if err != nil {
		err = fmt.Errorf("cannot read the cluster's metadata at offset %d: %w", h.BaseOffset, statedb.WithHint(err))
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
		base.Signal(c.changed)
	}
	if result := c.mu.waiters[e.Nonce]; result != nil {
		result <- refusal
		delete(c.mu.waiters, e.Nonce)
	}
	return nil
}

func (c machine[State, Command]) Snapshot() func() json.RawMessage {
	state := c.State()
	return func() json.RawMessage {
		data, err := json.Marshal(state)
		if err != nil {
			panic(err)
		}
		return data
	}
}

func (c machine[State, Command]) Restore(data json.RawMessage) error {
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
	base.Signal(c.changed)
	for nonce, result := range c.mu.waiters { // their commands may lie inside the new state
		result <- replication.ErrTimeout
		delete(c.mu.waiters, nonce)
	}
	return nil
}
