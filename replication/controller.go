package replication

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/raft"

	"millrace/internal/sealed"
	"millrace/internal/vfs"
)

const controllerFile = "raft.db"

// Metadata is the state that a controller replicates. Apply must be deterministic, and
// leave its receiver as it is.
type Metadata[State, Command any] interface {
	// Apply returns the state after a command, or why the command is refused.
	Apply(Command) (State, error)
}

// Controller is this node's part in the Raft group that holds the cluster's metadata. Unlike a
// partition's, its log is synced before each entry is acknowledged.
type Controller[State Metadata[State, Command], Command any] struct {
	node      *Node
	raft      *raft.Raft
	transport *transport
	disk      *controllerStore
	changed   chan struct{}
	failed    chan error
	mu        struct {
		sync.Mutex
		state   State
		broken  bool
		waiters map[string]chan error
	}
}

// envelope lets the node that proposed a command recognize it in the log.
type envelope[Command any] struct {
	Nonce   string  `json:"nonce"`
	Command Command `json:"command"`
}

// OpenController starts the node's controller, and returns once all that it had stored is applied.
func OpenController[State Metadata[State, Command], Command any](ctx context.Context, n *Node, empty State) (*Controller[State, Command], error) {
	c := &Controller[State, Command]{node: n, transport: newTransport(n.self), changed: make(chan struct{}, 1), failed: make(chan error, 1)}
	c.mu.state, c.mu.waiters = empty, map[string]chan error{}
	dir := filepath.Join(n.dir, controllerDir)
	err := guardBolt(func() error { return c.start(dir) })
	if err == nil {
		err = c.awaitLeader(ctx)
	}
	if err != nil {
		_ = c.Close() // the first error is the one to act on
		return nil, fmt.Errorf("cannot open the cluster's metadata in %s: %w; %s", dir, err, cure(err))
	}
	return c, nil
}

func (c *Controller[State, Command]) start(dir string) (err error) {
	if err := os.MkdirAll(dir, vfs.DirMode); err != nil {
		return err
	}
	if c.disk, err = openControllerStore(filepath.Join(dir, controllerFile), c.node.reserve, c.fail); err != nil {
		return err
	}
	config := raftConfig(c.node.self, c.node.logger.With().Str("group", "controller").Logger())
	config.SnapshotThreshold, config.TrailingLogs = 512, 1024
	files, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, config.Logger)
	if err != nil {
		return err
	}
	last, err := c.disk.LastIndex()
	if err != nil {
		return err
	}
	if last == 0 && !c.node.options.Used {
		// One write, where the library's own bootstrap makes two and cannot resume between them.
		founders := Membership{Voters: []Member{c.node.self}}.configuration()
		err := c.disk.StoreLog(&raft.Log{Index: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(founders)})
		if err := errors.Join(err, vfs.SyncDir(dir), vfs.SyncDir(c.node.dir)); err != nil {
			return err
		}
	}
	c.raft, err = raft.NewRaft(config, controllerFSM[State, Command]{c}, c.disk, c.disk, files, c.transport)
	return err
}

func (c *Controller[State, Command]) awaitLeader(ctx context.Context) error {
	c.transport.campaign()
	select {
	case <-c.raft.LeaderCh():
	case err := <-c.failed:
		return err
	case <-ctx.Done():
		return ErrTimeout
	}
	err := c.raft.Barrier(0).Error()
	select {
	case err = <-c.failed:
	default:
	}
	return err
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

func (c *Controller[State, Command]) fail(err error) {
	select {
	case c.failed <- err:
	default:
	}
}

// Propose commits a command and returns what applying it on this node gave. After ErrTimeout the
// command may still take effect.
func (c *Controller[State, Command]) Propose(ctx context.Context, command Command) error {
	nonce, result := rand.Text(), make(chan error, 2)
	c.mu.Lock()
	c.mu.waiters[nonce] = result
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.mu.waiters, nonce)
	}()
	if c.raft.State() == raft.Follower { // a failed write has deposed it
		c.transport.campaign()
	}
	future := c.raft.Apply(sealed.Encode(envelope[Command]{nonce, command}), 0)
	go func() {
		if err := future.Error(); err != nil {
			result <- fmt.Errorf("%w: %w", ErrStorage, err)
		}
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ErrTimeout
	}
}

// Snapshot stores the applied state, so that the next start need not replay the log before it. The
// controller also does this by itself every few minutes.
func (c *Controller[State, Command]) Snapshot() error { return c.raft.Snapshot().Error() }

// Close stops the controller.
func (c *Controller[State, Command]) Close() (err error) {
	if c.raft != nil {
		err = c.raft.Shutdown().Error()
	}
	if c.disk != nil {
		err = errors.Join(err, c.disk.Close())
	}
	return err
}

type controllerFSM[State Metadata[State, Command], Command any] struct {
	c *Controller[State, Command]
}

func (f controllerFSM[State, Command]) Apply(entry *raft.Log) any {
	c := f.c
	e, err := sealed.Decode[envelope[Command]](entry.Data)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.mu.broken = true
		c.fail(fmt.Errorf("entry %d of the metadata log is damaged: %w", entry.Index, err))
	}
	if c.mu.broken {
		return nil
	}
	state, err := c.mu.state.Apply(e.Command)
	if err == nil {
		c.mu.state = state
		signal(c.changed)
	}
	if result := c.mu.waiters[e.Nonce]; result != nil {
		result <- err
		delete(c.mu.waiters, e.Nonce)
	}
	return nil
}

func (f controllerFSM[State, Command]) Snapshot() (raft.FSMSnapshot, error) {
	f.c.mu.Lock()
	defer f.c.mu.Unlock()
	if f.c.mu.broken {
		return nil, sealed.ErrDamaged
	}
	return stateSnapshot[State]{f.c.mu.state}, nil
}

func (f controllerFSM[State, Command]) Restore(source io.ReadCloser) error {
	data, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	state, err := sealed.Decode[State](data)
	if err != nil {
		return err
	}
	f.c.mu.Lock()
	defer f.c.mu.Unlock()
	f.c.mu.state = state
	signal(f.c.changed)
	return nil
}

type stateSnapshot[State any] struct{ state State }

func (s stateSnapshot[State]) Persist(sink raft.SnapshotSink) error {
	if _, err := sink.Write(sealed.Encode(s.state)); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (stateSnapshot[State]) Release() {}
