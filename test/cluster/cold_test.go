//go:build linux

package cluster

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/vfs"
	"millrace/test/rig"
)

// Its pauses are too long for one fetch to take in every partition, however fast the machine is.
func TestAFetchOfManyColdPartitionsAnswersWithTheFirstOfThem(t *testing.T) {
	t.Parallel()
	const partitions, batches, batchBytes = 16, 5, 512 << 10
	c := start(t, rig.ClusterOptions{Nodes: 1, Options: rig.Options{Settings: settings{
		"log.read.cold.bytes.per.second": "1", "log.read.ahead.bytes": "8388608", "log.scrub.bytes.per.second": "0",
	}}})
	history, live := c.create("history", partitions, settings{"compression.type": "uncompressed"}), c.create("live", 1, nil)
	producer := c.client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	request := kmsg.NewFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: history.name, TopicID: history.id}}
	for p := range int32(partitions) {
		for range batches {
			must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: history.name, Partition: p, Value: make([]byte, batchBytes)}).FirstErr())
		}
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.PartitionMaxBytes = p, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	c.stop(1) // which syncs the files, and forgets the credit that their appends have earned
	c.run(1)
	history.awaitInSync()
	live.put("k", nil)
	for p := range partitions {
		file, err := os.Open(history.glob(1, p, "*.log")[0])
		must(t, err)
		vfs.Evict(file)
		cached := vfs.Cached(file, 0)
		must(t, file.Close())
		if cached {
			t.Skip("this file system keeps its pages, or does not say")
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	var trickle sync.WaitGroup
	defer trickle.Wait()
	defer stop()
	trickle.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			_, _ = live.produce(1, plain(nil)) // without these, the fetch is not paced and the test fails
		}
	})
	reply, err := request.RequestWith(t.Context(), c.at(1))
	must(t, err)
	answers := reply.Topics[0].Partitions
	if first, last := answers[0], answers[partitions-1]; len(first.RecordBatches) == 0 || len(last.RecordBatches) > 0 || last.ErrorCode != 0 {
		t.Fatalf("the first partition has %d bytes, and the last %d and error %d", len(first.RecordBatches), len(last.RecordBatches), last.ErrorCode)
	}
}
