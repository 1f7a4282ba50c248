package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/position"
)

// PartitionsFlag declares a --partition that takes a list.
func PartitionsFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "partition", Aliases: []string{"p"}, Usage: usage}
}

// ParsePartitions reads --partition, which may be repeated and may hold a list.
func ParsePartitions(c *cli.Context) ([]int32, error) {
	var partitions []int32
	for _, list := range c.StringSlice("partition") {
		for text := range strings.SplitSeq(list, ",") {
			n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
			if err != nil {
				return nil, exit.Usagef("--partition is %q; give partition numbers, such as 0 or 0,2", list)
			}
			partitions = append(partitions, int32(n))
		}
	}
	slices.Sort(partitions)
	return slices.Compact(partitions), nil
}

// ChoosePartitions checks that the topic has the wanted partitions. If none is wanted, it returns all.
func ChoosePartitions(topic kadm.TopicDetail, wanted []int32) ([]int32, error) {
	if len(wanted) == 0 {
		return slices.Sorted(slices.Values(topic.Partitions.Numbers())), nil
	}
	for _, p := range wanted {
		if _, ok := topic.Partitions[p]; !ok {
			return nil, NotFoundf("topic %q has no partition %d; it has %s, numbered from 0",
				topic.Topic, p, output.Plural(len(topic.Partitions), "partition"))
		}
	}
	return wanted, nil
}

// ErrNotInReply is the error for a partition that a broker's response does not mention.
var ErrNotInReply = errors.New("the broker left it out of its reply")

// Ranges lists the partitions' offsets. Each result has its own error, since some leaders may be down.
func (cl *Client) Ranges(ctx context.Context, topic string, partitions []int32) []position.Range {
	starts, startErr := cl.Admin.ListStartOffsets(ctx, topic)
	ends, endErr := cl.Admin.ListEndOffsets(ctx, topic)
	ranges := make([]position.Range, len(partitions))
	for i, p := range partitions {
		start, hasStart := starts.Lookup(topic, p)
		end, hasEnd := ends.Lookup(topic, p)
		err := cmp.Or(start.Err, end.Err)
		if !hasStart || !hasEnd {
			err = cmp.Or(startErr, endErr, ErrNotInReply)
		}
		if err != nil {
			err = fmt.Errorf("list the offsets of partition %d: %w", p, err)
		}
		ranges[i] = position.Range{Partition: p, Start: start.Offset, End: end.Offset, Err: err}
	}
	return ranges
}

// CheckedRanges is Ranges for the partitions of ChoosePartitions. It returns the first failure too.
func (cl *Client) CheckedRanges(ctx context.Context, topic kadm.TopicDetail, wanted []int32) ([]position.Range, error) {
	partitions, err := ChoosePartitions(topic, wanted)
	if err != nil {
		return nil, err
	}
	ranges := cl.Ranges(ctx, topic.Topic, partitions)
	return ranges, FirstFailure(ranges)
}

// FirstFailure returns the first error among ranges.
func FirstFailure(ranges []position.Range) error {
	for _, e := range ranges {
		if e.Err != nil {
			return e.Err
		}
	}
	return nil
}

// OffsetsAt finds each partition's first record at or after a time, or else its end. A nil time gives no offsets.
func (cl *Client) OffsetsAt(ctx context.Context, topic string, when *time.Time) (kadm.ListedOffsets, error) {
	if when == nil {
		return nil, nil
	}
	// A negative time would be read as one of the protocol's special values.
	return cl.Admin.ListOffsetsAfterMilli(ctx, max(when.UnixMilli(), 0), topic)
}
