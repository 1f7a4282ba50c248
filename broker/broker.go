package broker

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/config"
	"millrace/broker/console"
	"millrace/broker/datadir"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/session"
	"millrace/replication"
)

// Options configure Start.
type Options struct {
	Config config.Broker
	Logger zerolog.Logger
}

// Broker is a running node.
type Broker struct {
	config config.Broker
	logger zerolog.Logger
	// noisy is for what clients can cause at any rate.
	noisy zerolog.Logger
	apis  []api

	listener     net.Listener
	httpListener net.Listener
	httpServer   *http.Server
	dir          *datadir.Dir
	self         replication.Member
	node         *replication.Node
	controller   *replication.Controller[*metadata.State, metadata.Command]
	partitions   *partition.Set
	sessions     *session.Cache
	producerIDs  producerIDs
	conns        connSet

	ctx     context.Context // ends when Close begins
	stop    context.CancelFunc
	workers sync.WaitGroup
	serving atomic.Bool
	close   func() error
}

// Start returns once the broker serves clients. Its errors are one line, with the cause and the cure.
func Start(options Options) (*Broker, error) {
	began := time.Now()
	b := &Broker{
		config: options.Config, logger: options.Logger, apis: apis(),
		noisy:    options.Logger.Sample(&zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second}),
		sessions: session.NewCache(options.Config.FetchSessionSlots),
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.close = sync.OnceValue(b.shutDown)
	if err := b.start(); err != nil {
		_ = b.close() // the first error is the one to act on
		return nil, err
	}
	state := b.partitions.View().State
	b.logger.Info().Str("listen", b.Addr()).Str("http", b.HTTPAddr()).Str("dataDir", b.dir.Path).
		Int32("node", b.config.NodeID).Str("cluster", state.ClusterID).Int("partitions", state.PartitionCount()).
		Dur("startupMs", time.Since(began).Round(time.Millisecond)).Msg("ready")
	return b, nil
}

func (b *Broker) start() (err error) {
	if b.listener, err = listen(b.config.Listen, "--listen"); err != nil {
		return err
	}
	if b.config.HTTPListen != "" {
		if b.httpListener, err = listen(b.config.HTTPListen, "--http"); err != nil {
			return err
		}
		b.httpServer = console.NewServer(b, b.logger)
		b.workers.Go(func() { _ = b.httpServer.Serve(b.httpListener) }) // it ends only when closed
	}
	if err := b.openStorage(); err != nil {
		return err
	}
	if err := b.joinCluster(); err != nil {
		return err
	}
	b.partitions = partition.NewSet(b.node, b.self, b.config, b.logger)
	b.reconcile(b.ctx)
	if strays, err := b.partitions.Strays(); err != nil || len(strays) > 0 {
		b.logger.Warn().Err(err).Strs("directories", strays).Msg("leaving alone partition directories that belong to no topic")
	}
	b.serving.Store(true)
	b.workers.Go(b.followMetadata)
	b.workers.Go(b.accept)
	return nil
}

func (b *Broker) openStorage() (err error) {
	if b.dir, err = datadir.Open(b.config.DataDir, b.config.NodeID); err != nil {
		return err
	}
	switch b.dir.LastStop {
	case datadir.Clean:
	case datadir.Crashed:
		b.logger.Info().Msg("recovering from an unclean stop; the page cache survived, so nothing acknowledged is lost")
	case datadir.CacheLost:
		b.logger.Warn().Msg("recovering from an unclean stop that the page cache may not have survived; " +
			"a partition with one replica may have lost the records of its last log.sync.interval.ms")
	}
	b.self = replication.Member{Node: replication.NodeID(b.config.NodeID), Directory: b.dir.Directory}
	b.node, err = replication.OpenNode(replication.NodeOptions{
		Dir: b.dir.Path, Self: b.self, Used: b.dir.Cluster != "", Logger: b.logger,
		CacheLost: b.dir.LastStop == datadir.CacheLost, SyncFailed: sync.OnceFunc(b.distrustCache), MinFreeBytes: b.config.MinFreeBytes,
		SyncInterval: b.config.SyncInterval, RetentionCheckInterval: b.config.RetentionCheckInterval,
	})
	return err
}

func (b *Broker) distrustCache() {
	if err := b.dir.Distrust(); err != nil {
		b.logger.Error().Err(err).Msg("cannot record that a sync failed; restart the machine before the broker")
	}
}

func (b *Broker) joinCluster() (err error) {
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	if b.controller, err = replication.OpenController[*metadata.State, metadata.Command](ctx, b.node, new(metadata.State)); err != nil {
		return err
	}
	if b.controller.State().ClusterID == "" && b.dir.Cluster == "" {
		id := randomID()
		found := metadata.Found{ClusterID: base64.RawURLEncoding.EncodeToString(id[:])}
		if err := b.controller.Propose(ctx, metadata.Command{Found: &found}); err != nil {
			return err
		}
	}
	return b.dir.Join(b.controller.State().ClusterID)
}

// randomID is a cluster's or a topic's id. In base64 it never starts with a dash, as Kafka's do not.
func randomID() (id [16]byte) {
	_, _ = rand.Read(id[:]) // it never fails
	id[0] &= 0x7f
	return id
}

// retryInterval paces new tries at what failed for lack of space or descriptors.
const retryInterval = 2 * time.Second

func (b *Broker) followMetadata() {
	retry := time.NewTicker(retryInterval)
	defer retry.Stop()
	for {
		select {
		case <-b.controller.Changed():
		case <-retry.C:
			b.partitions.Retry()
		case <-b.ctx.Done():
			return
		}
		b.reconcile(b.ctx)
	}
}

// reconcile puts the latest metadata into force on this node.
func (b *Broker) reconcile(ctx context.Context) {
	b.partitions.Reconcile(ctx, b.controller.State)
	if groups := b.partitions.Purge(); len(groups) > 0 {
		// If this fails the order stands, and is carried out again.
		_ = b.controller.Propose(ctx, metadata.Command{Removed: &metadata.Removed{Member: b.self, Groups: groups}})
	}
}

// Addr is the address on which the broker listens for Kafka clients.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// HTTPAddr is the address of the HTTP listener, or empty if there is none.
func (b *Broker) HTTPAddr() string {
	if b.httpListener == nil {
		return ""
	}
	return b.httpListener.Addr().String()
}

// Ready returns nil if the broker should be sent clients, and otherwise why not.
func (b *Broker) Ready() error {
	switch {
	case b.ctx.Err() != nil:
		return errors.New("stopping")
	case !b.serving.Load():
		return errors.New("starting")
	}
	return nil
}

// Failed delivers an error after which the broker cannot go on, and should be closed.
func (b *Broker) Failed() <-chan error { return b.controller.Failed() }

// Close answers the requests in progress, syncs every partition and unlocks the data directory.
func (b *Broker) Close() error { return b.close() }

func (b *Broker) shutDown() (err error) {
	b.stop()
	if b.listener != nil {
		_ = b.listener.Close()
	}
	b.conns.closeAll()
	if b.httpServer != nil {
		_ = b.httpServer.Close()
	}
	b.workers.Wait()
	if b.node != nil {
		err = b.node.Close()
	}
	if b.partitions != nil && b.partitions.View().Offline > 0 {
		err = errors.Join(err, b.dir.SyncAll()) // a replica that never opened may have an unsynced tail
	}
	if b.dir != nil {
		err = errors.Join(err, b.dir.Close(err == nil && b.serving.Load()))
	}
	if err == nil && b.serving.Load() {
		b.logger.Info().Msg("stopped")
	}
	return err
}
