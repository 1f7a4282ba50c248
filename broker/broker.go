package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/audit"
	"millrace/broker/config"
	"millrace/broker/datadir"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/placement"
	"millrace/broker/quota"
	"millrace/broker/session"
	"millrace/replication"
	"millrace/replication/transport"
)

// Options configure Start.
type Options struct {
	Config config.Broker
	Logger zerolog.Logger
	// AuditLogger, if set, takes Logger's place for audit lines. It may wait, since they are written under no lock.
	AuditLogger *zerolog.Logger
}

// Broker is a running node.
type Broker struct {
	config config.Broker
	logger zerolog.Logger
	// noisy is for what clients can cause at any rate.
	noisy zerolog.Logger
	apis  []api

	doors        []*door
	firstUsers   map[string]metadata.User
	peerSecurity transport.Security
	httpListener net.Listener
	httpServer   *http.Server
	peerListener net.Listener // nil on a node that takes no peers
	dir          *datadir.Set
	monitors     diskMonitors
	self         replication.Member
	description  metadata.Node // as the node registers
	node         *replication.Node
	controller   *replication.Controller[*metadata.State, metadata.Command]
	partitions   *partition.Set
	groups       *groupCoordinator
	transactions *txnCoordinator
	authorizer   *authorizer
	remoteAccess remoteAccess
	audit        *audit.Log
	quotas       *quota.Limiter
	throttled    [len(quota.Keys)]throttleCount
	sessions     *session.Cache
	producerIDs  producerIDs
	conns        connSet
	memory       requestMemory
	limits       requestLimits
	refused      refusals
	monitor      monitor

	maxPartitions *partitionLimit
	loads         placement.Loads

	ctx        context.Context // ends when Close stops serving
	stop       context.CancelFunc
	workers    sync.WaitGroup
	began      time.Time
	opened     chan struct{} // closed once controller and partitions are set
	settled    chan error    // what Start waits for
	failed     chan error
	chores     chan struct{}
	leaving    atomic.Bool
	registered atomic.Bool           // the node has had the current metadata since it started
	recovered  atomic.Bool           // every replica has been opened
	unready    atomic.Pointer[error] // nil once the node has caught up
	close      func() error
}

// Start returns once the broker serves clients, or has to wait for other nodes. Its errors are one
// line, with the cause and the cure.
func Start(options Options) (*Broker, error) {
	if err := options.Config.Check(); err != nil {
		return nil, err
	}
	b := &Broker{
		config: options.Config, logger: options.Logger, apis: apis(),
		noisy:    options.Logger.Sample(&zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second}),
		quotas:   quota.NewLimiter(time.Now()),
		sessions: session.NewCache(options.Config.FetchSessionSlots),
		began:    time.Now(), opened: make(chan struct{}), settled: make(chan error, 1), failed: make(chan error, 1), chores: make(chan struct{}, 1),
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.close = sync.OnceValue(func() error { return b.monitors.awaitStop(b.shutDown) })
	b.unready.Store(new(errors.New("starting")))
	err := b.start(*cmp.Or(options.AuditLogger, &options.Logger))
	if err == nil {
		b.workers.Go(func() { b.fail(b.boot()) })
		err = <-b.settled
	}
	if err != nil {
		_ = b.close() // the first error is the one to act on
		return nil, err
	}
	return b, nil
}

// offer drops a value that nobody has room for.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// fail does nothing with nil, or with what a shutdown has caused.
func (b *Broker) fail(err error) {
	if err != nil && b.ctx.Err() == nil {
		offer(b.failed, err)
		offer(b.settled, err)
	}
}

func (b *Broker) start(auditLogger zerolog.Logger) (err error) {
	b.memory = newRequestMemory(b.config.Limits.RequestMemoryBytes)
	b.limits = requestLimits{entries: b.config.MaxRequestEntries(), workBytes: max(b.memory.size, minWorkLimit)}
	b.maxPartitions = newPartitionLimit(b)
	if err := b.limitConnections(); err != nil {
		return err
	}
	b.workers.Go(b.watchStalls)
	b.workers.Go(func() { confirmGroupTopics(b) })
	if err := b.openAccess(auditLogger); err != nil {
		return err
	}
	if err := b.openPorts(); err != nil {
		return err
	}
	return b.openStorage()
}

// randomID is a topic's id. In base64 it never starts with a dash, as Kafka's do not.
func randomID() (id [16]byte) {
	_, _ = rand.Read(id[:]) // it never fails
	id[0] &= 0x7f
	return id
}

// HTTPAddr is the address of the HTTP listener, or empty if there is none.
func (b *Broker) HTTPAddr() string {
	if b.httpListener == nil {
		return ""
	}
	return b.httpListener.Addr().String()
}

// Ready returns nil if the broker should be sent clients, and otherwise why not.
func (b *Broker) Ready() error {
	if b.leaving.Load() {
		return errors.New("stopping")
	}
	if why := b.unready.Load(); why != nil {
		return *why
	}
	if err := checkDisks(b.node); err != nil {
		return err
	}
	return b.checkLeaders()
}

// Failed delivers an error after which the broker cannot go on, and should be closed.
func (b *Broker) Failed() <-chan error { return b.failed }

// Close hands its leaderships over, answers the requests in progress, syncs every partition and
// unlocks the data directory. If a disk is hung, it returns an error and leaves the rest to go on when that answers.
func (b *Broker) Close() error { return b.close() }

const (
	retireTimeout = 20 * time.Second
	// redirectGrace lets clients hear from this broker where its partitions have gone, which is
	// quicker than finding it closed.
	redirectGrace = 300 * time.Millisecond
)

func (b *Broker) retire() {
	ctx, cancel := context.WithTimeout(b.ctx, retireTimeout)
	defer cancel()
	if given := b.node.Retire(ctx); given > 0 {
		b.logger.Info().Int("groups", given).Msg("handed leadership over")
		time.Sleep(redirectGrace)
	}
}

func (b *Broker) closeCoordinators() {
	b.groups.Close()
	b.transactions.close()
}

func (b *Broker) shutDown() (err error) {
	if together := b.leaving.Swap(true); !together && b.node != nil && b.peerListener != nil {
		b.retire()
	}
	b.stop()
	for _, d := range b.doors {
		_ = d.socket.Close()
	}
	if b.node == nil && b.peerListener != nil {
		_ = b.peerListener.Close()
	}
	select {
	case <-b.opened:
		b.closeCoordinators() // first, since connections wait for them
	default:
	}
	b.conns.closeAll()
	if b.httpServer != nil {
		_ = b.httpServer.Close()
	}
	b.workers.Wait()
	b.audit.Close()
	if b.groups != nil {
		b.closeCoordinators() // in case they were opened meanwhile
	}
	if b.partitions != nil {
		b.partitions.Close()
	}
	err = b.closeStorage()
	b.monitors.close()
	if err == nil && b.recovered.Load() {
		b.logger.Info().Msg("stopped")
	}
	return err
}
