package report

import (
	"cmp"
	"slices"

	"millrace/test/rig"
)

// Target is a result that Millrace aims for.
type Target struct {
	text  string
	judge Judge
	cases []string
}

// NewTarget returns a target for the given cases, or else for every case that measures it.
func NewTarget(text string, judge Judge, cases ...string) Target { return Target{text, judge, cases} }

// Judge decides a target in one case. If the case did not measure it, ok is false.
type Judge func(Table) (shown string, met, ok bool)

// Bound reports whether a figure is good enough.
type Bound func(float64) bool

// AtLeast is met by the limit and above.
func AtLeast(limit float64) Bound { return func(v float64) bool { return v >= limit } }

// AtMost is met by the limit and below.
func AtMost(limit float64) Bound { return func(v float64) bool { return v <= limit } }

// Under is met below the limit.
func Under(limit float64) Bound { return func(v float64) bool { return v < limit } }

// Median judges Millrace's median.
func Median(m Measure, bound Bound) Judge { return MedianOf(rig.Millrace, m, bound) }

// MedianOf judges a variant's median.
func MedianOf(kind rig.Kind, m Measure, bound Bound) Judge {
	return func(t Table) (string, bool, bool) {
		summary, ok := t.Summary(kind, m)
		return Number(summary.Median), bound(summary.Median), ok
	}
}

// RatioTo judges Millrace's median over another's.
func RatioTo(other rig.Kind, m Measure, bound Bound) Judge {
	return RatioOf(rig.Millrace, other, m, bound)
}

// RatioOf judges a variant's median over another's.
func RatioOf(kind, other rig.Kind, m Measure, bound Bound) Judge {
	return func(t Table) (string, bool, bool) {
		ratio, ok := t.ratioOf(kind, other, m)
		return Number(ratio) + " × " + cmp.Or(Names[other], "`"+string(other)+"`"), bound(ratio), ok
	}
}

// Verdict words the outcome of a target.
func Verdict(met, measured bool) string {
	switch {
	case !measured:
		return "not measured"
	case met:
		return "met"
	default:
		return "**missed**"
	}
}

// Targets adds a table with a row for each target in each case.
func (p *Page) Targets(l Layout, tables []Table) {
	p.StartTable("Targets", "Target", "Case", "Measured", "Verdict")
	for _, target := range l.Targets {
		var measured []string
		for _, t := range tables {
			shown, met, ok := target.judge(t)
			if ok && (target.cases == nil || slices.Contains(target.cases, t.ID)) {
				measured = append(measured, t.ID)
				p.Row(target.text, t.ID, shown, Verdict(met, true))
			}
		}
		expected := target.cases
		if expected == nil && measured == nil {
			expected = []string{""}
		}
		for _, id := range expected {
			if !slices.Contains(measured, id) {
				p.Row(target.text, id, "", Verdict(false, false))
			}
		}
	}
	if l.AfterTargets != nil {
		l.AfterTargets(p, tables)
	}
}
