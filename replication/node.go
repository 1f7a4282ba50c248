package replication

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"millrace/log"
	"millrace/replication/bootstrap"
	"millrace/replication/membership"
	"millrace/replication/statedb"
	"millrace/replication/transport"
	"millrace/replication/volume"
)

// parallelCloses share their transactions in state.db. Each may take a thread.
const parallelCloses = 512

// NodeOptions configure OpenNode.
type NodeOptions struct {
	Dir                    string
	Self                   Member
	Used                   bool            // the directory has been in service, so missing state is lost state
	CacheLost              bool            // writes that were not synced may be gone
	CacheEpoch             string          // changes whenever such writes may have gone
	SyncFailed             func()          // is called when the disk has refused data that the page cache still shows
	Monitor                *volume.Monitor // of Dir; may be nil
	MinFreeBytes           int64           // produces are refused below this; negative suits it to the disk
	SkipUnreplicatedSync   bool            // a lone voter commits from memory
	SyncInterval           time.Duration
	RetentionCheckInterval time.Duration
	More                   []volume.Directory // further places for segments
	Offline                error              // why one that should be among them is not
	Tuning                 log.Tuning
	CompactionInterval     time.Duration // zero compacts nothing
	CompactionBytes        int64         // of memory
	ScrubInterval          time.Duration // between the end of one scrub and the next
	ScrubBytesPerSec       int64         // for each directory; zero scrubs nothing
	Peering                Peering
	Logger                 zerolog.Logger
}

// Node holds what all Raft groups of one data directory share, and does their background work.
type Node struct {
	dir      string
	self     Member
	options  NodeOptions
	logger   zerolog.Logger
	sampled  zerolog.Sampler // for what every replica may report at once, again and again
	*dataDir                 // its own
	volumes  []*dataDir
	cache    *log.Cache
	reserve  *statedb.Reserve
	store    *statedb.DB
	runs     *statedb.RunHistory // nil without peers

	mesh      *transport.Mesh
	peers     membership.Peers
	stalls    stalls
	hungCalls hungCalls

	durableRule atomic.Bool // every node of the cluster knows it
	commits     commitCounts

	throttle   *rate.Limiter // for catching followers up
	senders    chan struct{} // a slot for each transfer of a whole log
	verifyWake chan struct{}
	checks     checkQueues
	running    replicaSet
	witnesses  witnessSet
	fullPeers  atomic.Int32
	finder     *bootstrap.Finder

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	mu      struct {
		sync.Mutex
		receiving map[string]bool // groups whose files are on their way here
		announced string          // the last that was said about waiting groups
	}
}

// OpenNode opens or creates a node's state. The caller has locked the directory.
func OpenNode(options NodeOptions) (*Node, error) {
	n := &Node{
		dir: options.Dir, self: options.Self, options: options, logger: options.Logger,
		sampled:  &zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second},
		reserve:  statedb.NewReserve(filepath.Join(options.Dir, statedb.ReserveFile)),
		throttle: options.Peering.throttle(), verifyWake: make(chan struct{}, 1), senders: make(chan struct{}, parallelSnapshots),
	}
	n.peers, n.stalls.n = n.peerState, n
	n.mu.receiving = map[string]bool{}
	if err := n.expectState(); err != nil {
		return nil, err
	}
	n.claimReserve()
	var err error
	n.store, err = statedb.Open(filepath.Join(n.dir, statedb.File), n.reserve)
	if err != nil {
		return nil, err
	}
	n.witnesses.store, n.witnesses.byGroup = n.store, map[string]*storedWitness{}
	if options.Peering.Listener != nil {
		n.runs, err = statedb.OpenRunHistory(n.store)
	}
	if err == nil {
		err = n.openVolumes()
	}
	if err != nil {
		return nil, errors.Join(err, n.store.Close())
	}
	for _, v := range n.volumes {
		if err := n.finishInstalls(v); err != nil {
			return nil, errors.Join(err, n.closeVolumes(), n.store.Close())
		}
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.checks.open()
	n.openMesh()
	if options.CompactionInterval > 0 {
		n.workers.Go(n.compactAll)
	}
	for _, v := range n.volumes {
		_ = v.space.Check(0) // so that peers know from the start
		n.workers.Go(func() { n.maintain(v) })
		n.workers.Go(func() { n.watchDirectory(v) })
		if v.Monitor != nil {
			n.workers.Go(func() { n.stalls.follow(v) })
		}
		if options.ScrubBytesPerSec > 0 {
			n.workers.Go(func() { n.scrub(v) })
		}
	}
	if options.Peering.Listener != nil {
		n.workers.Go(n.enforceMaxLag)
		n.workers.Go(func() { n.every(time.Second, n.updateBacklogged) })
	}
	n.workers.Go(n.repairAll)
	return n, nil
}

