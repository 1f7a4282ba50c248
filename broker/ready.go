package broker

import (
	"errors"

	"millrace/replication/transport"
)

// Ready returns nil if the broker should be sent clients, and otherwise why not.
func (b *Broker) Ready() error {
	if b.stopping.Load() {
		return errors.New("stopping")
	}
	if why := b.unready.Load(); why != nil {
		return *why
	}
	if err := b.storage.CheckDisks(); err != nil {
		return err
	}
	return b.cluster.CheckLeaders()
}

// checkCaughtUp reports whether the node has caught up since it started. Once it has, it stays so: the failure of
// another node is no reason to send clients away from this one.
func (b *Broker) checkCaughtUp() bool {
	if b.unready.Load() == nil {
		return true
	}
	why := b.access.ConfirmACLs()
	if why == nil {
		why = b.cluster.CheckCaughtUp()
	}
	if why != nil {
		b.unready.Store(&why)
		return false
	}
	b.unready.Store(nil)
	b.storage.Node.Mesh().SetFlag(transport.Ready, true)
	return true
}

// AllReady reports whether all the brokers of a cluster are ready, and each would name every one of
// them to a client, at its present address. A broker that is ready may not have heard of the others yet.
func AllReady(brokers []*Broker) bool {
	for _, b := range brokers {
		if b.Ready() != nil {
			return false
		}
		for _, other := range brokers {
			if !b.cluster.View().State.Has(other.self) || !b.cluster.IsUp(other.self.Member.Node) {
				return false
			}
		}
	}
	return true
}
