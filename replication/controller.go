package replication

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"sync"
	"time"

	"millrace/log"
	"millrace/protocol/batch"
)

// controllerGroup cannot be a partition's group, whose name always has a dot.
const controllerGroup = "controller"

// Metadata is the state that a controller replicates. It and its commands are stored as JSON.
type Metadata[State, Command any] interface {
	// Apply returns the state after a command, or why the command is refused. It must be
	// deterministic, and leave its receiver as it is.
	Apply(Command) (State, error)
}

// Controller is this node's part in the Raft group that holds the cluster's metadata. It is a
// replica like a partition's, with one command per record, but it syncs each entry that it stores.
type Controller[State Metadata[State, Command], Command any] struct {
	replica *Replica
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

// OpenController starts the node's controller, and returns once all that it had stored is applied.
// The node's Close stops it.
func OpenController[State Metadata[State, Command], Command any](ctx context.Context, n *Node, empty State) (*Controller[State, Command], error) {
	c := &Controller[State, Command]{changed: make(chan struct{}, 1), failed: make(chan error, 1)}
	c.mu.state, c.mu.waiters = empty, map[string]chan error{}
	var err error
	c.replica, err = openReplica(n, ReplicaOptions{
		Group: controllerGroup, Founders: Membership{Voters: []Member{n.self}},
		Limits:    log.Limits{SegmentBytes: 1 << 20, SegmentMillis: math.MaxInt64, IndexBytes: 1 << 20, IndexIntervalBytes: 4 << 10},
		Retention: log.Retention{Millis: -1, Bytes: 4 << 20}, // the checkpoint holds the whole state
		Machine:   controllerMachine[State, Command]{c},
		Logger:    n.logger.With().Str("group", controllerGroup).Logger(),
		durable:   true,
	})
	if err == nil {
		err = n.start(c.replica)
	}
	if err == nil {
		err = c.replica.AwaitLeader(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the cluster's metadata: %w; %s", err, cure(err))
	}
	return c, nil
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
	if err := c.replica.AwaitLeader(ctx); err != nil {
		return err
	}
	if _, err := c.replica.Append(batch.Single(value, time.Now().UnixMilli())); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ErrTimeout
	}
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
	err := c.replica.log.EachRecord(h.BaseOffset, func(r batch.Record) error { return json.Unmarshal(r.Value, &e) })
	if err != nil {
		err = fmt.Errorf("cannot read the cluster's metadata at offset %d: %w; %s", h.BaseOffset, err, cure(err))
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
	return nil
}
