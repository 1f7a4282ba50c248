package broker

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/config"
)

func TestTopicDeletedWithNoCoordinatorLeavesItsNamesakeNoOffsets(t *testing.T) {
	t.Parallel()
	dir, unchanged := t.TempDir(), func(*config.Broker) {}
	l := runLimited(t, dir, unchanged)
	socket := l.awaitGroups()
	retentions := map[string]int64{"plain": -1, "expiring": 86_400_000}
	for _, topic := range []string{"kept", "recreated", "recreated-later"} {
		l.create(topic, 1)
		for id, retention := range retentions {
			exchange[kmsg.Response](t, socket, &kmsg.OffsetCommitRequest{
				Version: 2, Group: id, Generation: -1, RetentionTimeMillis: retention,
				Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7}}}},
			})
		}
	}
	l.groups.Close() // the coordinator dies before it hears of the deletion
	_, err := l.admin.DeleteTopics(l.ctx, "recreated", "recreated-later")
	must(t, err)
	l.create("recreated", 1)
	must(t, l.Close())

	l = runLimited(t, dir, unchanged)
	socket = l.open(l.Addr(), nil)
	expect := func(topic string, want int64) {
		for id := range retentions {
			var reply *kmsg.OffsetFetchResponse
			l.until("an answer", func() bool {
				reply = exchange[*kmsg.OffsetFetchResponse](t, socket, &kmsg.OffsetFetchRequest{
					Version: 7, Group: id, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
				})
				return reply.ErrorCode == 0
			})
			if got := reply.Topics[0].Partitions[0].Offset; got != want {
				t.Errorf("group %s has the offset %d for %s, want %d", id, got, topic, want)
			}
		}
	}
	expect("recreated", -1)
	l.create("recreated-later", 1)
	expect("recreated-later", -1)
	expect("kept", 7)
}
