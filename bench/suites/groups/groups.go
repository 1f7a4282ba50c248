// Package groups is the suite of consumer groups: the time to a first record, offset commits, and the compaction that their topic needs.
package groups

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

const (
	classicFirstRecord  report.Measure = "Subscribe to first record, classic protocol, ms"
	consumerFirstRecord report.Measure = "Subscribe to first record, consumer protocol, ms"
	commitRate          report.Measure = "Offset commits per second"
	smallCompaction     report.Measure = "Compacting a tenth of the keys, s"
	largeCompaction     report.Measure = "Compacting all keys, s"
	compactionGrowth    report.Measure = "Time for ten times the data, ratio"
	compactionMemory    report.Measure = "Compaction, peak resident MiB"
)

// Suite is `bench groups`.
var Suite = harness.Suite{
	Phases: []string{"subscribe", "commit", "compact"}, Configure: configure,
	Layout: report.Layout{
		Name: "groups",
		Rows: []report.Measure{
			classicFirstRecord, consumerFirstRecord, commitRate, smallCompaction, largeCompaction, compactionGrowth, compactionMemory,
		},
		Targets: []report.Target{
			report.NewTarget("First record within 200 ms of subscribing, classic protocol", report.Median(classicFirstRecord, report.AtMost(200))),
			report.NewTarget("First record within 200 ms of subscribing, consumer protocol", report.Median(consumerFirstRecord, report.AtMost(200))),
			report.NewTarget("Offset commits per second at least Kafka's", report.RatioTo(rig.Kafka, commitRate, report.AtLeast(1))),
			report.NewTarget("Compaction in under 256 MiB", report.Median(compactionMemory, report.Under(256))),
			report.NewTarget("Ten times the data in at most twelve times as long", report.Median(compactionGrowth, report.AtMost(12))),
		},
	},
}

type suite struct {
	*harness.Options
	committers, keys int
	commitTime       time.Duration
}

func configure(o *harness.Options, flags *flag.FlagSet) harness.Run {
	for _, settings := range o.Settings {
		settings["log.cleaner.backoff.ms"] = "20"
	}
	s := &suite{Options: o, committers: 32, keys: 10_000_000, commitTime: 5 * time.Second}
	harness.CountFlag(flags, &s.committers, "committers", "of groups that commit at once")
	harness.DurationFlag(flags, &s.commitTime, time.Hour, "commit-time", "of one commit run")
	harness.CountFlag(flags, &s.keys, "keys", "of distinct keys in the larger compaction")
	return s.run
}

func (s *suite) run(ctx context.Context, session *harness.Session) error {
	if s.keys < 20 {
		return errors.New("-keys must be at least 20")
	}
	cases := map[string]struct {
		title   string
		measure func(context.Context, *harness.Subject) (report.Figures, error)
	}{
		"subscribe": {"A lone consumer", s.measureSubscribing},
		"commit":    {fmt.Sprintf("%d groups committing %d partitions each", s.committers, s.Partitions), s.measureCommits},
		"compact":   {fmt.Sprintf("Compacting %d keys", s.keys), s.measureCompaction},
	}
	warm := func(sub *harness.Subject) error { return s.WarmUp(ctx, sub) }
	return session.WithSubjects(s.Brokers, 1, warm, func(subjects harness.Subjects) error {
		for _, phase := range s.Phases {
			round := func(sub *harness.Subject) (report.Figures, error) { return cases[phase].measure(ctx, sub) }
			if err := session.Compare(ctx, cases[phase].title, subjects, s.WarmUpRounds, round); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *suite) measureSubscribing(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
	f := report.Figures{}
	return f, sub.WithWriter(ctx, s.Partitions, nil, s.SingleRecords(1), func(w *load.Writer) error {
		if _, err := w.Flood(ctx, 1); err != nil {
			return err
		}
		for m, protocol := range map[report.Measure][]kgo.Opt{classicFirstRecord: nil, consumerFirstRecord: {kgo.ServerSideBalancer()}} {
			var times []float64
			for i := range 3 {
				elapsed, err := subscribe(ctx, w.Topic(), fmt.Sprint(w.Topic().Name, m, i), protocol)
				if err != nil {
					return err
				}
				times = append(times, harness.Milliseconds(elapsed))
			}
			f[m] = stats.Summarize(times).Median
		}
		return nil
	})
}

func subscribe(ctx context.Context, topic *load.Topic, group string, protocol []kgo.Opt) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Timeout)
	defer cancel()
	start := time.Now()
	client, err := kgo.NewClient(append(protocol, kgo.SeedBrokers(topic.Addr), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic.Name))...)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	for {
		if fetches := client.PollFetches(ctx); fetches.Err() != nil || fetches.NumRecords() > 0 {
			return time.Since(start), fetches.Err()
		}
	}
}

