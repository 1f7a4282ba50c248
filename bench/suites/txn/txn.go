// Package txn is the suite of small transactions, on one node and on three.
package txn

import (
	"context"
	"flag"
	"fmt"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

const (
	rate          report.Measure = "Transactions/s"
	p50           report.Measure = "Transaction p50, ms"
	p99           report.Measure = "Transaction p99, ms"
	p999          report.Measure = "Transaction p99.9, ms"
	brokerCPU     report.Measure = "Broker CPU ms per transaction"
	compilerShare report.Measure = "JVM's compiler, % of broker CPU"
	generatorCPU  report.Measure = "Generator CPU ms per transaction"
)

// Suite is `bench txn`. Its phases are numbers of nodes.
var Suite = harness.Suite{
	Phases: []string{"one", "three"}, Configure: configure,
	Layout: report.Layout{
		Name: "txn", Rows: []report.Measure{rate, p50, p99, p999, brokerCPU, generatorCPU, compilerShare},
		Targets: []report.Target{
			report.NewTarget("Small transactions at least 1.5 times Kafka's", report.RatioTo(rig.Kafka, rate, report.AtLeast(1.5))),
		},
	},
}

type suite struct {
	*harness.Options
	producers []int // one case each
	runTime   time.Duration
}

func configure(o *harness.Options, flags *flag.FlagSet) harness.Run {
	o.RecordBytes, o.Rounds, o.WarmUpRounds, o.WarmTime = 100, 1, 0, 45*time.Second
	// Kafka answers EndTxn before it has written the markers, and by default makes a write that comes
	// too soon wait 20 ms. That pause would be most of what is measured.
	o.Settings[rig.Kafka]["add.partitions.to.txn.retry.backoff.ms"] = "1"
	s := &suite{Options: o, producers: []int{1, 16}, runTime: 30 * time.Second}
	harness.CountsFlag(flags, &s.producers, "producers", "numbers of producers")
	harness.DurationFlag(flags, &s.runTime, time.Hour, "txn-time", "of one run")
	return s.run
}

func (s *suite) run(ctx context.Context, session *harness.Session) error {
	warm := func(sub *harness.Subject) error {
		const producers = 16 // enough to keep every thread busy
		_, err := harness.WarmUntilCompiled(sub.Processes(), s.WarmTime*time.Duration(len(sub.Nodes)), func() error {
			_, err := s.measure(ctx, sub, producers, s.runTime/6)
			return err
		})
		return err
	}
	for _, phase := range s.Phases {
		nodes := map[string]int{"one": 1, "three": 3}[phase]
		err := session.WithSubjects(s.Brokers, nodes, warm, func(subjects harness.Subjects) error {
			for _, producers := range s.producers {
				title := fmt.Sprintf("%d node(s), %d producer(s)", nodes, producers)
				round := func(sub *harness.Subject) (report.Figures, error) { return s.measure(ctx, sub, producers, s.runTime) }
				if err := session.Compare(ctx, title, subjects, s.WarmUpRounds, round); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *suite) measure(ctx context.Context, sub *harness.Subject, producers int, duration time.Duration) (report.Figures, error) {
	f := report.Figures{}
	return f, sub.WithTopic(ctx, s.Partitions, nil, func(topic *load.Topic) error {
		w, err := load.NewTransactors(ctx, topic, producers, int(s.RecordBytes))
		if err != nil {
			return err
		}
		defer w.Close()
		c, err := sub.Meter(ctx, func() (load.Result, error) { return w.Run(ctx, duration) })
		if err != nil {
			return err
		}
		count := float64(len(c.Latencies))
		f[rate] = count / c.Elapsed.Seconds()
		f[brokerCPU], f[generatorCPU] = harness.Milliseconds(c.BrokerCPU)/count, harness.Milliseconds(c.GeneratorCPU)/count
		if c.CompilerCPU > 0 {
			f[compilerShare] = 100 * float64(c.CompilerCPU) / float64(c.BrokerCPU)
		}
		harness.RecordPercentiles(f, p50, p99, p999, stats.PercentilesOf(c.Latencies))
		return w.Verify(ctx)
	})
}
