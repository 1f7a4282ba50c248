package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/metadata"
	"millrace/protocol"
)

func (c *conn) createPartitions(request *kmsg.CreatePartitionsRequest, response *kmsg.CreatePartitionsResponse) {
	ctx, cancel := c.within(request.TimeoutMillis)
	defer cancel()
	c.catchUp(ctx)
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	once(request.Topics, name, func(asked kmsg.CreatePartitionsRequestTopic, repeated bool) {
		err := metadata.ErrStale
		if repeated {
			err = errRepeatedTopic
		} else if !c.may(topicAlter, asked.Topic) {
			err = kerr.TopicAuthorizationFailed
		}
		for errors.Is(err, metadata.ErrStale) {
			err = c.addPartitions(ctx, asked, request.ValidateOnly)
		}
		if !request.ValidateOnly {
			c.changed(acl.Topic, asked.Topic, fmt.Sprintf("grow to %d partitions", asked.Count), err)
		}
		reply := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		reply.ErrorCode, reply.ErrorMessage = describe(err)
		response.Topics = append(response.Topics, reply)
	})
}

func (b *Broker) addPartitions(ctx context.Context, asked kmsg.CreatePartitionsRequestTopic, validateOnly bool) (err error) {
	state := b.controller.State()
	t := state.Topics[asked.Topic]
	if t == nil {
		return unknownTopic(asked.Topic)
	}
	command := metadata.AddPartitions{Topic: t.ID, From: len(t.Partitions)}
	more, factor := int(asked.Count)-command.From, len(t.Partitions[0].Replicas)
	switch {
	case more <= 0:
		err = protocol.Errorf(kerr.InvalidPartitions, "topic %q has %d partitions, and the new count must be higher", t.Name, command.From)
	case metadata.IsInternal(t.Name):
		err = protocol.Errorf(kerr.InvalidPartitions, "%s cannot grow, since its keys would be looked for in other partitions", t.Name)
	case asked.Assignment == nil:
		command.Partitions, err = b.place(state, t.Partitions, more, factor)
	case len(asked.Assignment) != more:
		err = protocol.Errorf(kerr.InvalidReplicaAssignment, "%d partitions would be added, and %d are assigned", more, len(asked.Assignment))
	default:
		nodes := make([][]int32, more)
		for i, a := range asked.Assignment {
			nodes[i] = a.Replicas
		}
		command.Partitions, err = b.assign(state, nodes, factor)
	}
	if err != nil || validateOnly {
		return err
	}
	command.MaxPartitions = b.maxPartitions.forAdding(state, more, time.Now())
	if err := b.proposePartitions(ctx, metadata.Command{AddPartitions: &command}, command.Partitions); err != nil {
		return err
	}
	b.logger.Info().Str("topic", t.Name).Int32("partitions", asked.Count).Msg("added partitions")
	b.reconcile(ctx)
	return b.awaitPartitions(ctx, t.ID, command.From)
}

func unknownTopic(name string) error {
	return protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q does not exist", name)
}
