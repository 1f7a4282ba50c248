package broker

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/config"
	"millrace/broker/partition"
	"millrace/replication"
)

func TestWideTopicIsDescribedWithinTheMemoryBudgetAndInPages(t *testing.T) {
	t.Parallel()
	const partitions = unreservedPartitions + 1
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Limits.RequestMemoryBytes = 1 << 20 })
	l.create("wide", partitions)
	socket := l.open(l.Addr(), nil)

	lease, ok := l.memory.records.Try(partitions * describedPartitionBytes)
	if !ok {
		t.Fatal("there is no memory for one reply")
	}
	request := &kmsg.MetadataRequest{Version: 12}
	_, err := socket.Write(wireForm(request))
	must(t, err)
	l.until("the request to wait for memory", func() bool { return l.memory.records.Waiting() == 1 })
	lease.Release()
	if got := len(replyTo(t, socket, request).(*kmsg.MetadataResponse).Topics[0].Partitions); got != partitions {
		t.Errorf("Metadata has %d partitions", got)
	}

	next := int32(0)
	for paged := (&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 667}); ; {
		reply := exchange[*kmsg.DescribeTopicPartitionsResponse](t, socket, paged)
		for _, p := range reply.Topics[0].Partitions {
			if p.Partition != next || p.LeaderID != l.config.NodeID {
				t.Fatalf("in place of partition %d comes %+v", next, p)
			}
			next++
		}
		if reply.NextCursor == nil {
			break
		}
		paged.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: reply.NextCursor.Topic, Partition: reply.NextCursor.Partition}
	}
	if next != partitions {
		t.Errorf("the pages have %d partitions", next)
	}
}

func TestOnlyAFewLeaderlessReplicasAreAwaited(t *testing.T) {
	t.Parallel()
	led, first, second := new(replication.Replica), new(replication.Replica), new(replication.Replica)
	topic := &partition.Topic{Local: []partition.Partition{{Replica: first}, {Replica: led}, {}, {Replica: second}}}
	described := []kmsg.MetadataResponseTopicPartition{{Leader: -1}, {Leader: 0}, {Leader: -1}, {Leader: -1}}
	for limit, want := range [][]*replication.Replica{nil, nil, {first, second}, {first, second}} {
		if got := awaitedReplicas(topic, described, limit); !slices.Equal(got, want) {
			t.Errorf("a limit of %d gives %d replicas, want %d", limit, len(got), len(want))
		}
	}
}
