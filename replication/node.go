package replication

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"millrace/internal/vfs"
	"millrace/replication/transport"
)

// What a node keeps in its data directory.
const (
	stateFile     = "state.db"
	reserveFile   = "reserve"
	partitionsDir = "partitions"
	incomingDir   = "incoming"
)

const (
	// parallelSyncs lets the file system share one journal commit among several logs.
	parallelSyncs = 8
	// releaseInterval is how long a segment must lie unused before it is closed and unmapped.
	releaseInterval = 30 * time.Second
)

// NodeOptions configure OpenNode.
type NodeOptions struct {
	Dir                    string
	Self                   Member
	Used                   bool   // the directory has been in service, so missing state is lost state
	CacheLost              bool   // writes that were not synced may be gone
	Era                    string // changes whenever such writes may have gone
	SyncFailed             func() // is called when the disk has refused data that the page cache still shows
	MinFreeBytes           int64  // produces are refused below this; negative suits it to the disk
	SyncInterval           time.Duration
	RetentionCheckInterval time.Duration
	Peering                Peering
	Logger                 zerolog.Logger
}

// Node holds what all Raft groups of one data directory share, and does their background work.
type Node struct {
	dir     string
	self    Member
	options NodeOptions
	logger  zerolog.Logger
	noisy   zerolog.Sampler // for what every replica may report at once, again and again
	space   *space
	reserve *reserve
	store   *store

	mesh *transport.Mesh

	throttle  *rate.Limiter // for catching followers up
	senders   chan struct{} // a slot for each transfer of a whole log
	fullPeers atomic.Int32
	refused   refusals

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	hurry   chan struct{} // asks for a round now
	mu      struct {
		sync.RWMutex
		replicas  map[string]*Replica
		receiving map[string]bool // groups whose files are on their way here
		announced string          // the last that was said about waiting groups
	}
}

// OpenNode opens or creates a node's state. The caller has locked the directory.
func OpenNode(options NodeOptions) (*Node, error) {
	n := &Node{
		dir: options.Dir, self: options.Self, options: options, logger: options.Logger,
		noisy:   &zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second},
		space:   &space{dir: options.Dir, floor: options.MinFreeBytes, logger: options.Logger},
		reserve: &reserve{path: filepath.Join(options.Dir, reserveFile)}, hurry: make(chan struct{}, 1),
		throttle: options.Peering.throttle(), senders: make(chan struct{}, parallelTransfers),
		refused: refusals{limit: 2 * options.Peering.Timeout},
	}
	n.mu.replicas, n.mu.receiving, n.space.tell = map[string]*Replica{}, map[string]bool{}, n.diskChanged
	// While the others have room, they can do without this node.
	n.space.borrow = func(size int64) bool { return n.fullPeers.Load() > 0 && n.reserve.lend(size) }
	if err := n.expectState(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(n.dir, partitionsDir), vfs.DirMode); err != nil {
		return nil, err
	}
	n.claimReserve()
	var err error
	if n.store, err = openStore(filepath.Join(n.dir, stateFile), n.reserve); err != nil {
		return nil, err
	}
	if err := n.settleIncoming(); err != nil {
		return nil, errors.Join(err, n.store.close())
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.openMesh()
	_ = n.space.look(0) // so that peers know from the start
	n.workers.Go(n.maintain)
	n.workers.Go(n.lookAround)
	return n, nil
}

// expectState refuses to start afresh where the state has been lost.
func (n *Node) expectState() error {
	path := filepath.Join(n.dir, stateFile)
	info, err := os.Stat(path)
	if n.options.Used && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) {
		return fmt.Errorf("%s is missing or empty; restore the whole data directory from a backup", path)
	}
	return nil
}

func (n *Node) claimReserve() {
	if err := n.reserve.claim(); err != nil && !isFull(err) {
		n.logger.Warn().Err(err).Msg("cannot set disk space aside")
	}
}

