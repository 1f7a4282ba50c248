package main

import (
	"fmt"
	"slices"

	"millrace/test/rig"
)

var compareGoals = []goal{
	{"Produce throughput at least 1.5 times Kafka's", []string{"base", "bulk", "replicated"}, fasterBy(1.5, produceSpeed)},
	{"Produce requests per second at least twice Kafka's", []string{"small"}, fasterBy(2, produceSpeed)},
	{"Produce CPU per GB at most half of Kafka's, or 1.2 times the limit", []string{"base", "bulk", "large", "replicated"}, cheap(produceBrokerCPU)},
	{"Fetch CPU per GB at most half of Kafka's, or 1.2 times the limit", []string{"base", "bulk", "large"}, cheap(fetchBrokerCPU)},
	{"Produce CPU per GB at most 1.5 times the limit", []string{"bulk", "large"}, nearLimit(produceBrokerCPU)},
	{"Fetch CPU per GB at most 1.5 times the limit", []string{"bulk", "large"}, nearLimit(fetchBrokerCPU)},
	target{"End-to-end p99 at most half of Kafka's", tailP99, true, atMost(0.5)}.in("replicated-tail"),
	target{"Resident memory under load at most 0.15 of Kafka's", ownMemory, true, atMost(0.15)}.in("base", "replicated", "partitions", "connections"),
	target{"Exec to first acknowledged record at most 0.03 of Kafka's", firstRecord, true, atMost(0.03)}.in("startup"),
	target{"Exec to first acknowledged record under 300 ms", firstRecord, false, atMost(300)}.in("startup"),
	target{"Idle resident memory under 40 MiB", idleMemory, false, atMost(40)}.in("startup"),
	target{"Idle nodes under 5% of a core each", idleNodeCPU, false, func(percent float64) bool { return percent < 5 }}.in("crowded-cluster"),
	target{"Every leader moved within 5000 ms", leaderMoveTime, false, atMost(5000)}.in("crowded-cluster"),
	{"Ten times the work costs at most ten times as much", []string{"growth-data", "growth-partitions", "growth-connections"}, linear},
	{"Produce throughput with TLS at least Kafka's", []string{"tls"}, fasterBy(1, produceSpeed)},
	{"Fetch throughput with TLS at least Kafka's", []string{"tls"}, fasterBy(1, fetchSpeed)},
	{"10,000 ACLs add under 5% to the CPU per request", []string{"acls"}, addsUnder(5, noACLs)},
	{"Metrics add under 3% to the CPU per request", []string{"metrics"}, addsUnder(3, noMetrics)},
}

// speed is a measure on which brokers race. A throughput names the cost that decides in its place
// when a generator takes over half of the machine.
type speed struct {
	measure, cost, share measure
}

var (
	produceSpeed = speed{produceThroughput, produceBrokerCPU, produceShare}
	fetchSpeed   = speed{fetchThroughput, fetchBrokerCPU, fetchShare}
	allSpeeds    = []speed{produceSpeed, fetchSpeed, {measure: tailP50}, {measure: tailP99}, {measure: firstRecord}}
)

// lead is how Millrace stands against a peer.
type lead struct {
	by     measure
	factor float64 // above 1 if Millrace is ahead
	clear  bool    // no round of one is within the range of the other
}

func (t table) lead(peer rig.Kind, s speed) (lead, bool) {
	by := s.measure
	for _, kind := range []rig.Kind{rig.Millrace, peer} {
		if share, ok := t.summary(kind, s.share); s.share != "" && ok && share.Median > 50 {
			by = s.cost
		}
	}
	ours, haveOurs := t.summary(rig.Millrace, by)
	theirs, haveTheirs := t.summary(peer, by)
	l := lead{by: by, factor: theirs.Median / ours.Median, clear: ours.Max < theirs.Min || theirs.Max < ours.Min}
	if s.cost != "" && by == s.measure {
		l.factor = 1 / l.factor
	}
	return l, haveOurs && haveTheirs
}

func fasterBy(factor float64, s speed) func(table) (verdict, bool) {
	return func(t table) (verdict, bool) {
		l, ok := t.lead(rig.Kafka, s)
		v := verdict{number(l.factor) + " × Kafka", l.factor >= factor}
		if l.by == s.cost {
			v.shown += ", by broker CPU"
		}
		return v, ok
	}
}

func cheap(m measure) func(table) (verdict, bool) {
	return func(t table) (verdict, bool) {
		toKafka, ok := t.ratio(m)
		v := verdict{number(toKafka) + " × Kafka", toKafka <= 0.5}
		if toLimit, ok := t.ratioTo(bare, m); ok {
			v = verdict{fmt.Sprintf("%s, %s × the limit", v.shown, number(toLimit)), v.met || toLimit <= 1.2}
		}
		return v, ok
	}
}

func nearLimit(m measure) func(table) (verdict, bool) {
	return func(t table) (verdict, bool) {
		ratio, ok := t.ratioTo(bare, m)
		return verdict{number(ratio) + " × the limit", ratio <= 1.5}, ok
	}
}

func addsUnder(percent float64, without rig.Kind) func(table) (verdict, bool) {
	return func(t table) (verdict, bool) {
		ratio, ok := t.ratioTo(without, requestCPU)
		added := 100 * (ratio - 1)
		return verdict{fmt.Sprintf("%+.1f%%", added), added < percent}, ok
	}
}

func linear(t table) (verdict, bool) {
	growth, ok := t.summary(rig.Millrace, costGrowth)
	return verdict{t.cell(rig.Millrace, costGrowth), growth.Median <= growthFactor}, ok
}

// verdicts gives the targets, and for the comparison every race that a peer wins.
func (p *page) verdicts(s *suite, tables []table) {
	p.targets(s.allGoals(), tables)
	if !s.races {
		return
	}
	var losses [][]string
	var races, clearLosses int
	for _, t := range tables {
		for _, peer := range peers {
			for _, race := range allSpeeds {
				l, ok := t.lead(peer, race)
				if !ok {
					continue
				}
				if races++; l.factor >= 1 {
					continue
				}
				margin := "within the spread"
				if l.clear {
					margin, clearLosses = "**beyond the spread**", clearLosses+1
				}
				losses = append(losses, []string{t.id, string(l.by), t.cell(rig.Millrace, l.by), displayNames[peer] + ": " + t.cell(peer, l.by), margin})
			}
		}
	}
	outcome := "met"
	if races == 0 {
		outcome = "not measured"
	} else if clearLosses > 0 {
		outcome = "**missed**"
	}
	p.row("Never slower than a peer beyond the spread", "all", fmt.Sprintf("slower in %d of %d comparisons", clearLosses, races), outcome)
	if len(losses) > 0 {
		p.startTable("Where Millrace loses", "Case", "Measure", "Millrace", "Peer", "Margin")
	}
	for _, loss := range losses {
		p.row(loss...)
	}
	if slices.ContainsFunc(tables, func(t table) bool { return len(t.stopped) > 0 }) {
		p.line("\nA peer did not finish every case. What stopped it is below that case's table.")
	}
}
