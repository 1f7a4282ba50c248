package cluster

import (
	"context"
	"fmt"
	"time"

	"millrace/broker/metadata"
	"millrace/internal/vfs"
	"millrace/replication/membership"
)

// Subscribe adds a function that each Reconcile calls once the View is up to date. It must come before the first Reconcile.
func (c *Cluster) Subscribe(viewChanged func()) { c.subscribers = append(c.subscribers, viewChanged) }

// Reconcile puts the latest metadata into force on this node: security settings, peers, replicas and coordinators.
func (c *Cluster) Reconcile(ctx context.Context) {
	c.access.Apply()
	if c.Controller.Stalled() {
		return // FollowMetadata tries again
	}
	c.Partitions.Reconcile(ctx, func() (*metadata.State, error) {
		defer c.access.ApplyACLs() // so that no topic appears before the ACLs that preceded it
		state := c.State()
		addresses := map[metadata.NodeID]string{}
		for id, n := range state.Nodes {
			addresses[id] = n.Peer
		}
		c.Node.Mesh().SetAddresses(addresses)
		c.Controller.Replica().SetTarget(state.Controllers())
		durable, err := c.Controller.DurableState()
		if err == nil && durable.Version >= metadata.DurableVersion {
			c.Node.Mesh().RequireVersion(min(durable.Version, membership.Supported.Newest))
			c.Node.UseDurableRule()
		}
		return durable, err
	})
	for _, viewChanged := range c.subscribers {
		viewChanged()
	}
	c.Partitions.Purge()
}

// AwaitOpened waits if an internal topic is being created. Other nodes name this one as a coordinator
// as soon as it leads one partition, while it is still opening the rest.
func (c *Cluster) AwaitOpened(topic string) {
	if c.View().Topic(topic) == nil && c.State().Topics[topic] != nil {
		c.Reconcile(c.Context)
	}
}

// NotifyChanged wakes FollowMetadata.
func (c *Cluster) NotifyChanged() { notify(c.metadataChanged) }

// FollowMetadata reconciles after each change, and now and then to retry what failed. It returns when the broker
// stops. It calls fail if the node can no longer store a vote, and must stop so that others take over at once.
func (c *Cluster) FollowMetadata(fail func(error)) {
	retry := time.NewTicker(RetryInterval)
	defer retry.Stop()
	for {
		select {
		case <-c.metadataChanged:
		case <-c.Partitions.Purged():
		case <-retry.C:
			c.Partitions.Retry()
			if err := c.Dirs.Probe(); err != nil && !vfs.IsExhausted(err) {
				fail(fmt.Errorf("the data directory that holds the metadata is lost: %w; check its disk", err))
			}
		case <-c.Context.Done():
			return
		}
		c.Reconcile(c.Context)
		notify(c.reconciled)
	}
}

func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
