package main

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/stats"
	"millrace/test/rig"
)

const (
	phaseSubscribe phase = "subscribe"
	phaseCommit    phase = "commit"
	phaseCompact   phase = "compact"
)

const (
	subscriptions      = 3 // in each round and protocol
	compactionSegment  = 128 << 20
	compactionPoll     = 20 * time.Millisecond
	compactionPatience = 30 * time.Minute
)

var groupsSuite = suite{
	name: "groups", nodes: 1,
	phases:    []phase{phaseSubscribe, phaseCommit, phaseCompact},
	configure: configureGroups, measure: measureGroups, method: describeGroups,
	targets: []target{
		{"First record within 200 ms of subscribing, classic protocol", classicFirstRecord, false, func(ms float64) bool { return ms <= 200 }},
		{"First record within 200 ms of subscribing, consumer protocol", consumerFirstRecord, false, func(ms float64) bool { return ms <= 200 }},
		{"Offset commits per second at least Kafka's", commitRate, true, atLeastKafka},
		{"Compaction in under 256 MiB", compactionMemory, false, func(mib float64) bool { return mib < 256 }},
		{"Ten times the data in at most twelve times as long", compactionGrowth, false, func(ratio float64) bool { return ratio <= 12 }},
	},
}

func configureGroups(o *options, flags *flag.FlagSet) {
	for _, settings := range o.settings {
		settings["log.cleaner.backoff.ms"] = "20"
	}
	flags.IntVar(&o.committers, "committers", o.committers, "groups that commit at once")
	flags.DurationVar(&o.commitDuration, "commit-time", o.commitDuration, "length of one commit run")
	flags.Int64Var(&o.keys, "keys", o.keys, "distinct keys in the larger compaction")
}

