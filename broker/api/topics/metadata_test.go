package topics

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/partition"
	"millrace/replication"
)

func TestOnlyAFewLeaderlessReplicasAreExpedited(t *testing.T) {
	t.Parallel()
	led, first, second := new(replication.Replica), new(replication.Replica), new(replication.Replica)
	topic := &partition.Topic{Local: []partition.Partition{{Replica: first}, {Replica: led}, {}, {Replica: second}}}
	described := []kmsg.MetadataResponseTopicPartition{{Leader: -1}, {Leader: 0}, {Leader: -1}, {Leader: -1}}
	for limit, want := range [][]*replication.Replica{nil, nil, {first, second}, {first, second}} {
		if got := leaderlessReplicas(topic, described, limit); !slices.Equal(got, want) {
			t.Errorf("a limit of %d gives %d replicas, want %d", limit, len(got), len(want))
		}
	}
}
