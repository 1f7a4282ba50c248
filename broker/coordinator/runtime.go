package coordinator

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/broker/coordinator/machine"
	"millrace/protocol/batch"
	"millrace/replication"
)

// Machine is the state of one partition. Its methods are called one at a time.
type Machine interface {
	// Apply takes a record of the log, with its batch's header, and must copy what it keeps.
	Apply(batch.Header, batch.Record) error
	// Loaded follows the last Apply.
	Loaded(now time.Time)
	// NextDeadline is when Tick next has work. It is asked after every operation and every Wake.
	NextDeadline() time.Time
	// Tick does some of the work that is due.
	Tick(now time.Time, out *Outbox)
}

// Transactional is a Machine whose log may hold transactions.
type Transactional interface {
	// EndTransaction takes a marker of the log, in its place among the calls of Apply.
	EndTransaction(producerID int64, commit bool)
}

// Options configure a Runtime.
type Options[M Machine] struct {
	NewMachine    func(partition, leaderEpoch int32) M
	CommitTimeout time.Duration
	Logger        zerolog.Logger
}

// Runtime runs the machines of one topic's partitions on one node. It is safe for concurrent use.
type Runtime[M Machine] struct {
	options       Options[M]
	sampledLogger zerolog.Logger
	shards        atomic.Pointer[[]*shard[M]] // by partition; nil where this node has no replica
	running       sync.WaitGroup
	mu            struct {
		sync.Mutex // one SetReplicas at a time
		closed     bool
	}
}

// New returns a Runtime with no partitions.
func New[M Machine](options Options[M]) *Runtime[M] {
	r := &Runtime[M]{options: options, sampledLogger: options.Logger.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})}
	r.shards.Store(new([]*shard[M]))
	return r
}

// SetReplicas sets this node's replica of each of the topic's partitions, nil for those that it lacks.
func (r *Runtime[M]) SetReplicas(replicas []*replication.Replica) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.closed {
		return
	}
	shards := make([]*shard[M], len(replicas))
	for i, s := range *r.shards.Load() {
		if s != nil && i < len(replicas) && s.replica == replicas[i] {
			shards[i] = s
		} else if s != nil {
			s.stop()
		}
	}
	for i, replica := range replicas {
		if replica != nil && shards[i] == nil {
			ctx, stop := context.WithCancel(context.Background())
			s := &shard[M]{runtime: r, partition: i, replica: replica, ctx: ctx, stop: stop, wake: make(chan struct{}, 1)}
			shards[i] = s
			r.running.Go(s.run)
		}
	}
	r.shards.Store(&shards)
}

// Partitions is the length of what SetReplicas was last given.
func (r *Runtime[M]) Partitions() int32 { return int32(len(*r.shards.Load())) }

// Do runs an operation on a partition's machine before it returns, unless the request is refused.
// That operation or a later one must reply to the token.
func (r *Runtime[M]) Do(partition int32, arrived time.Time, operation func(M, machine.Token, *Outbox)) *Pending {
	p := &Pending{done: make(chan struct{})}
	if s := r.shard(partition); s == nil {
		p.refuse(kerr.NotCoordinator)
	} else if t, why := s.do(p, arrived, operation); t == nil {
		p.refuse(why)
	}
	return p
}

// DoExclusive is Do for an operation that depends on the replica's producer state. Whatever an
// earlier DoExclusive has added is in the log when it runs, and nothing is being stored.
func (r *Runtime[M]) DoExclusive(partition int32, arrived time.Time, operation func(M, machine.Token, *Outbox)) *Pending {
	s := r.shard(partition)
	if s == nil || s.replica.HasWithdrawn() { // a store may be waiting for a hung disk
		return r.Do(partition, arrived, operation)
	}
	s.storeMu.Lock()
	defer s.storeMu.Unlock()
	p := &Pending{done: make(chan struct{})}
	if t, why := s.do(p, arrived, operation); t == nil {
		p.refuse(why)
	} else {
		s.storeAll(t)
	}
	return p
}

// Update runs an operation that needs no reply, if the partition has a machine.
func (r *Runtime[M]) Update(partition int32, operation func(M, *Outbox)) {
	if s := r.shard(partition); s != nil {
		s.update(operation)
	}
}

func (r *Runtime[M]) shard(partition int32) *shard[M] {
	if shards := *r.shards.Load(); partition >= 0 && int(partition) < len(shards) {
		return shards[partition]
	}
	return nil
}

// Wake asks every machine for its deadline again.
func (r *Runtime[M]) Wake() {
	for _, s := range *r.shards.Load() {
		if s != nil {
			s.signal()
		}
	}
}

// Close refuses every open request, and waits until no replica is in use.
func (r *Runtime[M]) Close() {
	r.mu.Lock()
	r.mu.closed = true
	r.mu.Unlock()
	for _, s := range *r.shards.Load() {
		if s != nil {
			s.stop()
		}
	}
	r.running.Wait()
}