func (s *suite) measureCommits(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
	f := report.Figures{}
	return f, sub.WithTopic(ctx, s.Partitions, nil, func(topic *load.Topic) (err error) {
		f[commitRate], err = topic.Commit(ctx, s.committers, s.commitTime)
		return err
	})
}

func (s *suite) measureCompaction(ctx context.Context, sub *harness.Subject) (report.Figures, error) {
	small, _, err := compact(ctx, sub, int64(s.keys/10))
	if err != nil {
		return nil, err
	}
	large, peak, err := compact(ctx, sub, int64(s.keys))
	return report.Figures{
		smallCompaction: small.Seconds(), largeCompaction: large.Seconds(), compactionGrowth: large.Seconds() / small.Seconds(),
		compactionMemory: harness.Mebibytes(peak),
	}, err
}

// compact fills a topic, makes it a compacted one, and returns the time and the peak memory that this takes.
func compact(ctx context.Context, s *harness.Subject, keys int64) (took time.Duration, peak int64, err error) {
	err = s.WithTopic(ctx, 1, map[string]string{"segment.bytes": fmt.Sprint(128 << 20)}, func(topic *load.Topic) (err error) {
		keyed, broker := load.Keyed{Topic: topic, Keys: keys}, s.Processes()[0]
		if err := errors.Join(keyed.Fill(ctx), s.Quiesce(ctx), broker.ResetPeak()); err != nil {
			return err
		}
		if err := topic.Configure(ctx, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0"); err != nil {
			return err
		}
		if took, err = awaitCompaction(ctx, s, keyed); err != nil {
			return err
		}
		peak, err = broker.PeakResidentBytes()
		return errors.Join(err, keyed.Verify(ctx))
	})
	return took, peak, err
}

func awaitCompaction(ctx context.Context, s *harness.Subject, keyed load.Keyed) (time.Duration, error) {
	const timeout = 30 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%s was not compacted within %v", keyed.Name, timeout))
	defer cancel()
	for start := time.Now(); ; {
		done, err := keyed.Compacted(ctx)
		if err != nil || done && s.Kind == rig.Kafka {
			return time.Since(start), err
		}
		if done && loggedPasses(s.Nodes[0].Output(), keyed.Name) > 0 {
			err := s.Quiesce(ctx) // the last pass is logged after its effect shows
			return loggedPasses(s.Nodes[0].Output(), keyed.Name), err
		}
		if err := rig.Sleep(ctx, max(20*time.Millisecond, time.Since(start)/100)); err != nil {
			return 0, err
		}
	}
}

// loggedPasses is the time that Millrace says it spent on a topic. Unlike the clock's, it leaves out
// the wait for a checkpoint, which would flatter the ratio of a large compaction to a small one.
func loggedPasses(output, topic string) (sum time.Duration) {
	for line := range strings.Lines(output) {
		var entry struct {
			Message, Topic string
			DurationMs     float64
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Message == "compacted a partition" && entry.Topic == topic {
			sum += time.Duration(max(entry.DurationMs, 1)) * time.Millisecond
		}
	}
	return sum
}
