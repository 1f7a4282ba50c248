// Package report holds what the benchmark has measured, judges it against targets, and renders it as Markdown and SVG.
// It keeps the latest run of every case in bench/results.json, and draws bench/RESULTS.md from that. It runs no broker.
package report

import (
	"fmt"
	"maps"
	"slices"

	"millrace/bench/stats"
	"millrace/test/rig"
)

// What can be measured besides Millrace and Kafka. A kind of the form NAME=VALUE is a variant: Millrace with that setting changed.
const (
	RocketMQ      rig.Kind = "rocketmq"
	NATS          rig.Kind = "nats"
	Nisshi        rig.Kind = "nisshi"
	Disk          rig.Kind = "disk"           // write and fdatasync, with no socket
	Bare          rig.Kind = "bare"           // the programs of package limit
	FlushingKafka rig.Kind = "kafka-flushing" // the same process as Kafka, with flush.messages=1 on its topic
	Baseline      rig.Kind = "baseline"       // another Millrace binary
	MirrorMaker   rig.Kind = "mirrormaker"
)

var columnOrder = []rig.Kind{rig.Millrace, rig.Kafka, RocketMQ, NATS, Nisshi, Bare, Disk, FlushingKafka, Baseline, MirrorMaker}

// Names are the headings of the kinds that are not variants.
var Names = map[rig.Kind]string{
	rig.Millrace: "Millrace", rig.Kafka: "Kafka", RocketMQ: "RocketMQ", NATS: "NATS", Nisshi: "Nisshi", Bare: "Bare limit", Disk: "Disk",
	FlushingKafka: "Kafka, `flush.messages=1`", Baseline: "Baseline", MirrorMaker: "MirrorMaker 2",
}

// KindsOf sorts a map's keys into brokers and variants, each in the order of the columns.
func KindsOf[V any](all map[rig.Kind]V) (brokers, variants []rig.Kind) {
	for _, kind := range columnOrder {
		if _, ok := all[kind]; ok {
			brokers = append(brokers, kind)
		}
	}
	return brokers, slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(kind rig.Kind) bool { return Names[kind] != "" })
}

// Measure is a row of a table: a quantity and its unit. It is also the figure's key in results.json.
type Measure string

// Unreported takes a figure that no row shows.
const Unreported Measure = ""

// Figures is what one broker scored in one round.
type Figures map[Measure]float64

// Table holds the measured rounds of one case.
type Table struct {
	ID      string                 `json:"id"` // a later run of the same case replaces it
	Title   string                 `json:"title"`
	Command string                 `json:"command"`
	Date    string                 `json:"date"`
	Rounds  map[rig.Kind][]Figures `json:"rounds"`
	Stopped map[rig.Kind]string    `json:"stopped,omitempty"` // what kept a peer from finishing
}

// NewTable returns a table with no rounds.
func NewTable(id, title string) Table {
	return Table{ID: id, Title: title, Rounds: map[rig.Kind][]Figures{}, Stopped: map[rig.Kind]string{}}
}

// Summary reduces a broker's rounds. It reports false if none has the measure.
func (t Table) Summary(kind rig.Kind, m Measure) (stats.Summary, bool) {
	var values []float64
	for _, round := range t.Rounds[kind] {
		if value, ok := round[m]; ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return stats.Summary{}, false
	}
	return stats.Summarize(values), true
}

// Ratio is Millrace's median over another's, if both were measured.
func (t Table) Ratio(other rig.Kind, m Measure) (float64, bool) {
	return t.ratioOf(rig.Millrace, other, m)
}

func (t Table) ratioOf(kind, other rig.Kind, m Measure) (float64, bool) {
	ours, haveOurs := t.Summary(kind, m)
	theirs, haveTheirs := t.Summary(other, m)
	return ours.Median / theirs.Median, haveOurs && haveTheirs
}

// Cell shows a broker's median, with the lowest and highest round in brackets.
func (t Table) Cell(kind rig.Kind, m Measure) string {
	s, ok := t.Summary(kind, m)
	if !ok {
		return ""
	}
	if s.Min == s.Max {
		return Number(s.Median)
	}
	return fmt.Sprintf("%s (%s–%s)", Number(s.Median), Number(s.Min), Number(s.Max))
}
