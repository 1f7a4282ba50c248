package main

import (
	"context"
	"errors"
	"flag"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

const (
	phaseStartup phase = "startup"
	phaseProduce phase = "produce"
	phaseFetch   phase = "fetch"
	phaseLatency phase = "latency"
)

var singleSuite = suite{
	name: "single", nodes: 1,
	phases:    []phase{phaseStartup, phaseProduce, phaseFetch, phaseLatency},
	configure: configureSingle, measure: measureSingle, method: describeSingle,
	targets: []target{
		{"Produce throughput at least Kafka's", produceThroughput, true, atLeastKafka},
		{"Fetch throughput at least Kafka's", fetchThroughput, true, atLeastKafka},
		{"Exec to first acknowledged record under 300 ms", firstRecord, false, func(ms float64) bool { return ms < 300 }},
		{"Idle resident memory under 40 MiB", idleMemory, false, func(mib float64) bool { return mib < 40 }},
	},
}

func configureSingle(o *options, flags *flag.FlagSet) {
	flags.IntVar(&o.fetchPasses, "fetch-passes", o.fetchPasses, "times that one fetch run reads the topic")
	flags.IntVar(&o.requestsPerSecond, "rate", o.requestsPerSecond, "requests per second, of one batch each, in a latency run")
	flags.DurationVar(&o.latencyDuration, "latency-time", 2500*time.Millisecond, "length of one latency run")
	flags.DurationVar(&o.idleDuration, "idle-time", time.Second, "rest between the first record and reading idle memory")
}

func measureSingle(ctx context.Context, s *session) error {
	o := s.options
	if o.runs(phaseProduce, phaseFetch, phaseLatency) {
		warm := func(sub *subject) error { return warmCompiler(ctx, o, sub) }
		turn := func(sub *subject, batchBytes byteSize) (figures, error) { return measureLoad(ctx, o, sub, batchBytes) }
		err := s.withSubjects(o.brokers, warm, func(subjects runningSubjects) error { return s.compareBatchSizes(subjects, turn) })
		if err != nil {
			return err
		}
	}
	if !o.runs(phaseStartup) {
		return nil
	}
	return s.interleave("Start-up and rest", o.brokers, o.warmUpRounds, func(kind rig.Kind) (figures, error) {
		fresh, err := prepareSubject(o, kind, s.dir)
		if err != nil {
			return nil, err
		}
		f, err := measureStartup(ctx, o, fresh)
		return f, errors.Join(fresh.explain(err), fresh.discard())
	})
}

func describeSingle(p *page, o *options) {
	if o.runs(phaseProduce) {
		p.line("- Produce: %v as fast as it is acknowledged, from %d connections with up to %d requests in flight on each. "+
			"A request holds one batch per partition, up to %v. This measures writing to the page cache, not the disk.",
			o.runBytes, o.connections, load.MaxInFlight, byteSize(requestBytes))
	}
	if o.runs(phaseLatency) {
		p.line("- Acknowledgement: an open loop of %d one-batch requests a second for %v, each timed from when it was due to be sent.",
			o.requestsPerSecond, o.latencyDuration)
	}
	if o.runs(phaseFetch) {
		p.line("- Fetch: %v read %d times from the page cache by %d connections that share the partitions, "+
			"each with one request in flight, for %v per partition. Request latency is from that closed loop.",
			o.runBytes, o.fetchPasses, min(o.connections, o.partitions), o.fetchBytes)
	}
	if o.runs(phaseStartup) {
		p.line("- Start-up: from exec on an empty data directory, through creating a topic of %d partitions and getting a producer id, "+
			"to one acknowledged record. Kafka's format step is not counted. Idle memory is read %v later.",
			o.partitions, o.idleDuration)
	}
}
