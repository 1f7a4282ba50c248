package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

const (
	phaseProduce phase = "produce"
	phaseDisk    phase = "disk"
	phaseKill    phase = "kill"
	phaseTerm    phase = "term"
	phaseIdle    phase = "idle"
)

var clusterSuite = suite{
	name: "cluster", nodes: 3,
	phases:    []phase{phaseProduce, phaseDisk, phaseKill, phaseTerm, phaseIdle},
	configure: configureCluster, measure: measureCluster, method: describeCluster,
	targets: []target{
		{"Produce throughput at least Kafka's", produceThroughput, true, atLeastKafka},
		{"Disk use at most 1.05 times the payload", diskRatio, false, func(ratio float64) bool { return ratio <= 1.05 }},
		{"Writes resume within 2000 ms of kill -9", killGap, false, func(ms float64) bool { return ms <= 2000 }},
		{"Writes resume within 200 ms of SIGTERM", termGap, false, func(ms float64) bool { return ms <= 200 }},
		{"Idle node under 3% of a core", idleNodeCPU, false, func(percent float64) bool { return percent < 3 }},
		{"Idle node under 400 MiB", idleNodeMemory, false, func(mib float64) bool { return mib < 400 }},
	},
}

func configureCluster(o *options, flags *flag.FlagSet) {
	o.runBytes = 512 << 20 // every node writes all of it to the same disk
	flags.IntVar(&o.idlePartitions, "idle-partitions", o.idlePartitions, "partitions in the idle phase")
	flags.DurationVar(&o.idleDuration, "idle-time", 20*time.Second, "length of one idle round")
	flags.BoolVar(&o.idleKafka, "idle-kafka", false, "run the idle phase on Kafka too, which takes minutes")
}

func measureCluster(ctx context.Context, s *session) error {
	o := s.options
	if o.runs(phaseProduce, phaseDisk, phaseKill, phaseTerm) {
		warm := func(sub *subject) error { return warmCompiler(ctx, o, sub) }
		err := s.withSubjects(o.brokers, warm, func(subjects runningSubjects) error { return measureBusyClusters(ctx, s, subjects) })
		if err != nil {
			return err
		}
	}
	kinds := slices.DeleteFunc(slices.Clone(o.brokers), func(kind rig.Kind) bool { return kind == rig.Kafka && !o.idleKafka })
	if !o.runs(phaseIdle) || len(kinds) == 0 {
		return nil
	}
	fill := func(sub *subject) error {
		_, err := makeIdlePartitions(ctx, o, sub)
		return err
	}
	return s.withSubjects(kinds, fill, func(subjects runningSubjects) error {
		title := fmt.Sprintf("%d idle partitions", o.idlePartitions)
		return s.compare(title, subjects, 0, func(sub *subject) (figures, error) { return measureIdle(ctx, o, sub) })
	})
}

// measureBusyClusters leaves failover until last, since a restarted JVM is cold.
func measureBusyClusters(ctx context.Context, s *session, subjects runningSubjects) error {
	o := s.options
	if o.runs(phaseProduce, phaseDisk) {
		err := s.compareBatchSizes(subjects, func(sub *subject, batchBytes byteSize) (figures, error) {
			return measureReplication(ctx, o, sub, batchBytes)
		})
		if err != nil {
			return err
		}
	}
	if !o.runs(phaseKill, phaseTerm) {
		return nil
	}
	return s.compare("Loss of a leader", subjects, 0, func(sub *subject) (figures, error) { return measureFailover(ctx, o, sub) })
}

func describeCluster(p *page, o *options) {
	if o.runs(phaseProduce, phaseDisk) {
		p.line("- Produce: %v as fast as it is acknowledged, from %d connections to each leader with up to %d requests in flight on each. "+
			"A request holds one batch for each of that leader's partitions, up to %v. Throughput is timed to the last acknowledgement. "+
			"Broker CPU is that of all nodes until every replica is complete, per GB produced; memory is the largest node's. "+
			"All nodes share one disk and the page cache, and Kafka's have `min.insync.replicas=2`.",
			o.runBytes, o.connections, load.MaxInFlight, byteSize(requestBytes))
	}
	if o.runs(phaseDisk) {
		p.line("- Disk: the allocated blocks of a node's whole data directory just after that run, and 5s later, over the bytes of the records' values.")
	}
	if o.runs(phaseKill, phaseTerm) {
		p.line("- Loss of a leader: franz-go sends a record to each of %d partitions every %v, with no linger, a retry back-off of %v "+
			"and a metadata age of %v to %v. After %v the leader of partition 0 gets the signal, whether or not it leads the controller too. "+
			"The gap is the longest between two acknowledgements on any one partition. The records are read back before the node "+
			"is restarted. Failure detection is as each broker ships (Kafka's `broker.session.timeout.ms` is 9 s), and no round is discarded.",
			o.partitions, load.SteadyInterval, load.RetryBackoff, load.RetryBackoff, load.MetadataMaxAge, steadyMargin)
	}
	if o.runs(phaseIdle) {
		p.line("- Idle: a new cluster, with one topic of %d partitions that hold a record each, and no client. "+
			"Rounds are successive windows of %v on that cluster, none discarded, and memory is read at the end of each.",
			o.idlePartitions, o.idleDuration)
	}
}
