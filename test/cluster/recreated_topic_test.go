//go:build linux

package cluster

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func TestTopicRecreatedWhileItsGroupHasNoCoordinatorInheritsNoOffsets(t *testing.T) {
	t.Parallel()
	c := start(t, with(settings{"offsets.topic.num.partitions": "1", "offsets.topic.replication.factor": "1"}))
	tp := c.create("events", 1, nil)
	coordinator := tp.commit("g", 7)
	// With two replicas, the one that stays up hears of the deletion, and cannot lead until the other is back.
	other := c.running(coordinator)[0]
	(&topic{cluster: c, name: "__consumer_offsets"}).reassign(map[int32][]int32{0: {int32(coordinator), int32(other)}})
	c.Node(coordinator).Kill()
	tp.delete()
	c.createOn("events", nil, []int32{int32(other)})
	c.run(coordinator)

	byName := c.client(kgo.MaxVersions(kversion.V3_0_0()))
	eventually(t, "the offset is fetched", func() error {
		reply, err := (&kmsg.OffsetFetchRequest{
			Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "events", Partitions: []int32{0}}},
		}).RequestWith(t.Context(), byName)
		if err != nil {
			return err
		}
		if reply.ErrorCode == 0 && reply.Topics[0].Partitions[0].Offset != -1 {
			t.Fatalf("the new topic has the offset %d", reply.Topics[0].Partitions[0].Offset)
		}
		return kerr.ErrorForCode(reply.ErrorCode)
	})
}
