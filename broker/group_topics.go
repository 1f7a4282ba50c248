package broker

import (
	"context"
	"errors"
	"time"

	"millrace/broker/metadata"
)

// confirmationPause keeps a controller that refuses at once from being asked in a tight loop.
const confirmationPause = 250 * time.Millisecond

// confirmGroupTopics gives the group machines that ask for it a view that has every topic created before they
// were loaded. Only against such a view does a missing topic mean a deleted one.
func confirmGroupTopics(b *Broker) {
	select {
	case <-b.opened:
	case <-b.ctx.Done():
		return
	}
	for {
		select {
		case <-b.groups.confirmationAsked:
		case <-b.ctx.Done():
			return
		}
		asked := b.groups.confirmations.Load()
		for awaitCurrentTopics(b) != nil {
			select {
			case <-time.After(confirmationPause):
			case <-b.ctx.Done():
				return
			}
		}
		b.groups.advance(asked)
	}
}

var errViewBehind = errors.New("the metadata is not in force yet")

// awaitCurrentTopics returns nil once the partitions' view has every topic that the cluster had at the call.
func awaitCurrentTopics(b *Broker) error {
	ctx, cancel := context.WithTimeout(b.ctx, retryInterval)
	defer cancel()
	if err := b.controller.Propose(ctx, metadata.Command{Barrier: true}); err != nil {
		return err
	}
	current := b.controller.State()
	b.reconcile(b.ctx)
	view := b.partitions.View()
	for _, t := range current.Topics {
		if view.TopicByID(t.ID) == nil {
			return errViewBehind
		}
	}
	return nil
}
