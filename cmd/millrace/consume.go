package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/urfave/cli/v2"
)

// quietPeriod is how long consume waits for records before it checks that the topic and its
// brokers are still there. The library retries in silence when they are not.
const quietPeriod = time.Second

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name:      "consume",
		Usage:     "print a topic's records, one a line",
		ArgsUsage: "TOPIC",
		Description: "It stops where each partition ended when it began, unless told to follow.\n\n" + examples(
			"millrace consume greetings",
			"millrace consume orders --partition 2 --offset 1000 --count 10 --json",
			"millrace consume clicks --offset end --follow",
		),
		Flags: []cli.Flag{
			brokersFlag(),
			partitionsFlag("read only the partitions in `LIST`, such as 0 or 0,2"),
			&cli.StringFlag{Name: "offset", Aliases: []string{"o"}, Value: "start", Usage: "begin at `OFFSET`: start, end or a number"},
			&cli.StringFlag{Name: "count", Aliases: []string{"n"}, DefaultText: "no limit", Usage: "stop after `N` records"},
			&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, DisableDefaultText: true, Usage: "wait for new records at the end"},
			&cli.StringFlag{Name: "key-separator", Aliases: []string{"K"}, Usage: "print the key and `TEXT` before each value; \\t is a tab"},
			jsonFlag("print each record in full, as a line of JSON"),
		},
		Action: consume,
	}
}

func consume(c *cli.Context) error {
	wanted, partitionsErr := parsePartitions(c)
	count, countErr := integerFlag[int64](c, "count", 1, math.MaxInt64, math.MaxInt64)
	separator, separatorErr := keySeparator(c)
	if err := cmp.Or(partitionsErr, countErr, separatorErr); err != nil {
		return err
	}
	from, ok := parsePosition(c.String("offset"))
	switch {
	case !ok:
		return usagef("--offset is %q; use start, end or a number", c.String("offset"))
	case from == atEnd && !c.Bool("follow"):
		return usagef("there is nothing to read at --offset end; add --follow to wait for new records")
	case separator != nil && c.Bool("json"):
		return usagef("--json prints the key already; leave out --key-separator")
	}
	read := func(cl *client, topic kadm.TopicDetail) error {
		extents, err := cl.knownExtents(c.Context, topic, wanted)
		if err != nil {
			return err
		}
		r := consumer{
			client: cl, topic: topic, follow: c.Bool("follow"), remaining: count,
			printer: newRecordPrinter(os.Stdout, isTerminal(os.Stdout), c.Bool("json"), separator),
		}
		if err := r.assign(extents, from); err != nil {
			return err
		}
		return r.run(c.Context)
	}
	return withTopic(c, read,
		kgo.KeepControlRecords(),                    // a partition's last offset may be a transaction's marker
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // never skip records in silence
	)
}

// A consumer prints records until it has printed enough, or every partition is at its end.
type consumer struct {
	client  *client
	topic   kadm.TopicDetail
	printer *recordPrinter
	follow  bool

	remaining int64           // records still to print
	ends      map[int32]int64 // where to stop, for each partition that is not there yet
	cutOff    bool            // the user has been told that the brokers are out of reach
}

func (r *consumer) assign(extents []extent, from position) error {
	r.ends = make(map[int32]int64)
	offsets := make(map[int32]kgo.Offset)
	for _, e := range extents {
		first, end := e.resolve(from), e.end
		if first < e.start || first > e.end {
			return e.outOfRange(first)
		}
		if r.follow {
			end = math.MaxInt64
		}
		if first < end {
			r.ends[e.partition], offsets[e.partition] = end, kgo.NewOffset().At(first)
		}
	}
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic.Topic: offsets})
	return nil
}

func (r *consumer) run(ctx context.Context) error {
	for r.remaining > 0 && len(r.ends) > 0 {
		pollCtx, cancel := context.WithTimeout(ctx, quietPeriod)
		fetches := r.client.PollFetches(pollCtx)
		cancel()
		if err := cmp.Or(r.print(fetches), fetchFailure(fetches)); err != nil {
			return err
		}
		if fetches.Empty() {
			if err := r.checkTopic(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *consumer) print(fetches kgo.Fetches) error {
	for record := range fetches.RecordsAll() {
		end, reading := r.ends[record.Partition]
		if !reading || r.remaining == 0 {
			continue
		}
		if record.Offset < end && !record.Attrs.IsControl() {
			if err := r.printer.print(record); err != nil {
				return err
			}
			r.remaining--
		}
		if record.Offset+1 >= end {
			delete(r.ends, record.Partition)
			r.client.PauseFetchPartitions(map[string][]int32{r.topic.Topic: {record.Partition}})
		}
	}
	return r.printer.flush()
}

func fetchFailure(fetches kgo.Fetches) error {
	for _, failed := range fetches.Errors() {
		switch {
		case errors.Is(failed.Err, context.DeadlineExceeded):
		case errors.Is(failed.Err, kerr.OffsetOutOfRange):
			return fmt.Errorf("the next records of partition %d were deleted before they were read; run again to read what remains", failed.Partition)
		default:
			return fmt.Errorf("read partition %d: %w", failed.Partition, refusal(failed.Topic, failed.Err, ""))
		}
	}
	return nil
}

// checkTopic fails if waiting is pointless. Following waits out a broker's absence.
func (r *consumer) checkTopic(ctx context.Context) error {
	topic, err := r.client.topic(ctx, r.topic.Topic)
	_, missing := errors.AsType[missingTopicError](err)
	switch {
	case missing || err == nil && topic.ID != r.topic.ID:
		return fmt.Errorf("topic %q was deleted while it was being read", r.topic.Topic)
	case err != nil && !r.follow:
		return fmt.Errorf("lost the broker (%w); check that it is running", briefly(err))
	case err != nil && !r.cutOff:
		notify("lost the broker (%v); waiting for it to return", briefly(err))
	}
	r.cutOff = err != nil
	return nil
}
