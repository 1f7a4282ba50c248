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
	"time"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
)

// What a node keeps in its data directory.
const (
	stateFile     = "state.db"
	reserveFile   = "reserve"
	partitionsDir = "partitions"
)

const (
	// parallelSyncs lets the file system share one journal commit among several logs.
	parallelSyncs = 8
	// releaseInterval is how long a segment must lie unused before it is closed and unmapped.
	releaseInterval = 30 * time.Second
	// attentionInterval paces the retries of replicas that have something left to do.
	attentionInterval = 100 * time.Millisecond
)

// NodeOptions configure OpenNode.
type NodeOptions struct {
	Dir                    string
	Self                   Member
	Used                   bool   // the directory has been in service, so missing state is lost state
	CacheLost              bool   // writes that were not synced may be gone
	SyncFailed             func() // is called when the disk has refused data that the page cache still shows
	MinFreeBytes           int64  // produces are refused below this; negative suits it to the disk
	SyncInterval           time.Duration
	RetentionCheckInterval time.Duration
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

	ctx       context.Context
	stop      context.CancelFunc
	workers   sync.WaitGroup
	attention chan struct{}
	mu        struct {
		sync.Mutex
		replicas map[string]*Replica
		needy    map[*Replica]struct{}
	}
}

// OpenNode opens or creates a node's state. The caller has locked the directory.
func OpenNode(options NodeOptions) (*Node, error) {
	n := &Node{
		dir: options.Dir, self: options.Self, options: options, logger: options.Logger,
		noisy:   &zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second},
		space:   &space{dir: options.Dir, floor: options.MinFreeBytes, logger: options.Logger},
		reserve: &reserve{path: filepath.Join(options.Dir, reserveFile)}, attention: make(chan struct{}, 1),
	}
	n.mu.replicas, n.mu.needy = map[string]*Replica{}, map[*Replica]struct{}{}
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
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.workers.Go(n.maintain)
	n.workers.Go(n.supervise)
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
	if err := r.startEngine(); err != nil {
		return errors.Join(err, r.log.Close())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.mu.replicas[r.options.Group] = r
	return nil
}

// RemoveReplicas stops those of the replicas that run, and durably deletes all that this node has of them.
func (n *Node) RemoveReplicas(groups []string) error {
	keys := map[string][]byte{}
	for _, group := range groups {
		n.mu.Lock()
		r := n.mu.replicas[group]
		n.mu.Unlock()
		if r != nil {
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
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.mu.replicas))
}

func (n *Node) forget(r *Replica) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.mu.replicas, r.options.Group)
}

// attend asks the supervisor to look at a replica. It may be called under the replica's locks.
func (n *Node) attend(r *Replica) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.mu.needy[r] = struct{}{}
	signal(n.attention)
}

func (n *Node) supervise() {
	for {
		select {
		case <-n.attention:
		case <-n.ctx.Done():
			return
		}
		n.mu.Lock()
		needy := n.mu.needy
		n.mu.needy = map[*Replica]struct{}{}
		n.mu.Unlock()
		for r := range needy {
			if !r.revive() {
				n.attend(r)
			}
		}
		select {
		case <-time.After(attentionInterval):
		case <-n.ctx.Done():
		}
	}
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
		_ = n.space.look(0) // others may use the disk too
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
	n.workers.Wait()
	n.round(upkeep{now: time.Now().UnixMilli(), final: true})
	replicas := n.replicas()
	errs := make([]error, len(replicas))
	var all sync.WaitGroup
	slots := make(chan struct{}, 8*parallelSyncs)
	for i, r := range replicas {
		slots <- struct{}{}
		all.Go(func() {
			errs[i] = r.Close()
			<-slots
		})
	}
	all.Wait()
	return errors.Join(errors.Join(errs...), n.store.close())
}
