package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"millrace/broker/access"
	"millrace/broker/appender"
	"millrace/broker/cluster"
	"millrace/broker/deadletter"
	"millrace/broker/dirmove"
	"millrace/broker/groupcoord"
	"millrace/broker/hold"
	"millrace/broker/inspect"
	"millrace/broker/lookup"
	"millrace/broker/metadata"
	"millrace/broker/mirror"
	"millrace/broker/reconfig"
	"millrace/broker/registry"
	"millrace/broker/scheduler"
	"millrace/broker/server"
	"millrace/broker/sharecoord"
	"millrace/broker/shareinspect"
	"millrace/broker/shareleader"
	"millrace/broker/tiering"
	"millrace/broker/topicadmin"
	"millrace/broker/txncoord"
	"millrace/replication"
	"millrace/replication/controller"
)

// waitReminder is how often a node that cannot start yet says what it is waiting for.
const waitReminder = 30 * time.Second

// boot takes the node from open storage to serving clients, and then keeps it registered until the broker stops.
func (b *Broker) boot() error {
	waiting := b.waitReporter()
	origin, err := b.discover(waiting)
	if err != nil {
		return err
	}
	if err := b.openCluster(origin); err != nil {
		return err
	}
	c, mesh := b.cluster, b.storage.Node.Mesh()
	serving := false
	for since := time.Now(); ; {
		pause, state := cluster.RetryInterval, c.State()
		registered := c.IsRegistered(state)
		if registered {
			b.access.SetRegistered()
		}
		quorumErr := b.checkQuorumSetting(state)
		if quorumErr != nil && registered {
			pause = 4 * cluster.RegisterPause
			b.unready.Store(&quorumErr)
			waiting(quorumErr)
		}
		// A node that the cluster knows serves its partitions even while the controller has no leader.
		mayServe := state.Nodes[c.ID()].Member == b.self.Member && (registered || time.Since(since) > b.config.PeerTimeout)
		if err := access.CheckProtection(&b.config, c.State(), serving); mayServe && err != nil {
			return err
		}
		if !serving && mayServe && quorumErr == nil {
			serving = true
			b.serve()
		}
		if registered {
			b.access.StoreMissing()
			if refusal := b.checkPeersAreOfThisCluster(state); refusal != nil {
				return cmp.Or(quorumErr, refusal)
			}
		} else if pause, err = c.TryRegister(state, waiting); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case reporter := <-mesh.StaleDirectory():
			return b.disownDirectory(reporter)
		case caller := <-mesh.Contested():
			if err := b.contest(caller); err != nil {
				return err
			}
		case err := <-c.Controller.Failed():
			return err
		case <-b.ctx.Done():
			return nil
		}
	}
}

// waitReporter returns the function to call while the node waits for others. It lets Start return, and if it is given
// a reason, shows that in Ready and now and then in the server output.
func (b *Broker) waitReporter() func(why error) {
	logged := b.began.Add(time.Second - waitReminder)
	return func(why error) {
		trySend(b.started, nil)
		if why == nil {
			return
		}
		if b.unready.Load() != nil && !b.recovered.Load() {
			b.unready.Store(&why)
		}
		if time.Since(logged) > waitReminder {
			logged = time.Now()
			b.logger.Warn().Msg(why.Error())
		}
	}
}