// expectState refuses to start afresh where the state has been lost.
func (n *Node) expectState() error {
	path := filepath.Join(n.dir, statedb.File)
	info, err := os.Stat(path)
	if n.options.Used && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) {
		return fmt.Errorf("%s is missing or empty; %s", path, statedb.DamageHint)
	}
	return nil
}

func (n *Node) claimReserve() {
	if err := n.reserve.Allocate(); err != nil && !statedb.IsFull(err) {
		n.logger.Warn().Err(err).Msg("cannot set disk space aside")
	}
}

// UseDurableRule has each group that this node leads change over to the durable rule. Call it once every node of the
// cluster knows that rule.
func (n *Node) UseDurableRule() {
	if !n.durableRule.Swap(true) {
		for _, r := range n.replicas() {
			r.scheduleCheck()
		}
	}
}

// OpenReplica recovers or creates a replica, and starts it.
func (n *Node) OpenReplica(options ReplicaOptions) (*Replica, error) {
	r, err := openReplica(n, options)
	if errors.Is(err, ErrHung) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrStorage, err)
	}
	n.start(r)
	return r, nil
}

func (n *Node) start(r *Replica) {
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	n.running.add(r) // first, so that no news of its group can fall between its first check and its being found
	n.noteBacklog(int(n.checks.opened.Add(1)))
	r.joinGroup()
	if len(r.Report().Damaged) > 0 {
		signal(n.verifyWake)
	}
}

// RemoveReplicas stops those of the replicas that run, and durably deletes all that this node has of them.
// A directory that hangs holds up the result, but not the others' work.
func (n *Node) RemoveReplicas(groups []string) error {
	if slices.ContainsFunc(groups, n.hungCalls.has) {
		return ErrHung
	}
	var all errgroup.Group
	for _, v := range n.volumes {
		all.Go(func() error { return n.removeFrom(v, groups) })
	}
	if err := all.Wait(); err != nil {
		return err
	}
	keys := map[string][]byte{}
	for _, group := range groups {
		keys[statedb.RecordKey(group)], keys[statedb.CheckpointKey(group)] = nil, nil
	}
	return n.store.Put(keys).Wait()
}

// Strays lists the partition directories that are of no known group, or are not the ones that their replicas use.
func (n *Node) Strays(known func(group string) bool) (paths []string, err error) {
	for _, v := range n.volumes {
		entries, readErr := os.ReadDir(v.PartitionsDir())
		for _, entry := range entries {
			if r := n.replica(entry.Name()); !known(entry.Name()) || r != nil && r.volume != v {
				paths = append(paths, v.ReplicaDir(entry.Name()))
			}
		}
		err = errors.Join(err, readErr)
	}
	return paths, err
}

// Close stops and syncs every replica.
func (n *Node) Close() error {
	n.stop()
	n.checks.stop()
	n.mesh.Close()
	n.workers.Wait()
	if n.runs != nil {
		n.runs.Save()
	}
	n.runPass(pass{now: time.Now().UnixMilli(), final: true})
	err := each(n.replicas(), parallelCloses, (*Replica).Close)
	n.checks.wait()
	return errors.Join(err, n.closeVolumes(), n.store.Close())
}
