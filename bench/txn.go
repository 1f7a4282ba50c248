package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"time"

	"millrace/bench/load"
	"millrace/test/rig"
)

const (
	phaseOneNode    phase = "one"
	phaseThreeNodes phase = "three"

	// warmUpProducers keep every thread of a broker busy.
	warmUpProducers = 16
)

var txnSuite = suite{
	name:      "txn",
	phases:    []phase{phaseOneNode, phaseThreeNodes},
	configure: configureTxn, measure: measureTxn, method: describeTxn,
	targets: []target{
		{"Small transactions at least 1.5 times Kafka's", txnRate, true, func(ratio float64) bool { return ratio >= 1.5 }},
	},
}

type txnOptions struct {
	producers        []int // one case each
	duration, warmUp time.Duration
}

func configureTxn(o *options, flags *flag.FlagSet) {
	o.txn.producers = []int{1, 16}
	o.warmUpRequests, o.recordBytes = 0, 100
	// Kafka answers EndTxn before it has written the markers, and by default makes a write that comes
	// too soon wait 20 ms. That pause would be most of what is measured.
	o.settings[rig.Kafka]["add.partitions.to.txn.retry.backoff.ms"] = "1"
	flags.Func("producers", fmt.Sprintf("`list` of numbers of producers, one case each (default %v)", o.txn.producers), countsFlag(&o.txn.producers))
	flags.DurationVar(&o.txn.duration, "txn-time", 1500*time.Millisecond, "length of one run")
	flags.DurationVar(&o.txn.warmUp, "warm-up-time", 25*time.Second, "length of a first run on Kafka, for the JVM's compiler")
}

func countsFlag(counts *[]int) func(string) error {
	return func(list string) error {
		*counts = nil
		for text := range strings.SplitSeq(list, ",") {
			n, err := strconv.Atoi(text)
			if err != nil || n < 1 {
				return errors.New("want positive numbers, such as 1,16")
			}
			*counts = append(*counts, n)
		}
		return nil
	}
}

func measureTxn(ctx context.Context, s *session) error {
	o := s.options
	warm := func(sub *subject) error {
		if err := warmCompiler(ctx, o, sub); err != nil || sub.kind != rig.Kafka {
			return err
		}
		_, err := measureTransactions(ctx, o, sub, warmUpProducers, o.txn.warmUp)
		return err
	}
	for _, size := range o.phases {
		if o.nodes = 1; size == phaseThreeNodes {
			o.nodes = 3
		}
		err := s.withSubjects(o.brokers, warm, func(subjects runningSubjects) error {
			for _, producers := range o.txn.producers {
				err := s.compare(fmt.Sprintf("%d node(s), %d producer(s)", o.nodes, producers), subjects, o.warmUpRounds,
					func(sub *subject) (figures, error) {
						return measureTransactions(ctx, o, sub, producers, o.txn.duration)
					})
				if err != nil {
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

func measureTransactions(ctx context.Context, o *options, s *subject, producers int, duration time.Duration) (figures, error) {
	f := figures{}
	return f, s.withTopic(ctx, o.partitions, func(topic *load.Topic) error {
		w, err := load.NewTransactors(ctx, topic, producers, int(o.recordBytes))
		if err != nil {
			return err
		}
		defer w.Close()
		c, err := meter(ctx, s, func() (load.Result, error) { return w.Run(ctx, duration) })
		if err != nil {
			return err
		}
		count := float64(len(c.Latencies))
		f[txnRate] = count / c.elapsed.Seconds()
		f[txnBrokerCPU], f[txnGeneratorCPU] = milliseconds(c.brokerCPU)/count, milliseconds(c.generatorCPU)/count
		f.setPercentiles(txnP50, txnP99, txnP999, c.Latencies)
		return w.Verify(ctx)
	})
}

func describeTxn(p *page, o *options) {
	p.line("- Transactions: each producer is a franz-go client that, for %v, writes a record of %v to each of %d partitions out of %d, "+
		"commits, and begins again. It retries CONCURRENT_TRANSACTIONS after %v. Every node has a replica, and CPU is that of all nodes. "+
		"Kafka is first warmed by %d such producers for %v.",
		o.txn.duration, o.recordBytes, load.TransactionRecords, o.partitions, load.ConcurrentBackoff, warmUpProducers, o.txn.warmUp)
	p.line("- Each run has a new topic, in which every producer first aborts a transaction. " +
		"Under read_committed it must then show each committed record once and in order, and no other.")
}
