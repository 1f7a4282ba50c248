package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

const (
	phaseRolls      phase = "rolls"
	phasePartitions phase = "partitions"
	phaseFlush      phase = "flush"
	phaseCold       phase = "cold"
	phaseRestart    phase = "restart"
	phaseUnsynced   phase = "unsynced"
)

var cacheSuite = suite{
	name: "cache", nodes: 1,
	phases:    []phase{phaseRolls, phasePartitions, phaseFlush, phaseCold, phaseRestart, phaseUnsynced},
	configure: configureCache, measure: measureCache, method: describeCache,
	targets: []target{
		{"p99.9 with rolls within 1.5 times that without", rollPenalty, false, func(ratio float64) bool { return ratio <= 1.5 }},
		{"Many partitions reach 80% of the throughput of few", manyShare, false, func(ratio float64) bool { return ratio >= 0.8 }},
		{"Twice Kafka's throughput with small batches", smallThroughput, true, func(ratio float64) bool { return ratio >= 2 }},
		{"A replay raises the tailing p99 by under 50%", replayPenalty, false, func(ratio float64) bool { return ratio < 1.5 }},
		{"Ready within 2000 ms of a clean stop", cleanStart, false, func(ms float64) bool { return ms <= 2000 }},
		{"Ready within 10000 ms of kill -9", crashStart, false, func(ms float64) bool { return ms <= 10000 }},
		{"Nothing unsynced for more than 5 s", unsyncedAge, false, func(seconds float64) bool { return seconds <= 5 }},
	},
}

// Each variant turns one technique off, or on.
const (
	noPreallocation rig.Kind = "log.preallocate=false"
	noWarming       rig.Kind = "log.index.warm=false"
	noLocking       rig.Kind = "log.index.lock.bytes=0"
	writeBehind     rig.Kind = "log.write.behind.bytes=4194304"
	noSharedSync    rig.Kind = "log.sync.shared.above=0"
	noReadAhead     rig.Kind = "log.read.ahead.bytes=0"
	noColdLimit     rig.Kind = "log.read.cold.bytes.per.second=0"
)

// phaseVariants lists the techniques that each phase should feel.
var phaseVariants = map[phase][]rig.Kind{
	phaseRolls:      {noPreallocation, noWarming, noLocking, writeBehind},
	phasePartitions: {noWarming, writeBehind, noSharedSync},
	phaseCold:       {noReadAhead, noColdLimit},
	phaseUnsynced:   {noSharedSync},
}

type cacheOptions struct {
	variants                      bool
	manyPartitions, allPartitions int
	producers                     int
	bytes                         byteSize
	loadDuration                  time.Duration
}

func configureCache(o *options, flags *flag.FlagSet) {
	o.batchBytes, o.rounds, o.warmUpRounds, o.warmTime = []byteSize{16 << 10}, 5, 0, 15*time.Second
	o.cache = cacheOptions{manyPartitions: 2000, allPartitions: 10000, producers: 32, bytes: 512 << 20}
	o.skipUnreplicatedSync()
	c := &o.cache
	flags.BoolVar(&c.variants, "variants", true, "run Millrace with each technique switched the other way too")
	flags.BoolFunc("targets", "measure only rolls, partitions, cold and restart, without variants and at half the sizes", func(string) error {
		o.phases = []phase{phaseRolls, phasePartitions, phaseCold, phaseRestart}
		c.variants, c.bytes, o.runBytes = false, 256<<20, 512<<20
		return nil
	})
	flags.IntVar(&o.requestsPerSecond, "rate", o.requestsPerSecond, "requests per second, of one batch each, in the rolls and cold phases")
	// A shorter run may miss the background sync, and its p99.9 is one of a handful of requests.
	flags.DurationVar(&o.latencyDuration, "latency-time", 10*time.Second, "length of one run in those")
	flags.DurationVar(&c.loadDuration, "load-time", 7*time.Second, "length of one run in the unsynced phase")
	flags.Var(&c.bytes, "cache-size", "`size` of the page cache in the cold phase")
	countFlag(flags, &c.manyPartitions, "many-partitions", "compared with -partitions in the partitions phase")
	countFlag(flags, &c.allPartitions, "node-partitions", "of partitions in the restart and unsynced phases")
	countFlag(flags, &c.producers, "producers", "compared with one in the flush phase")
}

func countFlag(flags *flag.FlagSet, count *int, name, usage string) {
	flags.Func(name, fmt.Sprintf("`number` %s (default %d)", usage, *count), func(text string) error {
		n, err := strconv.ParseInt(text, 10, 32)
		if *count = int(n); err != nil || n < 1 {
			return errors.New("want a positive number")
		}
		return nil
	})
}

