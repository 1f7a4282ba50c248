package broker

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/api/topics"
	"millrace/broker/config"
)

func TestWideTopicIsDescribedWithinTheMemoryBudgetAndInPages(t *testing.T) {
	t.Parallel()
	const partitions = topics.UnreservedPartitions + 1
	l := runLimited(t, t.TempDir(), func(c *config.Broker) { c.Limits.RequestMemoryBytes = 1 << 20 })
	l.create("wide", partitions)
	socket := l.open(l.Addr(), nil)

	lease, ok := l.server.Memory.Records.Try(partitions * topics.DescribedPartitionBytes)
	if !ok {
		t.Fatal("there is no memory for one reply")
	}
	request := &kmsg.MetadataRequest{Version: 12}
	_, err := socket.Write(wireForm(request))
	must(t, err)
	l.until("the request to wait for memory", func() bool { return l.server.Memory.Records.Waiting() == 1 })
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
