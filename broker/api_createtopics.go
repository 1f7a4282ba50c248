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
	"millrace/broker/placement"
	"millrace/protocol"
)

var errRepeatedTopic = protocol.Errorf(kerr.InvalidRequest, "the request names this topic more than once")

// fewestTopicsPerRequest may be named however low max.partitions is, so that those which fit are created.
const fewestTopicsPerRequest = 100_000

// createTopics answers once the partitions take traffic.
func (c *conn) createTopics(request *kmsg.CreateTopicsRequest, response *kmsg.CreateTopicsResponse) {
	// Topics that are only validated take no room under max.partitions, and each adds all its settings to the reply.
	if len(request.Topics) > max(c.maxPartitions.own, fewestTopicsPerRequest) {
		why := protocol.Errorf(kerr.PolicyViolation,
			"the request has %d topics; max.partitions is %d", len(request.Topics), c.maxPartitions.own)
		c.reportRefusal(why)
		refused := kmsg.NewCreateTopicsResponseTopic()
		refused.ErrorCode, refused.ErrorMessage = describe(why)
		for _, asked := range request.Topics {
			refused.Topic = asked.Topic
			response.Topics = append(response.Topics, refused)
		}
		return
	}
	ctx, cancel := c.within(request.TimeoutMillis)
	defer cancel()
	c.catchUp(ctx)
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	var creations, allowed []*creation
	once(request.Topics, name, func(asked kmsg.CreateTopicsRequestTopic, repeated bool) {
		o := &creation{asked: asked, err: errRepeatedTopic}
		if asked.Topic == metadataTopic { // it is refused to everyone
			o.err = c.controller.State().CheckNewName(asked.Topic)
		} else if !repeated {
			o.err = c.requireEither(clusterCreate, topicCreate, asked.Topic)
		}
		creations = append(creations, o)
		if o.err == nil {
			allowed = append(allowed, o)
		}
	})
	c.createAll(ctx, allowed, request.ValidateOnly)
	c.reconcile(ctx)
	for _, o := range creations {
		t, err := o.topic, o.err
		t.Name = o.asked.Topic
		if err == nil {
			err = c.awaitPartitions(ctx, t.ID, 0)
		}
		reply := kmsg.NewCreateTopicsResponseTopic()
		reply.Topic, reply.Configs = t.Name, []kmsg.CreateTopicsResponseTopicConfig{}
		if reply.ErrorCode, reply.ErrorMessage = describe(err); err == nil && !c.holds(topicDescribeConfigs, t.Name) {
			reply.TopicID, reply.ConfigErrorCode = t.ID, kerr.TopicAuthorizationFailed.Code
		} else if err == nil {
			reply.TopicID, reply.NumPartitions, reply.ReplicationFactor = t.ID, int32(len(t.Partitions)), int16(len(t.Partitions[0].Replicas))
			for _, entry := range c.partitions.View().Config.DescribeTopic(t.Settings) {
				if given, ok := t.Settings[entry.Name]; ok {
					entry.Value = given // as in Kafka, where only DescribeConfigs tidies it
				}
				reply.Configs = append(reply.Configs,
					kmsg.CreateTopicsResponseTopicConfig{Name: entry.Name, Value: &entry.Value, Source: int8(entry.Source)})
			}
		}
		response.Topics = append(response.Topics, reply)
	}
}

func (c *conn) createAll(ctx context.Context, creations []*creation, validateOnly bool) {
	alone := func(o *creation) { o.topic, o.err = c.createTopic(ctx, o.asked, validateOnly) }
	if validateOnly {
		for _, o := range creations {
			alone(o)
		}
		return
	}
	inBatches(c.controller.State(), creations, func(some []*creation) bool { return createTogether(ctx, c.Broker, some) }, alone)
	for _, o := range creations {
		c.changed(acl.Topic, o.asked.Topic, fmt.Sprintf("create with %d partitions and the settings %q", len(o.topic.Partitions), o.topic.Settings), o.err)
	}
}

