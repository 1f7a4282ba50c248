package compare

import (
	"fmt"
	"slices"

	"millrace/bench/harness"
	"millrace/bench/report"
	"millrace/test/rig"
)

var targets = []report.Target{
	report.NewTarget("Produce throughput at least 1.5 times Kafka's", fasterBy(1.5, produceSpeed), "base"),
	report.NewTarget("Produce requests per second at least twice Kafka's", fasterBy(2, produceSpeed), "small"),
	report.NewTarget("Produce CPU per GB at most half of Kafka's", toKafka(harness.ProduceBrokerCPU, 0.5), "base", "large"),
	report.NewTarget("Resident memory under load at most 0.15 of Kafka's", toKafka(ownMemory, 0.15), "base", "connections"),
	report.NewTarget("Idle nodes under 5% of a core each", report.Median(harness.IdleNodeCPU, report.Under(5)), "crowded-cluster"),
	report.NewTarget("Every leader moved within 5000 ms", report.Median(harness.LeaderMoveTime, report.AtMost(5000)), "crowded-cluster"),
	report.NewTarget("Ten times the work costs at most ten times as much", linear, "growth-data", "growth-partitions", "growth-connections"),
	report.NewTarget("Metrics add under 3% to the CPU per request", addsUnder(3, noMetrics), "metrics"),
}

// speed is a measure on which brokers are compared. A throughput also names its cost in broker CPU, which
// decides in its place when the generator's share of the machine is over half.
type speed struct{ measure, cost, share report.Measure }

var (
	produceSpeed = speed{harness.ProduceThroughput, harness.ProduceBrokerCPU, produceShare}
	fetchSpeed   = speed{fetchThroughput, fetchBrokerCPU, fetchShare}
	allSpeeds    = []speed{produceSpeed, fetchSpeed, {measure: tailP50}, {measure: tailP99}, {measure: firstRecord}}
)

// margin is how Millrace stands against a peer.
type margin struct {
	by     report.Measure
	factor float64 // above 1 if Millrace is ahead
	clear  bool    // the ranges of their rounds do not overlap
}

func (s speed) margin(t report.Table, peer rig.Kind) (margin, bool) {
	by := s.measure
	for _, kind := range []rig.Kind{rig.Millrace, peer} {
		if share, ok := t.Summary(kind, s.share); s.share != "" && ok && share.Median > 50 {
			by = s.cost
		}
	}
	ours, haveOurs := t.Summary(rig.Millrace, by)
	theirs, haveTheirs := t.Summary(peer, by)
	m := margin{by: by, factor: theirs.Median / ours.Median, clear: ours.Max < theirs.Min || theirs.Max < ours.Min}
	if s.cost != "" && by == s.measure { // a throughput, of which more is better
		m.factor = 1 / m.factor
	}
	return m, haveOurs && haveTheirs
}

func fasterBy(factor float64, s speed) report.Judge {
	return func(t report.Table) (string, bool, bool) {
		m, ok := s.margin(t, rig.Kafka)
		shown := report.Number(m.factor) + " × Kafka"
		if m.by == s.cost {
			shown += ", by broker CPU"
		}
		return shown, m.factor >= factor, ok
	}
}

func toKafka(m report.Measure, atMost float64) report.Judge {
	return report.RatioTo(rig.Kafka, m, report.AtMost(atMost))
}

func addsUnder(percent float64, without rig.Kind) report.Judge {
	return func(t report.Table) (string, bool, bool) {
		ratio, ok := t.Ratio(without, requestCPU)
		added := 100 * (ratio - 1)
		return fmt.Sprintf("%+.1f%%", added), added < percent, ok
	}
}

func linear(t report.Table) (string, bool, bool) {
	growth, ok := t.Summary(rig.Millrace, costGrowth)
	return t.Cell(rig.Millrace, costGrowth), growth.Median <= growthFactor, ok
}

// listLosses adds the last target, which spans all cases, and a table of every comparison that a peer wins.
func listLosses(p *report.Page, tables []report.Table) {
	var losses [][]string
	var comparisons, clearLosses int
	for _, t := range tables {
		for _, peer := range []rig.Kind{rig.Kafka, report.RocketMQ, report.NATS} {
			for _, s := range allSpeeds {
				m, ok := s.margin(t, peer)
				if ok {
					comparisons++
				}
				if !ok || m.factor >= 1 {
					continue
				}
				extent := "within the spread"
				if m.clear {
					extent, clearLosses = "**beyond the spread**", clearLosses+1
				}
				losses = append(losses, []string{t.ID, string(m.by), t.Cell(rig.Millrace, m.by), report.Names[peer] + ": " + t.Cell(peer, m.by), extent})
			}
		}
	}
	p.Row("Never slower than a peer beyond the spread", "all", fmt.Sprintf("slower in %d of %d comparisons", clearLosses, comparisons),
		report.Verdict(clearLosses == 0, comparisons > 0))
	if len(losses) > 0 {
		p.StartTable("Where Millrace loses", "Case", "Measure", "Millrace", "Peer", "Margin")
	}
	for _, loss := range losses {
		p.Row(loss...)
	}
	if slices.ContainsFunc(tables, func(t report.Table) bool { return len(t.Stopped) > 0 }) {
		p.Line("\nA peer did not finish every case. What stopped it is below that case's table.")
	}
}
