package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/replication"
	"millrace/replication/transport"
)

func (b *Broker) peering() replication.Peering {
	peers := map[replication.NodeID]string{}
	for id, address := range b.config.Peers {
		peers[replication.NodeID(id)] = address
	}
	return replication.Peering{
		Listener: b.peerListener, Address: b.description.Peer, Peers: peers, Join: b.config.Join, Seeds: b.config.Seeds(),
		Answer: b.answerPeer, Security: b.peerSecurity,
		Timeout: b.config.PeerTimeout, MaxLag: b.config.ReplicaMaxLag, CatchUpBytesPerSec: b.config.CatchUpBytesPerSec,
	}
}

// boot takes the node from open storage to serving clients, and then keeps it registered.
func (b *Broker) boot() error {
	waiting := b.waiter()
	origin, err := b.discover(waiting)
	if err != nil {
		return err
	}
	if err := b.openCluster(origin); err != nil {
		return err
	}
	serving := false
	for since := time.Now(); ; {
		pause := retryInterval
		state := b.controller.State()
		registered := state.Has(b.description) && b.controller.Replica().CaughtUp()
		b.registered.CompareAndSwap(false, registered)
		withheld := b.awaitsQuorum(state)
		if withheld != nil && registered {
			pause = 4 * registerPause
			b.unready.Store(&withheld)
			waiting(withheld)
		}
		// A node that the cluster knows serves its partitions even while the controller has no leader.
		mayServe := state.Nodes[b.self.Node].Member == b.self && (registered || time.Since(since) > b.config.PeerTimeout)
		if err := checkProtection(&b.config, b.controller.State(), serving); mayServe && err != nil {
			return err
		}
		if !serving && mayServe && withheld == nil {
			serving = true
			b.serve()
		}
		if registered {
			b.keepUsers()
		}
		if !registered {
			if pause, err = b.seekRegistration(state, waiting); err != nil {
				return err
			}
		} else if len(state.Nodes) == 1 && (len(b.config.Join) > 0 || len(b.config.Peers) > 1) {
			// A lone broker's directory needs nobody, so it would not learn that its peers are strangers.
			if refusal, refused := errors.AsType[*transport.Refusal](b.node.Finder().Reach(b.ctx, alwaysAlone(state))); refused {
				return cmp.Or(withheld, error(refusal))
			}
		}
		select {
		case <-time.After(pause):
		case witness := <-b.node.Mesh().Rewound():
			return b.disownDirectory(witness)
		case caller := <-b.node.Mesh().Contested():
			if err := b.contest(caller); err != nil {
				return err
			}
		case err := <-b.controller.Failed():
			return err
		case <-b.ctx.Done():
			return nil
		}
	}
}

// waiter lets Start return, and says what the node is waiting for if that lasts.
func (b *Broker) waiter() func(error) {
	said := b.began.Add(time.Second - waitReminder)
	return func(why error) {
		offer(b.settled, nil)
		if b.unready.Load() != nil && !b.recovered.Load() {
			b.unready.Store(&why)
		}
		if time.Since(said) > waitReminder {
			said = time.Now()
			b.logger.Warn().Msg(why.Error())
		}
	}
}

const waitReminder = 30 * time.Second

func (b *Broker) openCluster(origin replication.Origin) (err error) {
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	if b.controller, err = replication.OpenController[*metadata.State, metadata.Command](ctx, b.node, origin, new(metadata.State)); err != nil {
		return err
	}
	state := b.controller.State()
	if b.peerListener == nil && (len(state.Nodes) > 1 || !b.controller.Replica().Alone()) {
		return fmt.Errorf("data directory %s belongs to a cluster of several nodes; give --peers or --peer-listen", b.dir.Path)
	}
	origin.Cluster = cmp.Or(state.ClusterID, origin.Cluster)
	if err := b.dir.Join(origin.Cluster); err != nil {
		return err
	}
	b.node.Mesh().Enter(origin)
	b.partitions = partition.NewSet(b.node, b.self, b.config, b.logger)
	b.groups = newGroupCoordinator(b.partitions, b.config.Groups, b.config.Limits.MaxGroups, b.logger)
	b.transactions = newTxnCoordinator(b)
	close(b.opened)
	b.reconcile(b.ctx)
	b.recovered.Store(true)
	changed := make(chan struct{}, 1)
	b.workers.Go(func() { b.followAccess(changed) })
	b.workers.Go(func() { b.followMetadata(changed) })
	if b.peerListener != nil {
		b.workers.Go(func() { b.remoteAccess.follow(b) })
	}
	return nil
}

