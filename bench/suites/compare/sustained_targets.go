package compare

import (
	"fmt"

	"millrace/bench/harness"
	"millrace/bench/report"
	"millrace/test/rig"
)

var sustainedTargets = []report.Target{
	report.NewTarget("Three replicas take twice Kafka's rate", produces(rig.Millrace, 2, rig.Kafka), "replicated", "tools-replicated"),
	report.NewTarget("Three replicas take half of Kafka's CPU per GB", toKafka(harness.ProduceBrokerCPU, 0.5), "replicated", "tools-replicated"),
	report.NewTarget("End-to-end p99 at most 0.25 of Kafka's, in every round", inEveryRound(tailP99, 0.25), "replicated-tail"),
	report.NewTarget("End-to-end p99.9 at most 0.25 of Kafka's, in every round", inEveryRound(tailP999, 0.25), "replicated-tail"),
	report.NewTarget("Synced small requests at twice the rate of Kafka's unsynced", produces(rig.Millrace, 2, rig.Kafka), "small"),
	report.NewTarget("Synced bulk writes at 0.95 of the disk's rate", produces(rig.Millrace, 0.95, report.Disk), "bulk"),
	report.NewTarget("Unsynced small requests at 4 times Kafka's rate", produces(unsynced, 4, rig.Kafka), "small"),
	report.NewTarget("Unsynced bulk writes at twice Kafka's rate, or 0.95 of the limit",
		either(produces(unsynced, 2, rig.Kafka), produces(unsynced, 0.95, report.Bare)), "bulk"),
	report.NewTarget("Synced writes at 1.5 times the rate of Kafka's unsynced", produces(rig.Millrace, 1.5, rig.Kafka), "partitions", "tls"),
	report.NewTarget("Unsynced writes at 1.5 times Kafka's rate", produces(unsynced, 1.5, rig.Kafka), "partitions", "tls"),
	report.NewTarget("Fetches at 1.5 times Kafka's rate",
		report.RatioTo(rig.Kafka, fetchThroughput, report.AtLeast(1.5)), "fetch-partitions", "fetch-tls"),
	report.NewTarget("Fetch CPU per GB at most 1.3 times that of bare sendfile",
		report.RatioTo(report.Bare, fetchBrokerCPU, report.AtMost(1.3)), "fetch", "fetch-franz-go"),
	report.NewTarget("ACLs cost at most 3% of the rate", produces(rig.Millrace, 0.97, noACLs), "acls"),
	report.NewTarget("No synced write waits 50 ms", report.Median(ackLongest, report.Under(50)), "stall"),
	report.NewTarget("No unsynced write waits 50 ms", report.MedianOf(unsynced, ackLongest, report.Under(50)), "stall"),
	report.NewTarget("Memory under 0.05 of Kafka's", toKafka(ownMemory, 0.05), "small", "bulk", "partitions", "replicated"),
	report.NewTarget("The first record within 0.02 of Kafka's time", toKafka(firstRecord, 0.02), "startup"),
}

func produces(kind rig.Kind, atLeast float64, other rig.Kind) report.Judge {
	return report.RatioOf(kind, other, harness.ProduceThroughput, report.AtLeast(atLeast))
}

func either(first, second report.Judge) report.Judge {
	return func(t report.Table) (string, bool, bool) {
		shownFirst, metFirst, haveFirst := first(t)
		shownSecond, metSecond, haveSecond := second(t)
		return shownFirst + ", " + shownSecond, metFirst || metSecond, haveFirst && haveSecond
	}
}

// inEveryRound judges the round in which Millrace did worst beside Kafka.
func inEveryRound(m report.Measure, atMost float64) report.Judge {
	return func(t report.Table) (string, bool, bool) {
		ours, theirs := t.Rounds[rig.Millrace], t.Rounds[rig.Kafka]
		rounds, worst := min(len(ours), len(theirs)), 0.0
		for i := range rounds {
			worst = max(worst, ours[i][m]/theirs[i][m])
		}
		return fmt.Sprintf("%s × Kafka, the worst of %d", report.Number(worst), rounds), worst <= atMost, rounds > 0
	}
}
