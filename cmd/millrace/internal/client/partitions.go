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
)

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

// ChoosePartitions checks the wanted partitions against the topic. Wanting none means all.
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

// A Position is a place in a partition: an offset, or one of the two ends.
type Position int64

const (
	AtStart Position = -2
	AtEnd   Position = -1
)

func ParsePosition(text string) (Position, bool) {
	switch text {
	case "start":
		return AtStart, true
	case "end":
		return AtEnd, true
	}
	offset, err := strconv.ParseUint(text, 10, 63)
	return Position(offset), err == nil
}

// An Extent is the half-open range of offsets that a partition holds.
type Extent struct {
	Partition  int32
	Start, End int64
	Err        error // why the range is not known
}

func (e Extent) Resolve(at Position) int64 {
	switch at {
	case AtStart:
		return e.Start
	case AtEnd:
		return e.End
	default:
		return int64(at)
	}
}

func (e Extent) OutOfRange(offset int64) error {
	return fmt.Errorf("offset %d is out of range: partition %d starts at %d and ends at %d; choose an offset between them",
		offset, e.Partition, e.Start, e.End)
}

var ErrLeftOut = errors.New("the broker left it out of its reply")

// Extents has one result for each partition, since some may be out of reach while others serve.
func (cl *Client) Extents(ctx context.Context, topic string, partitions []int32) []Extent {
	starts, startErr := cl.Admin.ListStartOffsets(ctx, topic)
	ends, endErr := cl.Admin.ListEndOffsets(ctx, topic)
	extents := make([]Extent, len(partitions))
	for i, p := range partitions {
		start, hasStart := starts.Lookup(topic, p)
		end, hasEnd := ends.Lookup(topic, p)
		err := cmp.Or(start.Err, end.Err)
		if !hasStart || !hasEnd {
			err = cmp.Or(startErr, endErr, ErrLeftOut)
		}
		if err != nil {
			err = fmt.Errorf("list the offsets of partition %d: %w", p, err)
		}
		extents[i] = Extent{Partition: p, Start: start.Offset, End: end.Offset, Err: err}
	}
	return extents
}

// KnownExtents fails unless the range of every wanted partition is known. Those that are
// known come with the error.
func (cl *Client) KnownExtents(ctx context.Context, topic kadm.TopicDetail, wanted []int32) ([]Extent, error) {
	partitions, err := ChoosePartitions(topic, wanted)
	if err != nil {
		return nil, err
	}
	extents := cl.Extents(ctx, topic.Topic, partitions)
	return extents, FirstFailure(extents)
}

func FirstFailure(extents []Extent) error {
	for _, e := range extents {
		if e.Err != nil {
			return e.Err
		}
	}
	return nil
}

// OffsetsAt finds each partition's first record that is not older than a time, or else its end. No time gives no offsets.
func (cl *Client) OffsetsAt(ctx context.Context, topic string, when *time.Time) (kadm.ListedOffsets, error) {
	if when == nil {
		return nil, nil
	}
	// A negative time would be read as one of the protocol's special values.
	return cl.Admin.ListOffsetsAfterMilli(ctx, max(when.UnixMilli(), 0), topic)
}
