package load

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Consume reads all that was written since the writer's mark, as a franz-go client with default settings does.
// It fails unless the offsets are contiguous.
func Consume(ctx context.Context, w *Writer) (Result, error) {
	starts, next, missing := map[int32]kgo.Offset{}, make([]int64, w.topic.Partitions), int64(0)
	for p, written := range w.written() {
		next[p] = w.marked[p].records()
		starts[int32(p)], missing = kgo.NewOffset().At(next[p]), missing+written.records()-next[p]
	}
	batch := w.producers[0].template
	result := Result{Bytes: missing / int64(batch.records) * int64(batch.plain)}
	client, err := kgo.NewClient(kgo.SeedBrokers(w.topic.Addr), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{w.topic.Name: starts}))
	if err != nil {
		return result, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	for missing > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return result, err
		}
		for record := range fetches.RecordsAll() {
			if record.Offset != next[record.Partition] {
				return result, fmt.Errorf("partition %d gave offset %d in place of %d", record.Partition, record.Offset, next[record.Partition])
			}
			next[record.Partition]++
			missing--
		}
	}
	return result, nil
}
