package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"millrace/test/rig"
)

var displayNames = map[rig.Kind]string{
	rig.Millrace: "Millrace", rig.Kafka: "Kafka", rocketMQ: "RocketMQ", nats: "NATS", bare: "Bare limit",
	flushingKafka: "Kafka, `flush.messages=1`", baseline: "Baseline",
}

// page builds Markdown.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { p.WriteString(fmt.Sprintf(format, args...) + "\n") }

func (p *page) row(cells ...string) { p.line("| %s |", strings.Join(cells, " | ")) }

func (p *page) startTable(title string, columns ...string) {
	p.line("\n### %s\n", title)
	p.row(columns...)
	p.line("|---%s|", strings.Repeat("|---:", len(columns)-1))
}

func (p *page) results(t table) {
	brokers, variants := kindsOf(t.rounds)
	columns := []string{"Measure"}
	for _, kind := range brokers {
		columns = append(columns, displayNames[kind])
	}
	paired := slices.Contains(brokers, rig.Millrace) && slices.Contains(brokers, rig.Kafka)
	if paired {
		columns = append(columns, "Millrace / Kafka")
	}
	for _, kind := range variants {
		columns = append(columns, "`"+string(kind)+"`")
	}
	p.startTable(t.title, columns...)
	for _, m := range rowOrder {
		cells := []string{string(m)}
		for _, kind := range brokers {
			cells = append(cells, t.cell(kind, m))
		}
		if ratio, ok := t.ratio(m); ok {
			cells = append(cells, number(ratio))
		} else if paired {
			cells = append(cells, "")
		}
		for _, kind := range variants {
			cells = append(cells, t.cell(kind, m))
		}
		if strings.Join(cells[1:], "") != "" {
			p.row(cells...)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(t.stopped)) {
		p.line("\n**%s did not finish this case:** `%s`", displayNames[kind], strings.ReplaceAll(t.stopped[kind], "`", "'"))
	}
}

func (t table) cell(kind rig.Kind, m measure) string {
	s, ok := t.summary(kind, m)
	if !ok {
		return ""
	}
	if s.Min == s.Max {
		return number(s.Median)
	}
	return fmt.Sprintf("%s (%s–%s)", number(s.Median), number(s.Min), number(s.Max))
}

// number shows three significant digits, or all of the whole part.
func number(v float64) string {
	decimals := 0
	if v > 0 && v < 100 {
		decimals = 2 - int(math.Floor(math.Log10(v)))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
