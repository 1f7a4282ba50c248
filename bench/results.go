package main

import (
	"time"

	"millrace/bench/stats"
	"millrace/test/rig"
)

// measure is a row of the report: a quantity and its unit.
type measure string

const (
	produceThroughput   measure = "Produce throughput, MB/s"
	produceBrokerCPU    measure = "Produce, broker CPU s/GB"
	produceGeneratorCPU measure = "Produce, generator CPU s/GB"
	produceMemory       measure = "Produce, peak resident MiB"
	fetchThroughput     measure = "Fetch throughput, MB/s"
	fetchBrokerCPU      measure = "Fetch, broker CPU s/GB"
	fetchGeneratorCPU   measure = "Fetch, generator CPU s/GB"
	firstRecord         measure = "Exec to first acknowledged record, ms"
	idleMemory          measure = "Idle resident memory, MiB"
	catchUp             measure = "Last acknowledgement to all replicas complete, ms"
	diskRatio           measure = "Data directory / payload at rest, largest node"
	busyDiskRatio       measure = "Data directory / payload with preallocation, largest node"
	killGap             measure = "Longest gap around kill -9, ms"
	termGap             measure = "Longest gap around SIGTERM, ms"
	quietGap            measure = "Longest gap before a signal, ms"
	idleNodeCPU         measure = "Idle CPU, % of a core, busiest node"
	idleNodeMemory      measure = "Idle resident MiB, largest node"
	steadyP999          measure = "Acknowledgement p99.9 with no rolls, ms"
	rollingP999         measure = "Acknowledgement p99.9 with rolls, ms"
	rollPenalty         measure = "With rolls / without"
	fewThroughput       measure = "Few partitions, MB/s"
	manyThroughput      measure = "Many partitions, MB/s"
	manyShare           measure = "Many / few"
	newThroughput       measure = "Many new partitions, MB/s"
	newShare            measure = "Many new / few"
	fewCPU              measure = "Few partitions, broker CPU s/GB"
	manyCPU             measure = "Many partitions, broker CPU s/GB"
	smallThroughput     measure = "Many partitions and one-record batches, MB/s"
	loneTailP99         measure = "Tailing p99 alone, ms"
	crowdedTailP99      measure = "Tailing p99 beside a replay, ms"
	replayPenalty       measure = "Beside a replay / alone"
	replayThroughput    measure = "Replay throughput, MB/s"
	cleanStart          measure = "Ready after a clean stop, ms"
	cleanStartCPU       measure = "Ready after a clean stop, broker CPU ms"
	crashStart          measure = "Ready after kill -9, ms"
	crashStartCPU       measure = "Ready after kill -9, broker CPU ms"
	unsyncedAge         measure = "Largest unsynced age, s"
	loneRate            measure = "One producer, acknowledgements/s"
	loneFlushRate       measure = "One producer, flush.messages=1, acknowledgements/s"
	crowdRate           measure = "Many producers, acknowledgements/s"
	crowdFlushRate      measure = "Many producers, flush.messages=1, acknowledgements/s"
	classicFirstRecord  measure = "Subscribe to first record, classic protocol, ms"
	consumerFirstRecord measure = "Subscribe to first record, consumer protocol, ms"
	commitRate          measure = "Offset commits per second"
	smallCompaction     measure = "Compacting a tenth of the keys, s"
	largeCompaction     measure = "Compacting all keys, s"
	compactionGrowth    measure = "Time for ten times the data, ratio"
	compactionMemory    measure = "Compaction, peak resident MiB"
	txnRate             measure = "Transactions/s"
	txnP50              measure = "Transaction p50, ms"
	txnP99              measure = "Transaction p99, ms"
	txnP999             measure = "Transaction p99.9, ms"
	txnBrokerCPU        measure = "Broker CPU ms per transaction"
	txnGeneratorCPU     measure = "Generator CPU ms per transaction"
	requestRate         measure = "Produce requests/s"
	requestCPU          measure = "Produce, broker CPU µs per request"
	produceShare        measure = "Produce, generator's % of the machine"
	fetchShare          measure = "Fetch, generator's % of the machine"
	ownMemory           measure = "Peak resident MiB, mapped files aside"
	compilerShare       measure = "JVM's compiler, % of broker CPU"
	deletionRate        measure = "Deleted by retention, MB/s"
	offeredRate         measure = "Offered load, requests/s"
	tailP50             measure = "End-to-end p50, ms"
	tailP99             measure = "End-to-end p99, ms"
	tailP999            measure = "End-to-end p99.9, ms"
	tailCPU             measure = "Broker CPU s/GB delivered"
	baseCost            measure = "Broker CPU ms to write and read it"
	grownCost           measure = "The same at ten times the size"
	costGrowth          measure = "Ten times / once"
	ackP50              measure = "Acknowledgement p50, ms"
	ackP99              measure = "Acknowledgement p99, ms"
	ackP999             measure = "Acknowledgement p99.9, ms"
	syncedShare         measure = "Commits that waited for a sync, %"
	leadersMoved        measure = "Leaders on the node that is killed"
	leaderMoveTime      measure = "kill -9 until every partition has a serving leader, ms"
	createTime          measure = "CreateTopics until all is in sync, s"
	createCPU           measure = "Creation, CPU s of all nodes"
	fillTime            measure = "Writing a record to each partition, s"
	peakNodeMemory      measure = "Peak resident MiB so far, largest node"
	rejoinTime          measure = "Start of the killed node until it is in sync and leads its share, s"
	clusterStopTime     measure = "SIGTERM until every node has exited, s"
	clusterRestartTime  measure = "SIGTERM of every node until all is in sync again, s"
	worstGrowth         measure = "Largest growth / growth in partitions"
	bystanderGap        measure = "The bystander's longest wait, ms"
	downLines           measure = "Times that a live node was called down"
	healthyTime         measure = "Until healthy, s"
)

