package broker

import (
	"fmt"

	"millrace/broker/metadata"
	"millrace/replication"
	"millrace/replication/transport"
)

// signOfOthers says why an empty node that names no peers must not found a cluster, or is empty.
func (b *Broker) signOfOthers() (string, error) {
	earlier, err := b.dir.EarlierData()
	switch {
	case err != nil:
		return "", err
	case earlier != "":
		return fmt.Sprintf("%s shows that this node has been in a cluster; name that with --join, "+
			"or move the directory away to found a new one", earlier), nil
	case b.config.Quorum.ZooKeeper != "":
		return "zookeeper.connect is set, so there may be other brokers, and Millrace does not find them through ZooKeeper; " +
			"name them all with --peers, or remove zookeeper.connect if this broker is alone", nil
	}
	return "", nil
}

// discover adds to the reasons for waiting what a user of Kafka's settings would not know.
func (b *Broker) discover(waiting func(error)) (replication.Origin, error) {
	if err := b.dir.Contested(); err != nil {
		return replication.Origin{}, err
	}
	sign, err := b.signOfOthers()
	if err != nil {
		return replication.Origin{}, err
	}
	return b.node.Finder().Discover(b.ctx, sign, func(why error) {
		if source := b.config.Quorum.Source; source != "" && len(b.config.Join) == 1 {
			why = fmt.Errorf("%w; a sole controller takes other nodes only if it has peer.listener; "+
				"if this broker is alone, remove %s", why, source)
		}
		waiting(why)
	})
}

// alwaysAlone reports whether a cluster has never had a second node.
func alwaysAlone(state *metadata.State) bool { return len(state.Nodes) <= 1 && len(state.Retired) == 0 }

// awaitsQuorum is the reason not to serve a lone broker's data under settings that name a quorum, or nil.
// Earlier releases ran each node of such a quorum as a cluster of its own, and only one of those can go on.
func (b *Broker) awaitsQuorum(state *metadata.State) error {
	namesOthers := len(b.config.Peers) > 1 || len(b.config.Join) > 0
	if b.config.Quorum.Source == "" || !namesOthers || len(state.Nodes) == 0 || !alwaysAlone(state) {
		return nil
	}
	return fmt.Errorf("data directory %s holds a cluster of one node, and %s names others, so it is served only once one has joined; "+
		"if they have data too, keep one node's and start the rest with empty directories; to serve this one alone, remove %[2]s",
		b.dir.Path, b.config.Quorum.Source)
}

// contest returns the error that stops a node which has founded a cluster in place of rejoining its own.
// No call stops a cluster that was restored, was founded by several nodes, or has had a second.
func (b *Broker) contest(caller transport.Hello) error {
	origin := b.node.Mesh().Origin()
	if !origin.Alone || !alwaysAlone(b.controller.State()) {
		return nil
	}
	return b.dir.Contest(fmt.Sprintf("this node founded cluster %s on an empty directory, but node %d at %.200q counts it as a member of cluster %.100q",
		origin.Cluster, caller.Member.Node, caller.Address, caller.Cluster))
}
