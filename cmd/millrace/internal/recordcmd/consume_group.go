package recordcmd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

// sessionTimeout is how long the group waits for a member that ended without leaving.
const sessionTimeout = 10 * time.Second

// groupOptions make the consumer a member that commits only what it has printed.
func (r *consumer) groupOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(r.group), kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(time.Second),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		// These assignors are eager, not incremental, so an empty assignment means that there is nothing to read.
		kgo.Balancers(kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			if len(assigned[r.topic.Topic]) == 0 {
				r.plan(nil)
			}
		}),
		kgo.AdjustFetchOffsetsFn(r.resume),
	}
}

// join reads as a member until it is done or gets a signal. Closing the client leaves the group.
func (r *consumer) join(ctx context.Context) error {
	signals := exit.WatchSignals("the group will wait for this member's session to end")
	go func() {
		<-signals
		r.finish()
	}()
	defer r.client.AllowRebalance()
	r.client.AddConsumeTopics(r.topic.Topic)
	return r.run(ctx)
}

// resume decides where to begin and end in each assigned partition, given its committed offset.
func (r *consumer) resume(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	starts := offsets[r.topic.Topic]
	partitions := slices.Sorted(maps.Keys(starts))
	ranges := r.client.Ranges(ctx, r.topic.Topic, partitions)
	if err := client.FirstFailure(ranges); err != nil {
		return nil, err
	}
	spans, err := r.spans(ctx, ranges)
	if err != nil {
		return nil, err
	}
	for _, e := range ranges {
		first, s := starts[e.Partition].EpochOffset().Offset, spans[e.Partition]
		if first >= e.Start && first <= e.End {
			spans[e.Partition] = span{first, s.end}
			continue
		}
		// Without a commit, --offset end must not skip what has come since the command began: neither
		// in a new partition, nor during a rebalance.
		began, resumed := r.began[e.Partition]
		if _, existed := r.topic.Partitions[e.Partition]; first < 0 && (resumed || !existed) {
			s.next = min(max(began, e.Start), e.End)
		}
		spans[e.Partition], r.began[e.Partition] = s, s.next
		if first >= 0 {
			output.Notef("the group's offset %d is not in partition %d; going on from %d", first, e.Partition, s.next)
		}
		starts[e.Partition] = kgo.NewOffset().At(s.next)
	}
	r.plan(spans)
	r.client.ResumeFetchPartitions(map[string][]int32{r.topic.Topic: partitions})
	return offsets, nil
}

// commit commits the offset after the last record consumed from each partition.
func (r *consumer) commit(ctx context.Context, last map[int32]*kgo.Record) error {
	defer r.client.AllowRebalance()
	if len(last) == 0 {
		return nil
	}
	err := r.client.CommitRecords(ctx, slices.Collect(maps.Values(last))...)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("commit to group %q: %w; the last records may be read again", r.group, client.Cause(err))
	if r.follow && r.remaining > 0 {
		output.Notef("%v", err)
		return nil
	}
	return err
}
