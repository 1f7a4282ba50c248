// Package harness is what the benchmark's suites share: the command line, brokers under measurement, the meter that
// times a run, and the session that has brokers take turns. It knows no suite. Nothing here is safe for concurrent use.
package harness

import (
	"context"
	"flag"

	"millrace/bench/report"
)

// Suite is a set of cases with its own flags, rows and targets.
type Suite struct {
	report.Layout
	Phases []string // the parts that can be run alone, in order

	FixedShapes  bool // its cases set their own sizes, so it has no flags for them
	MillraceOnly bool // its targets need no peer

	// Configure changes defaults and adds flags. The function that it returns is called once they are parsed.
	Configure func(*Options, *flag.FlagSet) Run
}

// Run measures a suite, and adds a table to the session for each case.
type Run func(context.Context, *Session) error

// The measures that several suites have.
const (
	ProduceThroughput   report.Measure = "Produce throughput, MB/s"
	ProduceBrokerCPU    report.Measure = "Produce, broker CPU s/GB"
	ProduceGeneratorCPU report.Measure = "Produce, generator CPU s/GB"
	CatchUp             report.Measure = "Last acknowledgement to all replicas complete, ms"
	IdleNodeCPU         report.Measure = "Idle CPU, % of a core, busiest node"
	IdleNodeMemory      report.Measure = "Idle resident MiB, largest node"
	KillGap             report.Measure = "Longest gap around kill -9, ms"
	LeaderMoveTime      report.Measure = "kill -9 until every partition has a serving leader, ms"
)
