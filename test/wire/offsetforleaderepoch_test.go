package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// epochEnd is the outcome of OffsetForLeaderEpoch in one partition.
type epochEnd struct {
	Code   code
	Epoch  int32
	Offset int64
}

func (c *conn) endOfEpoch(p partition, epoch, currentEpoch int32) epochEnd {
	c.t.Helper()
	request := &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: p.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
			{Partition: p.index, LeaderEpoch: epoch, CurrentLeaderEpoch: currentEpoch},
		}},
	}}
	reply := only(c.t, only(c.t, call[*kmsg.OffsetForLeaderEpochResponse](c, request).Topics).Partitions)
	return epochEnd{code(reply.ErrorCode), reply.LeaderEpoch, reply.EndOffset}
}

func TestOffsetForLeaderEpoch(t *testing.T) {
	c := begin(t)
	tp := c.newTopic(2)
	p := tp.partition(0)
	c.fill(p, batchOf(3), batchOf(2))
	epoch := c.leaderEpoch(p)
	c.eachVersion(kmsg.OffsetForLeaderEpoch, func(t *testing.T, c *conn, _ int16) {
		for name, tc := range map[string]struct {
			p              partition
			epoch, current int32
			want           epochEnd
		}{
			"current epoch":     {p, epoch, epoch, epochEnd{none, epoch, 5}},
			"unfenced":          {p, epoch, -1, epochEnd{none, epoch, 5}},
			"empty log":         {tp.partition(1), epoch, -1, epochEnd{none, epoch, 0}},
			"future epoch":      {p, epoch + 1, epoch, epochEnd{none, -1, -1}},
			"no epoch":          {p, -1, epoch, epochEnd{none, -1, -1}},
			"client ahead":      {p, epoch, epoch + 1, epochEnd{unknownLeaderEpoch, -1, -1}},
			"unknown partition": {tp.partition(2), epoch, -1, epochEnd{unknownTopicOrPartition, -1, -1}},
			"unknown topic":     {missingTopic.partition(0), epoch, -1, epochEnd{unknownTopicOrPartition, -1, -1}},
		} {
			equal(t, name, c.endOfEpoch(tc.p, tc.epoch, tc.current), tc.want)
		}
	})
}

// A client that leaves an epoch unset sends 0, which is Kafka's first.
func TestEpochZeroIsAcceptedOnANewTopic(t *testing.T) {
	c := begin(t)
	p := c.newTopic(1).partition(0)
	c.fill(p, batchOf(3))
	equal(t, "the end of epoch 0", c.endOfEpoch(p, 0, 0), epochEnd{none, 0, 3})

	fetch := fetchRequest(position{p, 1})
	wanted := &fetch.Topics[0].Partitions[0]
	wanted.CurrentLeaderEpoch, wanted.LastFetchedEpoch = 0, 0
	equal(t, "Fetch", only(t, c.fetch(fetch)), read(0, 3, 0))

	list := listOffsetsRequest(p, latest)
	list.Topics[0].Partitions[0].CurrentLeaderEpoch = 0
	c.send(list)
	equal(t, "ListOffsets", c.receiveListed().Offset, 3)
}
