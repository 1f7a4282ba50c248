package broker

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol/batch"
)

func TestEndOffsetOfASingleReplicaCoversWhatAcksOneHasAnswered(t *testing.T) {
	r := run(t, testOptions(t.TempDir()))
	r.create("t", 1)
	r.write("t", "first")
	var b burst
	for end := int64(2); end < 30; end++ {
		data, _ := batch.Single([]byte("value"), time.Now().UnixMilli())
		b.add(t, &kmsg.ProduceRequest{Version: 7, Acks: 1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
			{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}}},
		}}, func(kmsg.Response) bool { return true })
		b.add(t, &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}}},
		}}, func(response kmsg.Response) bool {
			return response.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset == end
		})
	}
	b.exchange(t, r.dialRaw(), 0)
}
