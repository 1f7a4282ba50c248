package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"millrace/test/rig"
)

var displayNames = map[rig.Kind]string{rig.Millrace: "Millrace", rig.Kafka: "Kafka"}

// page builds Markdown.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { p.WriteString(fmt.Sprintf(format, args...) + "\n") }

func (p *page) row(cells ...string) { p.line("| %s |", strings.Join(cells, " | ")) }

func (p *page) startTable(title string, columns ...string) {
	p.line("\n## %s\n", title)
	p.row(columns...)
	p.line("|---%s|", strings.Repeat("|---:", len(columns)-1))
}

func (p *page) results(t table) {
	brokers := slices.DeleteFunc(slices.Clone(allBrokers), func(kind rig.Kind) bool { return t.rounds[kind] == nil })
	columns := []string{"Measure"}
	for _, kind := range brokers {
		columns = append(columns, displayNames[kind])
	}
	if slices.Equal(brokers, allBrokers) {
		columns = append(columns, "Millrace / Kafka")
	}
	p.startTable(t.title, columns...)
	for _, m := range rowOrder {
		cells := []string{string(m)}
		for _, kind := range brokers {
			if s, ok := t.summary(kind, m); ok {
				cells = append(cells, fmt.Sprintf("%s (%s–%s)", number(s.Median), number(s.Min), number(s.Max)))
			}
		}
		if ratio, ok := t.ratio(m); ok {
			cells = append(cells, number(ratio))
		}
		if len(cells) > 1 {
			p.row(cells...)
		}
	}
}

// number shows three significant digits, or all of the whole part.
func number(v float64) string {
	decimals := 0
	if v > 0 && v < 100 {
		decimals = 2 - int(math.Floor(math.Log10(v)))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
