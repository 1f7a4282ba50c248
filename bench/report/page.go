package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"millrace/test/rig"
)

// Layout says how a suite's tables are shown.
type Layout struct {
	Name    string
	Rows    []Measure // in order
	Targets []Target
	Plots   []Plot
	// AfterTargets, if set, may add rows to the table of targets, and sections after it.
	AfterTargets func(*Page, []Table)
}

// Page builds Markdown.
type Page struct{ strings.Builder }

// Line adds a line.
func (p *Page) Line(format string, args ...any) { p.WriteString(fmt.Sprintf(format, args...) + "\n") }

// Row adds a row to the last table.
func (p *Page) Row(cells ...string) { p.Line("| %s |", strings.Join(cells, " | ")) }

// StartTable adds a heading and a table's first row.
func (p *Page) StartTable(title string, columns ...string) {
	p.Line("\n### %s\n", title)
	p.Row(columns...)
	p.Line("|---%s|", strings.Repeat("|---:", len(columns)-1))
}

// Results adds a case's table, with those of the rows that have a figure.
func (p *Page) Results(t Table, rows []Measure) {
	brokers, variants := KindsOf(t.Rounds)
	columns := []string{"Measure"}
	for _, kind := range brokers {
		columns = append(columns, Names[kind])
	}
	paired := slices.Contains(brokers, rig.Millrace) && slices.Contains(brokers, rig.Kafka)
	if paired {
		columns = append(columns, "Millrace / Kafka")
	}
	for _, kind := range variants {
		columns = append(columns, "`"+string(kind)+"`")
	}
	p.StartTable(t.Title, columns...)
	for _, m := range rows {
		cells := []string{string(m)}
		for _, kind := range brokers {
			cells = append(cells, t.Cell(kind, m))
		}
		if ratio, ok := t.Ratio(rig.Kafka, m); ok {
			cells = append(cells, Number(ratio))
		} else if paired {
			cells = append(cells, "")
		}
		for _, kind := range variants {
			cells = append(cells, t.Cell(kind, m))
		}
		if strings.Join(cells[1:], "") != "" {
			p.Row(cells...)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(t.Stopped)) {
		p.Line("\n**%s did not finish this case:** `%s`", Names[kind], strings.ReplaceAll(t.Stopped[kind], "`", "'"))
	}
}

// Number shows three significant digits, or all of the whole part.
func Number(v float64) string {
	decimals := 0
	if v > 0 && v < 100 {
		decimals = 2 - int(math.Floor(math.Log10(v)))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
