package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/urfave/cli/v2"
)

func partitionsFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "partition", Aliases: []string{"p"}, Usage: usage}
}

// parsePartitions reads --partition, which may be repeated and may hold a list.
func parsePartitions(c *cli.Context) ([]int32, error) {
	var partitions []int32
	for _, list := range c.StringSlice("partition") {
		for text := range strings.SplitSeq(list, ",") {
			n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
			if err != nil {
				return nil, usagef("--partition is %q; give partition numbers, such as 0 or 0,2", list)
			}
			partitions = append(partitions, int32(n))
		}
	}
	slices.Sort(partitions)
	return slices.Compact(partitions), nil
}

// choosePartitions checks the wanted partitions against the topic. Wanting none means all.
func choosePartitions(topic kadm.TopicDetail, wanted []int32) ([]int32, error) {
	if len(wanted) == 0 {
		return slices.Sorted(slices.Values(topic.Partitions.Numbers())), nil
	}
	for _, p := range wanted {
		if _, ok := topic.Partitions[p]; !ok {
			return nil, notFoundf("topic %q has no partition %d; it has %s, numbered from 0",
				topic.Topic, p, plural(len(topic.Partitions), "partition"))
		}
	}
	return wanted, nil
}

// A position is a place in a partition: an offset, or one of the two ends.
type position int64

const (
	atStart position = -2
	atEnd   position = -1
)

func parsePosition(text string) (position, bool) {
	switch text {
	case "start":
		return atStart, true
	case "end":
		return atEnd, true
	}
	offset, err := strconv.ParseUint(text, 10, 63)
	return position(offset), err == nil
}

// An extent is the half-open range of offsets that a partition holds.
type extent struct {
	partition  int32
	start, end int64
	err        error // why the range is not known
}

func (e extent) resolve(at position) int64 {
	switch at {
	case atStart:
		return e.start
	case atEnd:
		return e.end
	default:
		return int64(at)
	}
}

func (e extent) outOfRange(offset int64) error {
	return fmt.Errorf("offset %d is out of range: partition %d starts at %d and ends at %d; choose an offset between them",
		offset, e.partition, e.start, e.end)
}

var errLeftOut = errors.New("the broker left it out of its reply")

// extents has one result for each partition, since some may be out of reach while others serve.
func (cl *client) extents(ctx context.Context, topic string, partitions []int32) []extent {
	starts, startErr := cl.admin.ListStartOffsets(ctx, topic)
	ends, endErr := cl.admin.ListEndOffsets(ctx, topic)
	extents := make([]extent, len(partitions))
	for i, p := range partitions {
		start, hasStart := starts.Lookup(topic, p)
		end, hasEnd := ends.Lookup(topic, p)
		err := cmp.Or(start.Err, end.Err)
		if !hasStart || !hasEnd {
			err = cmp.Or(startErr, endErr, errLeftOut)
		}
		if err != nil {
			err = fmt.Errorf("list the offsets of partition %d: %w", p, err)
		}
		extents[i] = extent{partition: p, start: start.Offset, end: end.Offset, err: err}
	}
	return extents
}

// knownExtents fails unless the range of every wanted partition is known. Those that are
// known come with the error.
func (cl *client) knownExtents(ctx context.Context, topic kadm.TopicDetail, wanted []int32) ([]extent, error) {
	partitions, err := choosePartitions(topic, wanted)
	if err != nil {
		return nil, err
	}
	extents := cl.extents(ctx, topic.Topic, partitions)
	return extents, firstFailure(extents)
}

func firstFailure(extents []extent) error {
	for _, e := range extents {
		if e.err != nil {
			return e.err
		}
	}
	return nil
}
