package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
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
			"millrace consume orders --group billing",
		),
		Flags: []cli.Flag{
			brokersFlag(),
			partitionsFlag("read only the partitions in `LIST`, such as 0 or 0,2"),
			&cli.StringFlag{Name: "group", Aliases: []string{"g"}, Usage: "join `GROUP`: share its partitions, begin at its offsets, and commit what is printed"},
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
	case c.IsSet("group") && c.String("group") == "":
		return usagef("--group is empty; name a group, such as billing")
	case c.IsSet("group") && (from >= 0 || len(wanted) > 0):
		return usagef("a group chooses its own partitions and offsets; move it with 'millrace group reset'")
	}
	r := &consumer{
		group: c.String("group"), from: from, follow: c.Bool("follow"), remaining: count,
		printer: newRecordPrinter(os.Stdout, isTerminal(os.Stdout), c.Bool("json"), separator),
	}
	r.reading, r.finish = context.WithCancel(c.Context)
	defer r.finish()
	options := []kgo.Opt{
		kgo.KeepControlRecords(),                    // a partition's last offset may be a transaction's marker
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // never skip records in silence
	}
	if r.group != "" {
		options = append(options, r.groupOptions()...)
	}
	return withTopic(c, func(cl *client, topic kadm.TopicDetail) error {
		if r.client, r.topic = cl, topic; r.group != "" {
			return r.join(c.Context)
		}
		if err := r.assign(c.Context, wanted); err != nil {
			return err
		}
		return r.run(c.Context)
	}, options...)
}

// A consumer prints records until it has printed enough, or every partition is at its end.
type consumer struct {
	client  *client
	topic   kadm.TopicDetail
	printer *recordPrinter
	group   string // empty for none
	from    position
	follow  bool

	reading   context.Context // ends with finish
	finish    context.CancelFunc
	remaining int64 // records still to print
	cutOff    bool  // the user has been told that the brokers are out of reach

	mu struct {
		sync.Mutex                 // a group's assignments arrive on another goroutine
		ends       map[int32]int64 // where to stop, for each partition that is not there yet
	}
}

func (r *consumer) assign(ctx context.Context, wanted []int32) error {
	extents, err := r.client.knownExtents(ctx, r.topic, wanted)
	if err != nil {
		return err
	}
	ends, offsets := make(map[int32]int64), make(map[int32]kgo.Offset)
	for _, e := range extents {
		first, end := e.resolve(r.from), e.end
		if first < e.start || first > e.end {
			return e.outOfRange(first)
		}
		if r.follow {
			end = math.MaxInt64
		}
		if first < end {
			ends[e.partition], offsets[e.partition] = end, kgo.NewOffset().At(first)
		}
	}
	r.setEnds(ends)
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic.Topic: offsets})
	return nil
}

func (r *consumer) setEnds(ends map[int32]int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mu.ends = ends; len(ends) == 0 && !r.follow {
		r.finish()
	}
}

func (r *consumer) run(ctx context.Context) error {
	for r.remaining > 0 && r.reading.Err() == nil {
		pollCtx, cancel := context.WithTimeout(r.reading, quietPeriod)
		fetches := r.client.PollFetches(pollCtx)
		cancel()
		last, err := r.print(fetches)
		if err == nil && r.group != "" {
			err = r.commit(ctx, last)
		}
		if err := cmp.Or(err, r.failure(fetches)); err != nil {
			return err
		}
		if fetches.Empty() && r.reading.Err() == nil {
			if err := r.checkTopic(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// print returns the last record that it has dealt with in each partition.
func (r *consumer) print(fetches kgo.Fetches) (map[int32]*kgo.Record, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := make(map[int32]*kgo.Record)
	for record := range fetches.RecordsAll() {
		end, reading := r.mu.ends[record.Partition]
		if !reading || r.remaining == 0 {
			continue
		}
		if record.Offset < end {
			last[record.Partition] = record
		}
		if record.Offset < end && !record.Attrs.IsControl() {
			if err := r.printer.print(record); err != nil {
				return nil, err
			}
			r.remaining--
		}
		if record.Offset+1 >= end {
			r.client.PauseFetchPartitions(map[string][]int32{r.topic.Topic: {record.Partition}})
			if delete(r.mu.ends, record.Partition); len(r.mu.ends) == 0 {
				r.finish()
			}
		}
	}
	return last, r.printer.flush()
}

func (r *consumer) failure(fetches kgo.Fetches) error {
	for _, failed := range fetches.Errors() {
		session, ofGroup := errors.AsType[*kgo.ErrGroupSession](failed.Err)
		switch {
		case errors.Is(failed.Err, context.DeadlineExceeded), errors.Is(failed.Err, context.Canceled):
		case ofGroup && r.follow && !errors.Is(session.Err, kerr.InconsistentGroupProtocol):
			notify("lost group %q (%v); joining it again", r.group, briefly(session.Err))
		case ofGroup:
			return fmt.Errorf("join group %q: %w", r.group, briefly(session.Err))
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
