package main

import "millrace/test/rig"

// target is a promise about one of Millrace's medians, in every case that measures it.
type target struct {
	text    string
	measure measure
	toKafka bool // judge the ratio to Kafka's median
	met     func(float64) bool
}

func atLeastKafka(ratio float64) bool { return ratio >= 1 }

func (g target) value(t table) (float64, bool) {
	if g.toKafka {
		return t.ratio(g.measure)
	}
	summary, ok := t.summary(rig.Millrace, g.measure)
	return summary.Median, ok
}

func (p *page) targets(targets []target, tables []table) {
	p.startTable("Targets", "Target", "Case", "Measured", "Verdict")
	for _, g := range targets {
		measured := false
		for _, t := range tables {
			value, ok := g.value(t)
			if !ok {
				continue
			}
			measured = true
			shown, verdict := number(value), "**missed**"
			if g.toKafka {
				shown += " × Kafka"
			}
			if g.met(value) {
				verdict = "met"
			}
			p.row(g.text, t.title, shown, verdict)
		}
		if !measured {
			p.row(g.text, "", "", "not measured")
		}
	}
}
