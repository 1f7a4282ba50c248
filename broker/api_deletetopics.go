package broker

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/metadata"
	"millrace/protocol"
)

// doomed is one entry of a DeleteTopics request, resolved.
type doomed struct {
	asked kmsg.DeleteTopicsRequestTopic
	topic *metadata.Topic
	err   error
}

// identity is equal for two entries that mean the same topic.
type identity struct {
	name string
	id   metadata.TopicID
}

func (c *conn) deleteTopics(request *kmsg.DeleteTopicsRequest, response *kmsg.DeleteTopicsResponse) {
	ctx, cancel := c.within(request.TimeoutMillis)
	defer cancel()
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	c.catchUp(ctx)
	state := c.controller.State()
	var entries []doomed
	once(request.Topics, askedIdentity, func(asked kmsg.DeleteTopicsRequestTopic, repeated bool) {
		d := doomed{asked: asked, err: errRepeatedTopic}
		if !repeated {
			d.topic, d.err = c.findDoomed(state, asked, request.Version)
			c.judgeDoomed(&d)
		}
		entries = append(entries, d)
	})
	var distinct, allowed []*doomed
	once(entries, doomed.identity, func(d doomed, repeated bool) {
		if repeated {
			d.err = errRepeatedTopic
		}
		distinct = append(distinct, &d)
		if d.err == nil {
			allowed = append(allowed, &d)
		}
	})
	inBatches(state, allowed,
		func(some []*doomed) bool { return deleteTogether(ctx, c.Broker, some) },
		func(d *doomed) { d.err = c.deleteTopic(ctx, d.topic) })
	for _, d := range allowed {
		c.changed(acl.Topic, d.topic.Name, "delete", d.err)
	}
	for _, d := range distinct {
		reply := kmsg.DeleteTopicsResponseTopic{Topic: d.asked.Topic, TopicID: d.asked.TopicID}
		if d.topic != nil {
			reply.Topic, reply.TopicID = &d.topic.Name, d.topic.ID
		}
		reply.ErrorCode, reply.ErrorMessage = describe(d.err)
		response.Topics = append(response.Topics, reply)
	}
	c.reconcile(ctx)
	c.partitions.AwaitPurge(ctx)
}

// judgeDoomed tells only a client that may describe a topic whether it exists, or what its name is.
func (c *conn) judgeDoomed(d *doomed) {
	if c.holds(clusterDelete, acl.ClusterName) || d.topic == nil && !errors.Is(d.err, kerr.UnknownTopicOrPartition) {
		return
	}
	if name := d.asked.Topic; name != nil {
		if !c.may(topicDescribe, *name) || d.topic != nil && !c.may(topicDelete, *name) {
			d.topic, d.err = nil, kerr.TopicAuthorizationFailed
		}
	} else if d.err = c.require(topicDelete, d.topic.Name); d.err != nil && !c.holds(topicDescribe, d.topic.Name) {
		d.topic = nil
	}
}

func askedIdentity(asked kmsg.DeleteTopicsRequestTopic) identity {
	if asked.Topic == nil {
		return identity{id: asked.TopicID}
	}
	return identity{*asked.Topic, asked.TopicID}
}

func (d doomed) identity() identity {
	if d.topic != nil {
		return identity{id: d.topic.ID}
	}
	return askedIdentity(d.asked)
}

func (b *Broker) findDoomed(state *metadata.State, asked kmsg.DeleteTopicsRequestTopic, version int16) (*metadata.Topic, error) {
	switch byID := asked.TopicID != [16]byte{}; {
	case !b.config.DeleteTopics && version < 3:
		return nil, protocol.Errorf(kerr.InvalidRequest, "delete.topic.enable is false")
	case !b.config.DeleteTopics:
		return nil, protocol.Errorf(kerr.TopicDeletionDisabled, "delete.topic.enable is false")
	case byID == (asked.Topic != nil):
		return nil, protocol.Errorf(kerr.InvalidRequest, "give either a topic's name or its id")
	case byID:
		if t := state.TopicByID(asked.TopicID); t != nil {
			return t, nil
		}
		return nil, protocol.Errorf(kerr.UnknownTopicID, "no topic has this id")
	}
	if t := state.Topics[*asked.Topic]; t != nil {
		return t, nil
	}
	return nil, unknownTopic(*asked.Topic)
}

func (b *Broker) deleteTopic(ctx context.Context, t *metadata.Topic) error {
	if err := b.controller.Propose(ctx, metadata.Command{DeleteTopic: &metadata.DeleteTopic{Topic: t.ID}}); err != nil {
		return err
	}
	b.logger.Info().Str("topic", t.Name).Msg("deleted a topic")
	return nil
}
