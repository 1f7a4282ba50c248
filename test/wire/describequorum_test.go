package wire

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var metadataLog = topic{name: "__cluster_metadata"}.partition(0)

func (c *conn) quorum(p partition) kmsg.DescribeQuorumResponseTopicPartition {
	c.t.Helper()
	request := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: p.name, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: p.index}}},
	}}
	return only(c.t, only(c.t, call[*kmsg.DescribeQuorumResponse](c, request).Topics).Partitions)
}

func TestDescribeQuorum(t *testing.T) {
	begin(t).eachVersion(kmsg.DescribeQuorum, func(t *testing.T, c *conn, version int16) {
		got := c.quorum(metadataLog)
		voter := only(t, got.CurrentVoters)
		equal(t, "code", code(got.ErrorCode), none)
		equal(t, "leader and voter", [2]int32{got.LeaderID, voter.ReplicaID}, [2]int32{c.nodeID(), c.nodeID()})
		equal(t, "observers", got.Observers, nil)
		equal(t, "has a log", got.LeaderEpoch > 0 && got.HighWatermark > 0 && voter.LogEndOffset >= got.HighWatermark, true)
		equal(t, "is dated", voter.LastCaughtUpTimestamp > 0, version >= 1)
		equal(t, "another partition", code(c.quorum(metadataLog.partition(1)).ErrorCode), unknownTopicOrPartition)
		equal(t, "another topic", code(c.quorum(missingTopic.partition(0)).ErrorCode), unknownTopicOrPartition)
	})
}