func (b *Broker) serve() {
	b.reconcile(b.ctx)
	if strays, err := b.partitions.Strays(); err != nil || len(strays) > 0 {
		b.logger.Warn().Err(err).Strs("directories", strays).Msg("leaving alone partition directories that belong to no topic")
	}
	b.checkReadiness()
	b.workers.Go(b.tend)
	for _, d := range b.doors {
		b.workers.Go(func() { b.accept(d) })
	}
	b.workers.Go(b.abortLostTransactions)
	if b.peerListener != nil && b.config.BalanceLeaders {
		b.workers.Go(b.balanceLeaders)
	}
	state := b.partitions.View().State
	b.warnAboutAccess(state)
	warnOfHold(b.logger, state)
	b.logger.Info().Str("listen", b.listenerList(func(d *door) string { return d.socket.Addr().String() })).Str("http", b.HTTPAddr()).Str("dataDir", b.dir.Path).
		Int32("node", b.config.NodeID).Str("cluster", state.ClusterID).Int("partitions", state.PartitionCount()).
		Dur("startupMs", time.Since(b.began).Round(time.Millisecond)).Msg("ready")
	offer(b.settled, nil)
}

const (
	registerTimeout = time.Second
	registerPause   = 50 * time.Millisecond
)

// seekRegistration returns how long to pause before looking again, or why the node must stop.
func (b *Broker) seekRegistration(state *metadata.State, waiting func(error)) (time.Duration, error) {
	if b.peerListener == nil {
		return 0, b.register(b.ctx, b.description)
	}
	if err := state.Welcomes(b.description); err != nil {
		if slices.Contains(state.Retired, b.self) && b.stillVotes() {
			return registerPause, nil
		}
		return 0, err
	}
	node, _ := b.node.Mesh().Leader(replication.ControllerGroup)
	if node == replication.NoNode {
		if err := b.node.Finder().Reach(b.ctx, false); err != nil {
			if _, refused := errors.AsType[*transport.Refusal](err); refused {
				return 0, err
			}
			waiting(err)
			return 4 * registerPause, nil
		}
		node = b.node.Mesh().AnyPeer()
	}
	ctx, cancel := context.WithTimeout(b.ctx, registerTimeout)
	defer cancel()
	reply, err := b.askPeer(ctx, node, peerRequest{Register: &b.description})
	switch {
	case reply.Refusal != "":
		return 0, errors.New(reply.Refusal)
	case err != nil:
		waiting(errors.New("waiting for most of the controller's voters, to register with them"))
	case node != b.self.Node:
		offer(b.settled, nil)
	}
	return registerPause, nil
}

// register runs on any node, for itself or for another. Only a founder can name the cluster.
func (b *Broker) register(ctx context.Context, n metadata.Node) error {
	if origin := b.node.Mesh().Origin(); b.controller.State().ClusterID == "" && len(origin.Founders) > 0 {
		found := metadata.Found{ClusterID: origin.Cluster}
		for _, m := range origin.Founders {
			found.Nodes = append(found.Nodes, metadata.Node{Member: m, Peer: b.config.Peers[int32(m.Node)]})
		}
		if i := slices.Index(origin.Founders, n.Member); i >= 0 {
			found.Nodes[i] = n
		}
		if err := b.controller.Propose(ctx, metadata.Command{Found: &found}); err != nil {
			return err
		}
	}
	state := b.controller.State()
	if peer := b.node.Mesh().Peer(n.Member.Node); state.ClusterID == "" || peer.Up && peer.Member != n.Member {
		return metadata.ErrStale
	}
	if err := state.Welcomes(n); err != nil || state.Has(n) {
		return err
	}
	if err := b.controller.Propose(ctx, metadata.Command{Register: &n}); err != nil {
		return err
	}
	if old, known := state.Nodes[n.Member.Node]; known && old.Member != n.Member {
		b.logger.Warn().Int32("node", int32(n.Member.Node)).Msg("a node has come back with another data directory; its replicas are being copied again")
	}
	return nil
}