// createTopic commits a topic. It is in force after the next reconcile.
func (b *Broker) createTopic(ctx context.Context, asked kmsg.CreateTopicsRequestTopic, validateOnly bool) (t metadata.Topic, err error) {
	for err = metadata.ErrStale; errors.Is(err, metadata.ErrStale); {
		t, err = b.tryCreateTopic(ctx, asked, validateOnly)
	}
	return t, err
}

func (b *Broker) tryCreateTopic(ctx context.Context, asked kmsg.CreateTopicsRequestTopic, validateOnly bool) (metadata.Topic, error) {
	command, err := b.planTopic(b.controller.State(), asked)
	if err != nil || validateOnly {
		return command.Topic, err
	}
	if err := b.proposePartitions(ctx, metadata.Command{CreateTopic: &command}, command.Topic.Partitions); err != nil {
		return command.Topic, err
	}
	b.announceTopic(command.Topic)
	return command.Topic, nil
}

// planTopic checks and places a topic that would be added to a state.
func (b *Broker) planTopic(state *metadata.State, asked kmsg.CreateTopicsRequestTopic) (command metadata.CreateTopic, err error) {
	if err := state.CheckNewName(asked.Topic); err != nil {
		return command, err
	}
	t := &command.Topic
	*t = metadata.Topic{Name: asked.Topic, ID: randomID(), Settings: map[string]string{}}
	for _, setting := range asked.Configs {
		if setting.Value == nil {
			return command, protocol.Errorf(kerr.InvalidConfig, "setting %q has no value", setting.Name)
		}
		t.Settings[setting.Name] = *setting.Value
	}
	if err := b.settingsUnder(state).Topic.Admit(t.Settings); err != nil {
		return command, protocol.Errorf(kerr.InvalidConfig, "%v", err)
	}
	if err := checkValueLengths(t.Settings); err != nil {
		return command, err
	}
	if t.Partitions, err = b.placeTopic(state, asked); err != nil {
		return command, err
	}
	command.MaxPartitions = b.maxPartitions.forAdding(state, len(t.Partitions), time.Now())
	return command, nil
}

func (b *Broker) announceTopic(t metadata.Topic) {
	b.logger.Info().Str("topic", t.Name).Int("partitions", len(t.Partitions)).Msg("created a topic")
	b.warnOfPair(t.Name, len(t.Partitions[0].Replicas))
}

func (b *Broker) placeTopic(state *metadata.State, asked kmsg.CreateTopicsRequestTopic) ([]metadata.Partition, error) {
	count, factor := asked.NumPartitions, asked.ReplicationFactor
	if len(asked.ReplicaAssignment) > 0 {
		if count != -1 || factor != -1 {
			return nil, protocol.Errorf(kerr.InvalidRequest, "with a replica assignment, the number of partitions and the replication factor must be -1")
		}
		nodes := make([][]int32, len(asked.ReplicaAssignment))
		for _, a := range asked.ReplicaAssignment {
			if a.Partition < 0 || int(a.Partition) >= len(nodes) || nodes[a.Partition] != nil {
				return nil, protocol.Errorf(kerr.InvalidReplicaAssignment, "the assignment must name each partition from 0 to %d once", len(nodes)-1)
			}
			nodes[a.Partition] = append([]int32{}, a.Replicas...)
		}
		return b.assign(state, nodes, len(nodes[0]))
	}
	if count == -1 {
		count = b.config.NumPartitions
	}
	if factor == -1 {
		factor = b.config.DefaultReplicationFactor
	}
	if factor == -1 {
		factor = int16(placement.DefaultFactor(state))
	}
	switch {
	case factor <= 0:
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, or -1 for the default")
	case count <= 0:
		return nil, protocol.Errorf(kerr.InvalidPartitions, "the number of partitions must be at least 1, or -1 for the default")
	}
	return b.place(state, nil, int(count), int(factor))
}
