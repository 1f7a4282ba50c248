package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"millrace/broker/metadata"
	"millrace/broker/placement"
	"millrace/replication"
	"millrace/replication/membership"
	"millrace/replication/transport"
)

const (
	// retryInterval paces new tries at what failed for lack of space, descriptors or a quorum.
	retryInterval = 2 * time.Second
	// busyInterval paces the looks at something that is under way.
	busyInterval = 50 * time.Millisecond
	// idleFactor spaces those looks out where they take long, since moves may wait for a node for days.
	idleFactor = 20
	// reportsPerCommand keeps a command below the size of the controller's segments.
	reportsPerCommand = 4000
)

// followAccess touches no disk and takes no lock that is held across one, so that a revocation waits for none. It
// passes each change of the metadata on.
func (b *Broker) followAccess(changed chan struct{}) {
	expiry := time.NewTicker(retryInterval)
	defer expiry.Stop()
	for {
		select {
		case <-b.controller.Changed():
			offer(changed, struct{}{})
		case <-expiry.C:
			b.quotas.Expire(time.Now())
		case <-b.ctx.Done():
			return
		}
		b.applyAccess()
	}
}

// applyAccess puts the latest ACLs, users and quotas into force.
func (b *Broker) applyAccess() {
	b.authorizer.follow(b.accessState, false)
	b.conns.logins.follow(b.allUsers)
	b.followQuotas()
}

func (b *Broker) followMetadata(changed <-chan struct{}) {
	retry := time.NewTicker(retryInterval)
	defer retry.Stop()
	for {
		select {
		case <-changed:
		case <-b.partitions.Purged():
		case <-retry.C:
			b.partitions.Retry()
			b.checkOwnDirectory()
		case <-b.ctx.Done():
			return
		}
		b.reconcile(b.ctx)
		offer(b.chores, struct{}{})
	}
}

// reconcile puts the latest metadata into force on this node.
func (b *Broker) reconcile(ctx context.Context) {
	b.applyAccess()
	if b.controller.Stalled() {
		return // followMetadata tries again
	}
	b.partitions.Reconcile(ctx, func() (*metadata.State, error) {
		defer b.authorizer.follow(b.accessState, false) // no topic appears before the ACLs that preceded it
		state := b.controller.State()
		addresses := map[metadata.NodeID]string{}
		for id, n := range state.Nodes {
			addresses[id] = n.Peer
		}
		b.node.Mesh().List(addresses)
		b.controller.Replica().Aim(state.Controllers())
		settled, err := b.controller.Settled()
		if err == nil && settled.Version >= metadata.DurableVersion {
			b.node.Mesh().RequireVersion(min(settled.Version, membership.Supported.Newest))
			b.node.UseDurableRule()
		}
		return settled, err
	})
	b.groups.follow()
	b.transactions.follow()
	b.partitions.Purge()
}

// catchUp lets an admin request see what any node has done before it. If that fails, so will the request.
func (b *Broker) catchUp(ctx context.Context) {
	if len(b.controller.State().Nodes) > 1 {
		_ = b.controller.Propose(ctx, metadata.Command{Barrier: true})
	}
}

// tend tells the controller what this node has done. Whatever fails is found to be needed again.
func (b *Broker) tend() {
	b.warnOfACLs()
	var waits moveWaits
	for {
		began := time.Now()
		b.checkReadiness()
		waits.announce(b.logger, b.partitions.AwaitedNodes())
		commands := b.reports()
		interval := min(max(busyInterval, idleFactor*time.Since(began)), retryInterval)
		for _, command := range commands {
			ctx, cancel := context.WithTimeout(b.ctx, retryInterval)
			err := b.controller.Propose(ctx, command)
			cancel()
			if errors.Is(err, replication.ErrTimeout) {
				break // so would the rest
			}
		}
		if len(commands) > 0 {
			b.reconcile(b.ctx)
		}
		var soon <-chan time.Time
		changed := b.chores
		if b.partitions.View().Unsettled() {
			// Each report makes every node go over the topic, so arrivals are left to add up.
			soon, changed = time.After(interval), nil
		} else if b.unready.Load() != nil {
			soon = time.After(busyInterval)
		}
		select {
		case <-changed:
		case <-soon:
		case <-b.ctx.Done():
			return
		}
	}
}

func (b *Broker) reports() (commands []metadata.Command) {
	for _, removed := range b.partitions.Purge() {
		for groups := range slices.Chunk(removed.Groups, reportsPerCommand) {
			commands = append(commands, metadata.Command{Removed: &metadata.Removed{Member: removed.Member, Groups: groups}})
		}
	}
	for arrivals := range slices.Chunk(b.partitions.Arrivals(), reportsPerCommand) {
		commands = append(commands, metadata.Command{Arrived: arrivals})
	}
	if b.controller.Replica().Status().Err == nil {
		for _, name := range []string{metadata.OffsetsTopic, metadata.TransactionsTopic} {
			if moves := placement.RaiseInternal(b.controller.State(), name, b.internalSettings(name).ReplicationFactor, b.isUp); len(moves) > 0 {
				commands = append(commands, metadata.Command{Reassign: moves})
			}
		}
		if choices := placement.Witnesses(b.controller.State(), b.canTake); len(choices) > 0 {
			commands = append(commands, metadata.Command{Witnesses: choices})
		}
	}
	return commands
}

// checkReadiness makes the node ready once its replicas have caught up, and its witnesses vote. It then stays so:
// the failure of another node is no reason to send clients away from this one.
func (b *Broker) checkReadiness() {
	if b.unready.Load() == nil {
		return
	}
	if why := b.behind(); why != nil {
		b.unready.Store(&why)
		return
	}
	b.unready.Store(nil)
	b.node.Mesh().SetFlag(transport.Ready, true)
}

func (b *Broker) behind() error {
	if err := b.confirmACLs(); err != nil {
		return err
	}
	view, count, joining := b.partitions.View(), 0, 0
	if len(view.State.Nodes) > 1 && (!b.controller.Replica().CaughtUp() || view.State != b.controller.State()) {
		return errors.New("the cluster's metadata has not caught up")
	}
	for t := range view.Topics() {
		for i, p := range t.Partitions {
			r := t.Local[i].Replica
			if b.witnessIsDue(view.State, p, t.Local[i].Group) {
				joining++
			}
			if t.Local[i].Err != nil && len(b.dir.Offline) > 0 {
				continue // it cannot catch up in this run, and the other directories should serve
			}
			if len(p.Replicas) > 1 && slices.Contains(p.Replicas, b.self) && p.HostedBy(b.self) && (r == nil || !r.CaughtUp()) {
				count++
			}
		}
	}
	if count > 0 {
		return fmt.Errorf("%d replicas have not caught up", count)
	}
	if joining > 0 {
		return fmt.Errorf("%d witnesses have no vote yet", joining)
	}
	return nil
}

func (b *Broker) isReady(node replication.NodeID) bool {
	return b.node.Mesh().Peer(node).Flags&(transport.Ready|transport.Stopping|transport.Stalled) == transport.Ready
}

func (b *Broker) balanceLeaders() {
	ticker := time.NewTicker(time.Duration(b.config.BalanceSeconds) * time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			b.node.Balance(b.ctx)
		case <-b.ctx.Done():
			return
		}
	}
}
