package recordcmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/position"
)

// A selection is what the flags say about which records to read.
type selection struct {
	from         position.Position
	last         int64      // if above 0, begin this far before the end
	since, until *time.Time // nil for no bound
	committed    bool
	follow       bool
}

func parseSelection(c *cli.Context) (selection, error) {
	now := time.Now()
	last, lastErr := cmdline.Int[int64](c, "last", 1, math.MaxInt64, 0)
	since, sinceErr := cmdline.Time(c, "since", now)
	until, untilErr := cmdline.Time(c, "until", now)
	from, ok := position.Parse(c.String("offset"))
	committed, isolationErr := readsCommitted(c)
	s := selection{from: from, last: last, since: since, until: until, committed: committed, follow: c.Bool("follow")}
	switch {
	case !ok:
		return s, exit.Usagef("--offset is %q; use start, end or a number, or --last N to count from the end", c.String("offset"))
	case from == position.AtEnd && !s.follow:
		return s, exit.Usagef("there is nothing to read at --offset end; add --follow to wait for new records")
	}
	return s, cmp.Or(checkTimeRange(since, until), lastErr, sinceErr, untilErr, isolationErr,
		cmdline.Exclusive(c, "offset", "last", "since"), cmdline.Exclusive(c, "until", "follow"))
}

func checkTimeRange(since, until *time.Time) error {
	if since != nil && until != nil && !since.Before(*until) {
		return exit.Usagef("--since is not before --until; a length of time counts back from now, as in --since 2h --until 1h")
	}
	return nil
}

// readsCommitted reads the isolation level from --isolation, or else from --command-config. The default is
// read_committed.
func readsCommitted(c *cli.Context) (bool, error) {
	source, level := "--isolation", c.String("isolation")
	if !c.IsSet("isolation") {
		settings, err := client.CommandConfig(c)
		if err != nil {
			return false, err
		}
		source, level = "isolation.level in --command-config", cmp.Or(settings.Isolation, level)
	}
	switch strings.ToLower(level) {
	case "committed", "read_committed":
		return true, nil
	case "uncommitted", "read_uncommitted":
		return false, nil
	}
	return false, exit.Usagef("%s is %q; use committed or uncommitted", source, level)
}

// A span is the half-open range of offsets that is left to read in a partition.
type span struct{ next, end int64 }

// spans works out which offsets of each partition the selection covers.
func (r *consumer) spans(ctx context.Context, ranges []position.Range) (map[int32]span, error) {
	topic := r.topic.Topic
	since, sinceErr := r.client.OffsetsAt(ctx, topic, r.since)
	until, untilErr := r.client.OffsetsAt(ctx, topic, r.until)
	var stable kadm.ListedOffsets
	var stableErr error
	if r.committed {
		stable, stableErr = r.client.Admin.ListCommittedOffsets(ctx, topic)
	}
	spans, heldBack := make(map[int32]span), 0
	for _, e := range ranges {
		var failure error
		// bound lowers an offset to the one listed. Only the partitions that are read need to have answered.
		bound := func(offset int64, asked bool, listed kadm.ListedOffsets, listErr error) int64 {
			switch found, ok := listed.Lookup(topic, e.Partition); {
			case asked && (!ok || found.Err != nil):
				failure = cmp.Or(found.Err, listErr, client.ErrNotInReply)
			case asked && found.Offset >= 0:
				return max(min(offset, found.Offset), e.Start)
			}
			return offset
		}
		wanted := bound(e.End, r.until != nil, until, untilErr)
		s := span{next: e.Resolve(r.from), end: bound(wanted, r.committed, stable, stableErr)}
		switch {
		case r.since != nil:
			s.next = bound(e.End, true, since, sinceErr)
		case r.last > 0:
			s.next = max(e.Start, s.end-r.last)
		case r.from == position.AtEnd:
			s.next = s.end
		}
		if failure != nil {
			return nil, fmt.Errorf("list the offsets of partition %d: %w", e.Partition, failure)
		}
		if r.follow {
			s.end = math.MaxInt64
		} else if s.end < wanted {
			heldBack++
		}
		spans[e.Partition] = s
	}
	noteHeldBack(heldBack)
	return spans, nil
}

func noteHeldBack(partitions int) {
	if partitions > 0 {
		output.Notef("an open transaction holds back the last records of %s; 'millrace txn list --open' names it",
			output.Plural(partitions, "partition"))
	}
}

// finishSkipped finishes the partitions whose remaining records are all aborted or compacted away. franz-go skips those
// silently, so consume would otherwise wait for ever for the partition's end.
func (r *consumer) finishSkipped(ctx context.Context, topic kadm.TopicDetail) {
	r.mu.Lock()
	left := maps.Clone(r.mu.left)
	r.mu.Unlock()
	for partition, s := range left {
		if !r.allSkipped(ctx, topic, partition, s) {
			continue
		}
		r.mu.Lock()
		if r.mu.left[partition] == s { // unless a rebalance has changed it meanwhile
			r.finishLocked(partition)
		}
		r.mu.Unlock()
	}
}

// allSkipped fetches a span to see whether it holds no visible record. On any error it returns false, and leaves the
// reporting to franz-go's own fetches.
func (r *consumer) allSkipped(ctx context.Context, topic kadm.TopicDetail, partition int32, s span) bool {
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, IsolationLevel: kgo.ReadUncommitted(), Offset: s.next}
	request, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	if r.committed {
		options.IsolationLevel, request.IsolationLevel = kgo.ReadCommitted(), 1
	}
	for options.Offset < s.end {
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, options.Offset, 1<<20
		request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		reply, err := request.RequestWith(ctx, r.client.Broker(int(topic.Partitions[partition].Leader)))
		if err != nil || len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
			return false
		}
		fetched, next := kgo.ProcessFetchPartition(options, &reply.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		if len(fetched.Records) > 0 {
			return fetched.Records[0].Offset >= s.end
		}
		if fetched.Err != nil || next <= options.Offset {
			return false
		}
		options.Offset = next
	}
	return true
}
