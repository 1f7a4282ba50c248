package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/partition"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication"
)

// The timestamps that ask for something other than a time.
const (
	askLatest         = -1
	askEarliest       = -2
	askMaxTimestamp   = -3
	askEarliestLocal  = -4
	askLatestTiered   = -5
	askEarliestUnsent = -6
)

// askedSince is the first version that has each.
var askedSince = map[int64]int16{
	askLatest: 0, askEarliest: 0, askMaxTimestamp: 7, askEarliestLocal: 8, askLatestTiered: 9, askEarliestUnsent: 11,
}

func (c *conn) listOffsets(request *kmsg.ListOffsetsRequest, response *kmsg.ListOffsetsResponse) {
	view := c.partitions.View()
	type place struct {
		topic     string
		partition int32
	}
	asks := map[place]int{}
	var replicas []*replication.Replica
	for _, asked := range request.Topics {
		for _, p := range asked.Partitions {
			asks[place{asked.Topic, p.Partition}]++
			if r, err := view.Topic(asked.Topic).Replica(p.Partition); err == nil {
				replicas = append(replicas, r)
			}
		}
	}
	awaitLoneWrites(c.ctx, replicas...)
	for _, asked := range request.Topics {
		topic, allowed := kmsg.ListOffsetsResponseTopic{Topic: asked.Topic}, c.may(topicDescribe, asked.Topic)
		number := func(p kmsg.ListOffsetsRequestTopicPartition) int32 { return p.Partition }
		answer := func(p kmsg.ListOffsetsRequestTopicPartition, _ bool) {
			reply := kmsg.NewListOffsetsResponseTopicPartition()
			reply.Partition = p.Partition
			since, known := askedSince[p.Timestamp]
			switch {
			case !allowed:
				reply.ErrorCode = kerr.TopicAuthorizationFailed.Code
			case c.ctx.Err() != nil:
				reply.ErrorCode = kerr.NotLeaderForPartition.Code
			case asks[place{asked.Topic, p.Partition}] > 1:
				reply.ErrorCode = kerr.InvalidRequest.Code
			case p.Timestamp < 0 && (!known || request.Version < since):
				reply.ErrorCode = kerr.UnsupportedVersion.Code
			default:
				reply.ErrorCode = codeOf(c.findOffset(view.Topic(asked.Topic), request.IsolationLevel, p, &reply))
			}
			topic.Partitions = append(topic.Partitions, reply)
		}
		if allowed {
			once(asked.Partitions, number, answer)
		} else {
			for _, p := range asked.Partitions { // Kafka echoes the repeats of what it denies
				answer(p, false)
			}
		}
		response.Topics = append(response.Topics, topic)
	}
}

func (c *conn) findOffset(t *partition.Topic, isolation int8, asked kmsg.ListOffsetsRequestTopicPartition,
	reply *kmsg.ListOffsetsResponseTopicPartition,
) error {
	r, status, err := t.Leader(asked.Partition, asked.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	match, end := log.NoMatch, readableEnd(status, isolation)
	switch asked.Timestamp {
	case askLatest:
		match = log.Match{Offset: end, Timestamp: batch.NoTimestamp}
	case askEarliest, askEarliestLocal:
		match = log.Match{Offset: status.Start, Timestamp: batch.NoTimestamp}
	case askMaxTimestamp:
		match, err = r.Log().Newest(status.Start, status.HighWatermark)
		if match.Offset >= end { // as in Kafka, the newest of the stable records does not stand in
			match = log.NoMatch
		}
	case askLatestTiered, askEarliestUnsent: // there is no remote storage
	default:
		match, err = r.Log().FindTime(asked.Timestamp, status.Start, end)
	}
	if err == nil && match != log.NoMatch {
		reply.Offset, reply.Timestamp, reply.LeaderEpoch = int64(match.Offset), match.Timestamp, r.EpochAt(match.Offset)
	}
	return c.readFailure(r, err)
}
