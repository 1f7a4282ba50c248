package broker

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
	"millrace/replication"
)

// topicsPerCommand share one commit of the controller, and one pass of each node over its partitions.
const topicsPerCommand = 250

// creation is one topic of a CreateTopics request.
type creation struct {
	asked kmsg.CreateTopicsRequestTopic
	topic metadata.Topic
	err   error
}

// mayTakeEffect reports whether a command was committed or may yet be, as opposed to refused.
func mayTakeEffect(err error) bool {
	return err == nil || errors.Is(err, replication.ErrTimeout) || errors.Is(err, replication.ErrStorage)
}

// inBatches passes together as many items as one command takes. Those of a batch that it reports as refused, and all
// in a cluster that knows no batches, go to alone, which finds each one's own result.
func inBatches[Item any](state *metadata.State, items []Item, together func([]Item) (refused bool), alone func(Item)) {
	for some := range slices.Chunk(items, topicsPerCommand) {
		if len(some) == 1 || state.Version < metadata.DurableVersion || together(some) {
			for _, item := range some {
				alone(item)
			}
		}
	}
}

// createTogether places each topic as if the ones before it existed, and commits those that are valid.
func createTogether(ctx context.Context, b *Broker, creations []*creation) (refused bool) {
	state := b.controller.State()
	var commands metadata.CreateTopics
	var valid []*creation
	var added []metadata.Partition
	for _, c := range creations {
		command, err := b.planTopic(state, c.asked)
		next := state
		if err == nil {
			next, err = state.Apply(metadata.Command{CreateTopic: &command})
		}
		c.topic, c.err = command.Topic, err
		if err == nil {
			state, commands, valid = next, append(commands, command), append(valid, c)
			added = append(added, command.Topic.Partitions...)
		}
	}
	if len(valid) == 0 {
		return false
	}
	err := b.proposePartitions(ctx, metadata.Command{CreateTopics: commands}, added)
	for _, c := range valid {
		c.err = err
		if err == nil {
			b.announceTopic(c.topic)
		}
	}
	return !mayTakeEffect(err)
}

func deleteTogether(ctx context.Context, b *Broker, entries []*doomed) (refused bool) {
	var ids metadata.DeleteTopics
	for _, d := range entries {
		ids = append(ids, d.topic.ID)
	}
	err := b.controller.Propose(ctx, metadata.Command{DeleteTopics: ids})
	for _, d := range entries {
		d.err = err
		if err == nil {
			b.logger.Info().Str("topic", d.topic.Name).Msg("deleted a topic")
		}
	}
	return !mayTakeEffect(err)
}
