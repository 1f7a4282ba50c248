package main

import (
	"slices"

	"millrace/test/rig"
)

// target is a promise about one of Millrace's medians, in every case that measures it.
type target struct {
	text    string
	measure measure
	toKafka bool // judge the ratio to Kafka's median
	met     func(float64) bool
}

func atLeastKafka(ratio float64) bool { return ratio >= 1 }

func atMost(limit float64) func(float64) bool { return func(v float64) bool { return v <= limit } }

// goal is a promise that takes more than one median to judge, or that holds for some cases only.
type goal struct {
	text  string
	cases []string // nil means every case that measures it
	judge func(table) (v verdict, measured bool)
}

type verdict struct {
	shown string
	met   bool
}

func (g target) in(cases ...string) goal {
	return goal{g.text, cases, func(t table) (verdict, bool) {
		if g.toKafka {
			ratio, ok := t.ratio(g.measure)
			return verdict{number(ratio) + " × Kafka", g.met(ratio)}, ok
		}
		summary, ok := t.summary(rig.Millrace, g.measure)
		return verdict{number(summary.Median), g.met(summary.Median)}, ok
	}}
}

func (s *suite) allGoals() []goal {
	goals := slices.Clone(s.goals)
	for _, g := range s.targets {
		goals = append(goals, g.in())
	}
	return goals
}

func (p *page) targets(goals []goal, tables []table) {
	p.startTable("Targets", "Target", "Case", "Measured", "Verdict")
	for _, g := range goals {
		missing, measured := slices.Clone(g.cases), false
		for _, t := range tables {
			v, ok := g.judge(t)
			if !ok || g.cases != nil && !slices.Contains(g.cases, t.id) {
				continue
			}
			missing, measured = slices.DeleteFunc(missing, func(id string) bool { return id == t.id }), true
			outcome := "**missed**"
			if v.met {
				outcome = "met"
			}
			p.row(g.text, t.id, v.shown, outcome)
		}
		if !measured && g.cases == nil {
			missing = []string{""}
		}
		for _, id := range missing {
			p.row(g.text, id, "", "not measured")
		}
	}
}
