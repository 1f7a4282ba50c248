package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

var compareSuite = suite{
	name: "compare", fixedShapes: true, races: true, phases: caseNames(allCases), goals: compareGoals, plots: comparePlots,
	configure: configureCompare, method: describeCompare,
	measure: func(ctx context.Context, s *session) error { return measureCases(ctx, s, allCases) },
}

// maxRoundTime keeps what one round writes within a disk of ordinary size.
const maxRoundTime = 20 * time.Second

type compareOptions struct {
	roundTime  time.Duration
	budget     time.Duration
	shrink     int // divides the large counts
	profileDir string
}

func configureCompare(o *options, flags *flag.FlagSet) {
	o.brokers, o.rounds, o.warmUpRequests, o.idleDuration = compared, 5, 0, 500*time.Millisecond
	o.skipUnreplicatedSync()
	configureCases(o, flags)
	for _, settings := range o.settings {
		settings["log.retention.check.interval.ms"] = "1000" // so that retention deletes within a round
	}
	flags.Func("time", "`duration` of one round (default 1s); the latency, retention, ACL and metrics cases take twice that", roundTimeFlag(&o.compare.roundTime))
	flags.IntVar(&o.requestsPerSecond, "rate", o.requestsPerSecond, "requests per second in the latency cases, where Kafka's top rate does not decide it")
}

func roundTimeFlag(duration *time.Duration) func(string) error {
	return func(text string) (err error) {
		if *duration, err = time.ParseDuration(text); err != nil || *duration < time.Millisecond || *duration > maxRoundTime {
			return fmt.Errorf("want a duration from 1ms to %v", maxRoundTime)
		}
		return nil
	}
}

// configureCases adds the flags of every suite that measureCases runs.
func configureCases(o *options, flags *flag.FlagSet) {
	o.compare = compareOptions{roundTime: time.Second, shrink: 1}
	c := &o.compare
	flags.Func("cases", fmt.Sprintf("`list` of cases to run (default all of %v)", o.phases), subsetFlag(&o.phases, o.phases))
	flags.DurationVar(&c.budget, "budget", 40*time.Minute, "leave out each case that should end later than this after the start")
	countFlag(flags, &c.shrink, "shrink", "that divides the large counts of partitions, connections and records, for a trial")
	flags.Func("profile", "`directory` for CPU profiles of Millrace, one for each case, phase and node", func(dir string) (err error) {
		o.settings[rig.Millrace]["http.pprof.enable"] = "true"
		c.profileDir, err = filepath.Abs(dir)
		return err
	})
}

// scaled shrinks a large count, but not below the base case's partitions.
func (o *options) scaled(n int) int { return max(min(n, basePartitions), n/o.compare.shrink) }

// measureCases goes on after a case has failed, so that one fault does not cost the whole run.
func measureCases(ctx context.Context, s *session, cases []benchCase) (failures error) {
	o := s.options
	chosen := slices.DeleteFunc(slices.Clone(cases), func(c benchCase) bool { return !o.runs(c.name) || len(c.contenders(o)) == 0 })
	l := newLab(s)
	defer func() { failures = errors.Join(failures, l.keepOnly(nil)) }()
	var skipped []string
	for i, c := range chosen {
		if i > 0 && time.Since(s.began)+l.estimate(chosen[i:i+1]) > o.compare.budget {
			skipped = append(skipped, string(c.name))
			failures = errors.Join(failures, l.keepOnly(chosen[i+1:]))
			continue
		}
		s.say("%s begins; %d case(s) to go, which should take %v", c.name, len(chosen)-i, l.estimate(chosen[i:]).Round(time.Second))
		t := newTable(string(c.name), fmt.Sprintf("`%s`: %s", c.name, c.title))
		began, warming := time.Now(), l.warming
		err := l.measure(ctx, c, t)
		if err == nil {
			s.say("%s took %.0fs, warming aside", c.name, (time.Since(began) - l.warming + warming).Seconds())
			err = s.add(t)
		} else {
			s.say("%s FAILED: %v", c.name, err)
			err = errors.Join(fmt.Errorf("case %s: %w", c.name, err), l.dropMillrace())
		}
		if failures = errors.Join(failures, err, l.keepOnly(chosen[i+1:])); ctx.Err() != nil {
			break
		}
	}
	if len(skipped) > 0 {
		s.say("the -budget of %v left no time for -cases %s", o.compare.budget, strings.Join(skipped, ","))
	}
	return failures
}

func describeCompare(p *page, o *options) {
	c := o.compare
	p.line("- Kafka is warmed by a mix of the cases' loads until its compiler takes under %.0f%% of its CPU, for at most %v on one node and %v "+
		"on three; a row shows what the compiler still took. Meanwhile, if the benchmark runs as root, the compiler's threads go first. "+
		"Three nodes share the cores and the disk, and Kafka's have `min.insync.replicas=2`.",
		100*warmShare, o.warmTime, 3*o.warmTime)
	p.line("- Every case departs from `base` only as its title says. Producers are idempotent, with acks=all and up to %d requests in flight on each "+
		"connection; a request holds one batch per partition, up to %v. No broker syncs before it acknowledges, so this measures the page cache, "+
		"not the disk. Compressed batches hold JSON, and count at their size before compression.", load.MaxInFlight, byteSize(requestBytes))
	p.line("- A round produces for %v. Its records are then read back with offsets, sequences, counts and CRCs checked. Once they are on the disk, they are replayed from the page cache for the fetch "+
		"figures, %v of each partition at a time. Each round has a new topic, except where there are hundreds of partitions or producers, and there the records leave the page cache after it. "+
		"With three replicas the CPU is that of all nodes until every replica is complete, and the memory is the largest node's.", c.roundTime, o.fetchBytes)
	p.line("- `retention` is timed for %v, after %v of the same load, so there the disk's pace counts.", retentionTimed*c.roundTime, retentionLeadIn*c.roundTime)
	p.line("- Latency comes from an open loop of %v: it runs from when a batch was due to be sent until a waiting consumer has it.", 2*c.roundTime)
	p.line("- Where a generator takes over half of the machine, broker CPU per GB decides a comparison in place of throughput.")
	p.line("- The bare limit is one program that reads frames of a request's size from a socket, checks a CRC and writes a file, and another that calls sendfile.")
	p.line("- RocketMQ 5.5 (asynchronous flush, a heap of 2 GiB) and NATS JetStream 2.14 (a file stream per partition) run under their own clients, " +
		"with as many connections and batches in flight. Their records count at the size of a Kafka batch that holds them.")
	p.line("- The `tools` cases run the classes of `kafka-producer-perf-test.sh` and `kafka-consumer-perf-test.sh` in one warm JVM, and count values only.")
	p.line("- Start-up runs from exec on an empty directory, through creating a topic, to one acknowledged record. Kafka's format step is not counted.")
}