// contenders lists the brokers and variants of those of the phases that were chosen.
func (o *options) contenders(phases ...phase) (kinds []rig.Kind) {
	for _, p := range phases {
		if !o.runs(p) {
			continue
		}
		kinds = append(kinds, o.brokers...)
		if o.cache.variants && slices.Contains(o.brokers, rig.Millrace) {
			kinds = append(kinds, phaseVariants[p]...)
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// comparePhase does nothing unless the phase was chosen.
func (s *session) comparePhase(p phase, title string, subjects runningSubjects, turn func(*subject) (figures, error)) error {
	kinds, subjects := s.options.contenders(p), maps.Clone(subjects)
	maps.DeleteFunc(subjects, func(kind rig.Kind, _ *subject) bool { return !slices.Contains(kinds, kind) })
	if len(subjects) == 0 {
		return nil
	}
	return s.compare(title, subjects, s.options.warmUpRounds, turn)
}

func measureCache(ctx context.Context, s *session) error {
	o := s.options
	warm := func(sub *subject) error { return warmCompiler(ctx, o, sub) }
	err := s.withSubjects(o.contenders(phaseRolls, phasePartitions, phaseFlush), warm, func(subjects runningSubjects) error {
		return measureWrites(ctx, s, subjects)
	})
	if err == nil && o.runs(phaseCold) {
		err = measureColdReaders(ctx, s)
	}
	if err != nil {
		return err
	}
	return measureFullNodes(ctx, s)
}

func measureWrites(ctx context.Context, s *session, subjects runningSubjects) error {
	o := s.options
	err := s.comparePhase(phaseRolls, "Segments that roll every second", subjects, func(sub *subject) (figures, error) { return measureRolls(ctx, o, sub) })
	if err != nil {
		return err
	}
	title := fmt.Sprintf("1 and %d producers on one partition", o.cache.producers)
	err = s.comparePhase(phaseFlush, title, subjects, func(sub *subject) (figures, error) { return measureFlush(ctx, o, sub) })
	for i := 0; err == nil && i < len(o.batchBytes); i++ {
		title := fmt.Sprintf("%d and %d partitions, %v batches", o.partitions, o.cache.manyPartitions, o.batchBytes[i])
		err = s.comparePhase(phasePartitions, title, subjects, func(sub *subject) (figures, error) { return measureSpread(ctx, o, sub, o.batchBytes[i]) })
	}
	return err
}

func describeCache(p *page, o *options) {
	if o.cache.variants {
		p.line("- A column that is headed by a setting is Millrace with that one technique switched the other way. " +
			"A row that divides two others does so within each round.")
	}
	if o.runs(phaseRolls) {
		p.line("- Rolls: an open loop of %d requests a second for %v, each with one %v batch and timed from when it was due, over %d partitions. "+
			"With rolls `segment.bytes` is %v: what a partition gets in a second, or 1 MiB if that is more.",
			o.requestsPerSecond, o.latencyDuration, o.batchBytes[0], o.partitions, rollBytes(o))
	}
	if o.runs(phaseFlush) {
		p.line("- Producers: each has up to %d one-record requests in flight, for %v.", load.MaxInFlight, flushDuration)
	}
	if o.runs(phasePartitions) {
		p.line("- Partitions: %v as fast as it is acknowledged, from %d connections, and then 1/%d of that in one-record batches. A request holds one "+
			"batch per partition, up to %v. A lead-in of %v comes first, and is the row for new partitions: Millrace makes their index files during it, "+
			"and Kafka with the topic.", o.runBytes, o.connections, smallShare, byteSize(requestBytes), leadInBytes*byteSize(o.cache.manyPartitions))
	}
	if o.runs(phaseCold) {
		p.line("- Replay: a memory cgroup caps each broker at %v plus its anonymous memory, which for Kafka includes the whole heap. "+
			"One consumer, in a process of its own, reads %v from the start, as fast as it can and for at least %v. Another tails a topic that gets %d one-record batches "+
			"a second, each timed from when it was due to be produced until the consumer has it.",
			o.cache.bytes, historyFactor*o.cache.bytes, o.latencyDuration, o.requestsPerSecond)
	}
	if o.runs(phaseRestart) {
		p.line("- Restart: from exec until every partition answers ListOffsets, within %d descriptors. Each partition is written to just "+
			"before each stop. Kafka runs one round, since it takes so long.", descriptorLimit)
	}
	if o.runs(phaseUnsynced) {
		p.line("- Unsynced age: every partition gets a %v batch each second for %v, while /metrics is read every %v. Kafka has no such bound.",
			o.batchBytes[0], o.cache.loadDuration, scrapeInterval)
	}
}