func measureGroups(ctx context.Context, s *session) error {
	o := s.options
	warm := func(sub *subject) error { return warmCompiler(ctx, o, sub) }
	return s.withSubjects(o.brokers, warm, func(subjects runningSubjects) error {
		for _, c := range []struct {
			phase   phase
			title   string
			measure func(context.Context, *options, *subject) (figures, error)
		}{
			{phaseSubscribe, "A lone consumer", measureSubscribing},
			{phaseCommit, fmt.Sprintf("%d groups committing %d partitions each", o.committers, o.partitions), measureCommits},
			{phaseCompact, fmt.Sprintf("Compacting %d keys", o.keys), measureCompaction},
		} {
			if !o.runs(c.phase) {
				continue
			}
			if err := s.compare(c.title, subjects, o.warmUpRounds, func(sub *subject) (figures, error) { return c.measure(ctx, o, sub) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func measureSubscribing(ctx context.Context, o *options, s *subject) (figures, error) {
	f := figures{}
	return f, s.withWriter(ctx, o.partitions, load.Shape{RecordBytes: int(o.recordBytes), Connections: 1}, func(w *load.Writer) error {
		if _, err := w.Flood(ctx, 1); err != nil {
			return err
		}
		for m, protocol := range map[measure][]kgo.Opt{classicFirstRecord: nil, consumerFirstRecord: {kgo.ServerSideBalancer()}} {
			var times []float64
			for i := range subscriptions {
				elapsed, err := subscribe(ctx, w.Topic(), fmt.Sprint(w.Topic().Name, m, i), protocol)
				if err != nil {
					return err
				}
				times = append(times, milliseconds(elapsed))
			}
			f[m] = stats.Summarize(times).Median
		}
		return nil
	})
}

func subscribe(ctx context.Context, topic *load.Topic, group string, protocol []kgo.Opt) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, nodePatience)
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

func measureCommits(ctx context.Context, o *options, s *subject) (figures, error) {
	f := figures{}
	return f, s.withTopic(ctx, o.partitions, func(topic *load.Topic) (err error) {
		f[commitRate], err = topic.Commit(ctx, o.committers, o.commitDuration)
		return err
	})
}

func measureCompaction(ctx context.Context, o *options, s *subject) (figures, error) {
	small, _, err := compact(ctx, s, o.keys/10)
	if err != nil {
		return nil, err
	}
	large, peak, err := compact(ctx, s, o.keys)
	return figures{
		smallCompaction: small.Seconds(), largeCompaction: large.Seconds(), compactionGrowth: large.Seconds() / small.Seconds(),
		compactionMemory: mebibytes(peak),
	}, err
}

func compact(ctx context.Context, s *subject, keys int64) (took time.Duration, peak int64, err error) {
	err = s.withTopic(ctx, 1, func(topic *load.Topic) error {
		keyed, broker := load.Keyed{Topic: topic, Keys: keys}, host.Process(s.Nodes[0].PID())
		err := inTurn(
			func() error { return topic.Configure(ctx, fmt.Sprint("segment.bytes=", compactionSegment)) },
			func() error { return keyed.Fill(ctx) },
			func() error { return s.settle(ctx) },
			broker.ResetPeak,
			func() error { return topic.Configure(ctx, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0") },
			func() (err error) { took, err = awaitCompaction(ctx, s, keyed); return err },
			func() (err error) { peak, err = broker.PeakResidentBytes(); return err },
		)
		if err != nil {
			return err
		}
		return keyed.Verify(ctx)
	})
	return took, peak, err
}

func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func awaitCompaction(ctx context.Context, s *subject, keyed load.Keyed) (time.Duration, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, compactionPatience, fmt.Errorf("%s was not compacted within %v", keyed.Name, compactionPatience))
	defer cancel()
	for start := time.Now(); ; {
		done, err := keyed.Compacted(ctx)
		if err != nil || done && s.kind == rig.Kafka {
			return time.Since(start), err
		}
		if done && loggedPasses(s, keyed.Name) > 0 {
			err := s.settle(ctx) // the last pass is logged after its effect shows
			return loggedPasses(s, keyed.Name), err
		}
		if err := sleep(ctx, max(compactionPoll, time.Since(start)/100)); err != nil {
			return 0, err
		}
	}
}

// loggedPasses is the time that Millrace says it spent on a topic. Unlike the clock's, it leaves out
// the wait for a checkpoint, which would flatter the ratio of a large compaction to a small one.
func loggedPasses(s *subject, topic string) (sum time.Duration) {
	pass := regexp.MustCompile(`"topic":"` + topic + `".*"durationMs":(\d+).*"compacted a partition"`)
	for _, match := range pass.FindAllStringSubmatch(s.Nodes[0].Output(), -1) {
		ms, _ := strconv.Atoi(match[1]) // it is digits
		sum += time.Duration(max(ms, 1)) * time.Millisecond
	}
	return sum
}

func describeGroups(p *page, o *options) {
	if o.runs(phaseSubscribe) {
		p.line("- A lone consumer: from creating a franz-go client in a new group to its first record, as the median of %d. "+
			"Both brokers run with `group.initial.rebalance.delay.ms=0`, which is Millrace's default; Kafka's adds 3 s in the classic protocol.", subscriptions)
	}
	if o.runs(phaseCommit) {
		p.line("- Commits: %d groups without members, each on its own connection with one request in flight, for %v. "+
			"A request commits %d partitions and counts once. The last offsets are read back.", o.committers, o.commitDuration, o.partitions)
	}
	if o.runs(phaseCompact) {
		p.line("- Compaction: one partition with segments of %v, in which each key of %d bytes is written twice with a value of that size, "+
			"for %d keys and then %d. The topic is then made a compacted one, and afterwards every record is checked. "+
			"Millrace's time is the sum of the passes that it logs; Kafka's runs until the last stale record has gone. "+
			"Memory is the whole process's peak during the larger run.", byteSize(compactionSegment), load.KeyedBytes, o.keys/10, o.keys)
	}
}