// rowOrder is the order of a table's rows.
var rowOrder = []measure{
	requestRate, requestCPU, produceThroughput, produceBrokerCPU, produceGeneratorCPU, produceShare, produceMemory, deletionRate,
	fetchThroughput, fetchBrokerCPU, fetchGeneratorCPU, fetchShare,
	ackP50, ackP99, ackP999, syncedShare,
	offeredRate, tailP50, tailP99, tailP999, tailCPU, ownMemory, compilerShare, baseCost, grownCost, costGrowth,
	firstRecord, idleMemory,
	createTime, createCPU, fillTime, peakNodeMemory,
	catchUp, busyDiskRatio, diskRatio, killGap, termGap, quietGap, idleNodeCPU, idleNodeMemory, leadersMoved, leaderMoveTime,
	rejoinTime, clusterStopTime, clusterRestartTime, bystanderGap, downLines, healthyTime,
	growingMeasures[createTime], growingMeasures[idleNodeMemory], growingMeasures[leaderMoveTime],
	growingMeasures[rejoinTime], growingMeasures[clusterRestartTime], worstGrowth,
	steadyP999, rollingP999, rollPenalty, fewThroughput, manyThroughput, manyShare, newThroughput, newShare, fewCPU, manyCPU, smallThroughput,
	loneTailP99, crowdedTailP99, replayPenalty, replayThroughput, cleanStart, cleanStartCPU, crashStart, crashStartCPU, unsyncedAge,
	loneRate, loneFlushRate, crowdRate, crowdFlushRate,
	classicFirstRecord, consumerFirstRecord, commitRate, smallCompaction, largeCompaction, compactionGrowth, compactionMemory,
	txnRate, txnP50, txnP99, txnP999, txnBrokerCPU, txnGeneratorCPU,
}

// figures is what one broker scored in one round.
type figures map[measure]float64

func (f figures) setPercentiles(p50, p99, p999 measure, latencies []time.Duration) {
	p := stats.PercentilesOf(latencies)
	f[p50], f[p99], f[p999] = milliseconds(p.P50), milliseconds(p.P99), milliseconds(p.P999)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// table holds the measured rounds of one case.
type table struct {
	id      string // a later run of the same case replaces it
	title   string
	rounds  map[rig.Kind][]figures
	stopped map[rig.Kind]string // what kept a peer from finishing
}

func newTable(id, title string) table {
	return table{id: id, title: title, rounds: map[rig.Kind][]figures{}, stopped: map[rig.Kind]string{}}
}

// summary reports false if the broker was not run, or not measured in this way.
func (t table) summary(kind rig.Kind, m measure) (stats.Summary, bool) {
	var values []float64
	for _, round := range t.rounds[kind] {
		if value, ok := round[m]; ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return stats.Summary{}, false
	}
	return stats.Summarize(values), true
}

// ratio is Millrace's median over Kafka's, if both were measured.
func (t table) ratio(m measure) (float64, bool) { return t.ratioTo(rig.Kafka, m) }

func (t table) ratioTo(peer rig.Kind, m measure) (float64, bool) {
	ours, haveOurs := t.summary(rig.Millrace, m)
	theirs, haveTheirs := t.summary(peer, m)
	return ours.Median / theirs.Median, haveOurs && haveTheirs
}