// OpenReplica recovers or creates a replica, and starts it.
func (n *Node) OpenReplica(options ReplicaOptions) (*Replica, error) {
	r, err := openReplica(n, options)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStorage, err)
	}
	if err := n.start(r); err != nil {
		return nil, err
	}
	return r, nil
}

func (n *Node) start(r *Replica) error {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	// First, so that no news of its group can fall between its first review and its being found.
	n.mu.Lock()
	n.mu.replicas[r.options.Group] = r
	n.mu.Unlock()
	if err := r.startEngine(); err != nil {
		n.forget(r)
		return errors.Join(err, r.log().Close())
	}
	return nil
}

// replica returns nil for a group that does not run here.
func (n *Node) replica(group string) *Replica {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.mu.replicas[group]
}

// RemoveReplicas stops those of the replicas that run, and durably deletes all that this node has of them.
func (n *Node) RemoveReplicas(groups []string) error {
	keys := map[string][]byte{}
	for _, group := range groups {
		if r := n.replica(group); r != nil {
			_ = r.close(false) // its files are about to go
		}
		if err := os.RemoveAll(n.replicaDir(group)); err != nil {
			return err
		}
		keys[recordKey(group)], keys[checkpointKey(group)] = nil, nil
	}
	if err := vfs.SyncDir(filepath.Join(n.dir, partitionsDir)); err != nil {
		return err
	}
	return n.store.put(keys).wait()
}

// Groups lists the groups that have a directory on this node.
func (n *Node) Groups() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(n.dir, partitionsDir))
	groups := make([]string, len(entries))
	for i, entry := range entries {
		groups[i] = entry.Name()
	}
	return groups, err
}

func (n *Node) replicas() []*Replica {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Values(n.mu.replicas))
}

func (n *Node) forget(r *Replica) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.mu.replicas, r.options.Group)
}

// each runs do for every replica, so many at a time.
func (n *Node) each(parallel int, do func(*Replica) error) error {
	replicas := n.replicas()
	errs := make([]error, len(replicas))
	var all errgroup.Group
	all.SetLimit(parallel)
	for i, r := range replicas {
		all.Go(func() error {
			errs[i] = do(r)
			return nil
		})
	}
	return errors.Join(all.Wait(), errors.Join(errs...))
}

// maintain syncs every replica at each interval, and now and then does the rarer work.
func (n *Node) maintain() {
	ticker := time.NewTicker(min(n.options.SyncInterval, n.options.RetentionCheckInterval))
	defer ticker.Stop()
	var aged time.Time
	for released := time.Now(); ; {
		var now time.Time
		select {
		case now = <-ticker.C:
		case <-n.hurry:
			now = time.Now()
		case <-n.ctx.Done():
			return
		}
		u := upkeep{now: time.Now().UnixMilli()}
		if u.age = now.Sub(aged) >= n.options.RetentionCheckInterval; u.age {
			aged = now
		}
		if u.release = now.Sub(released) >= releaseInterval; u.release {
			released = now
		}
		n.round(u)
		n.claimReserve()
	}
}

// lookAround does what must not wait for a sync, whose interval may be hours.
func (n *Node) lookAround() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = n.space.look(0) // others may use the disk too
			n.announceWaits()
		case <-n.ctx.Done():
			return
		}
	}
}

func (n *Node) round(u upkeep) {
	var all sync.WaitGroup
	slots := make(chan struct{}, parallelSyncs)
	for _, r := range n.replicas() {
		slots <- struct{}{}
		all.Go(func() { r.maintain(u, slots) })
	}
	all.Wait()
}

// Close stops and syncs every replica.
func (n *Node) Close() error {
	n.stop()
	n.mesh.Close()
	n.workers.Wait()
	n.round(upkeep{now: time.Now().UnixMilli(), final: true})
	return errors.Join(n.each(8*parallelSyncs, (*Replica).Close), n.store.close())
}