// openCluster opens the metadata, builds all that depends on it, and recovers every replica.
func (b *Broker) openCluster(origin replication.Origin) error {
	node, dirs := b.storage.Node, b.storage.Dirs
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	ctl, err := controller.Open[*metadata.State, metadata.Command](ctx, node, origin, new(metadata.State))
	if err != nil {
		return err
	}
	b.cluster = cluster.New(cluster.Options{
		Context: b.ctx, Config: &b.config, Self: b.self, Dirs: dirs, Node: node, Controller: ctl,
		Logger: b.logger, SampledLogger: b.sampled,
	}, b.access, b.peers)
	state := ctl.State()
	if b.peerListener == nil && (len(state.Nodes) > 1 || !ctl.Replica().Alone()) {
		return fmt.Errorf("data directory %s belongs to a cluster of several nodes; give --peers or --peer-listen", dirs.Path)
	}
	origin.Cluster = cmp.Or(state.ClusterID, origin.Cluster)
	if err := dirs.Join(origin.Cluster); err != nil {
		return err
	}
	node.Mesh().Enter(origin)

	if b.tiering, err = tiering.New(b.cluster); err != nil {
		return err
	}
	b.reconfig = reconfig.New(b.cluster, b.server, b.access.Authenticators())
	if err := b.reconfig.Apply(b.cluster.ConfigAt(state)); err != nil {
		return err
	}
	b.access.Attach(b.cluster, b.peers)
	b.topics = topicadmin.New(b.cluster, b.peers)
	b.mover = dirmove.New(b.cluster)
	b.appender = appender.New(b.cluster, b.peers)
	b.scheduler = scheduler.New(b.cluster, b.appender, b.peers)
	b.shareState = sharecoord.New(b.cluster, b.topics, b.peers)
	deadLetters := deadletter.New(b.cluster, b.topics, b.appender, b.access.Authorizer)
	b.shares = shareleader.New(shareleader.Options{Cluster: b.cluster, Store: b.shareState, DeadLetters: deadLetters})
	b.shareState.OnVoid(b.shares.Void)
	b.groups = groupcoord.New(b.cluster, b.shareState)
	b.transactions = txncoord.New(b.cluster, b.topics, b.groups, b.peers)
	b.keys = lookup.New(b.cluster)
	b.schemas = registry.New(b.cluster, b.topics, b.peers)
	inspector := inspect.New(b.cluster, shareinspect.New(b.cluster, b.shares, b.shareState, b.peers), b.tiering, b.peers)
	inspector.WarnOf(b.scheduler.Warnings)
	b.mirrors = mirror.New(b.cluster, b.topics, b.groups, b.shareState, b.scheduler, inspector, b.peers)
	handlers := b.newHandlers(inspector)
	b.server.Route(server.Routes{
		ClusterID: dirs.Cluster, APIs: handlers.apis(),
		HasShareGroups:   func() bool { return sharecoord.Enabled(b.cluster) == nil },
		HasStreamsGroups: func() bool { return groupcoord.StreamsEnabled(b.cluster) == nil },
		CheckSafe:        func() error { return access.CheckACLsEnforced(&b.config.Access, b.cluster.View().State) },
	})
	b.monitor.Attach(b.cluster, inspector, b.mirrors, b.peers)
	b.monitor.Keys, b.monitor.Scheduler = b.keys, b.scheduler
	b.monitor.Tiering = b.tiering
	b.monitor.Registry = b.schemas
	close(b.opened)
	b.peers.Open()
	b.workers.Go(b.groups.ConfirmTopics)
	b.workers.Go(b.shareState.Sweep)

	b.cluster.Reconcile(b.ctx)
	b.recovered.Store(true)
	b.workers.Go(b.keys.Build)
	b.workers.Go(func() { b.tiering.Run(handlers.operator.LeaderOffsets) })
	b.workers.Go(b.access.Follow)
	b.workers.Go(b.access.RemoveExpiredTokens)
	b.workers.Go(func() { b.cluster.FollowMetadata(b.fail) })
	if b.peerListener != nil {
		b.workers.Go(b.access.FollowWhileStalled)
	}
	return nil
}

// serve begins to accept clients.
func (b *Broker) serve() {
	b.cluster.Reconcile(b.ctx)
	if strays, err := b.cluster.Partitions.Strays(); err != nil || len(strays) > 0 {
		b.logger.Warn().Err(err).Strs("directories", strays).Msg("leaving alone partition directories that belong to no topic")
	}
	b.checkCaughtUp()
	b.workers.Go(func() { b.cluster.ReportToController(b.checkCaughtUp) })
	for _, l := range b.server.Listeners {
		b.workers.Go(func() { b.server.Accept(l) })
	}
	b.workers.Go(b.transactions.AbortHanging)
	b.workers.Go(b.mover.Run)
	if b.peerListener != nil && b.config.BalanceLeaders {
		b.workers.Go(b.balanceLeaders)
	}
	state := b.cluster.View().State
	b.warnOfSettings(state)
	b.logger.Info().Str("listen", b.server.Listeners.Format(func(l *server.Listener) string { return l.Addr().String() })).
		Str("http", b.HTTPAddr()).Str("dataDir", b.storage.Dirs.Path).
		Int32("node", b.config.NodeID).Str("cluster", state.ClusterID).Int("partitions", state.PartitionCount()).
		Dur("startupMs", time.Since(b.began).Round(time.Millisecond)).Msg("ready")
	trySend(b.started, nil)
}

func (b *Broker) balanceLeaders() {
	ticker := time.NewTicker(time.Duration(b.config.BalanceSeconds) * time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			b.storage.Node.Balance(b.ctx)
		case <-b.ctx.Done():
			return
		}
	}
}

// warnOfSettings names what would keep clients out of a broker that looks well, let strangers in, or fill its disks.
func (b *Broker) warnOfSettings(state *metadata.State) {
	switch count, settings := b.cluster.State().ACLs.Len(), b.config.Access; {
	case settings.Authorizer == "" && count > 0:
		b.logger.Warn().Int("acls", count).
			Msg("the cluster has ACLs, and this node lets every client do everything, as allow.unprotected.access says")
	case settings.Authorizer != "" && count == 0 && len(settings.SuperUsers) == 0 && !settings.AllowIfNoACL:
		b.logger.Warn().Msg("there are no ACLs and no super.users, so no client can do anything")
	}
	for _, warning := range access.UnprotectedPorts(&b.config) {
		b.logger.Warn().Msg(warning)
	}
	needsUsers := func(l *server.Listener) bool { return l.NeedsStoredUsers() }
	if len(b.access.AllUsers()) == 0 && slices.ContainsFunc(b.server.Listeners, needsUsers) {
		b.logger.Warn().Msg("the cluster has no users, so no password will be accepted; name the first in sasl.first.users.file")
	}
	if held := hold.Topics(state); len(held) > 0 {
		b.logger.Warn().Int("topics", len(held)).
			Msg("deletion is held, so these topics only grow, and groups' offsets in them do not expire; " + hold.Advice)
	}
}
