package compare

import (
	"context"
	"strings"
	"time"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/peer"
	"millrace/bench/report"
	"millrace/test/rig"
)

func (c benchCase) usesTools() bool { return strings.HasPrefix(c.name, "tools") }

// prepareTools takes the rates from the tools' own output. Their runs are bounded by a count, so a short run comes first.
// It finds the count that lasts a round, and gives the records that the consumer reads.
func prepareTools(ctx context.Context, r *caseRun, kind rig.Kind) (_ roundFunc, err error) {
	cold := r.tools == nil
	if cold {
		if r.tools, err = peer.StartTools(r.Dir); err != nil {
			return nil, err
		}
	}
	t := toolsRun{r, r.subject(kind), r.topicFor(kind)}
	if cold { // the tools' own JVM
		err = r.warm(host.Processes{r.tools.ID()}, r.options.sustainedTime/2, func() error {
			_, err := t.writeAndRead(ctx, report.Figures{})
			return err
		})
	}
	return func() (report.Figures, error) {
		f := report.Figures{}
		perSecond, err := t.writeAndRead(ctx, f)
		if err != nil {
			return nil, err
		}
		return f, t.sub.WithTopic(ctx, t.work.partitions, t.work.settings, func(topic *load.Topic) error {
			return t.sustain(ctx, topic, perSecond, f)
		})
	}, err
}

// toolsRun is Kafka's perf-test tools on one broker.
type toolsRun struct {
	run  *caseRun
	sub  *harness.Subject
	work workload
}

// meter's Elapsed is the time that the tool's own rate implies, which leaves out its start.
func (t toolsRun) meter(records int, tool func() (perSecond float64, err error)) (harness.Cost, error) {
	var perSecond float64
	c, err := harness.Meter(t.sub.Processes(), t.run.tools.ID(), func() (_ load.Result, err error) {
		perSecond, err = tool()
		return load.Result{Bytes: int64(records * t.work.RecordBytes)}, err
	})
	c.Elapsed = time.Duration(float64(records) / perSecond * float64(time.Second))
	return c, err
}

func (t toolsRun) produce(ctx context.Context, topic *load.Topic, records int) (harness.Cost, error) {
	return t.meter(records, func() (float64, error) {
		return t.run.tools.Produce(ctx, topic.Addr, topic.Name, records, t.work.RecordBytes, t.work.BatchBytes)
	})
}

// writeAndRead records the consumer's figures, and returns the producer's records per second.
func (t toolsRun) writeAndRead(ctx context.Context, f report.Figures) (perSecond float64, err error) {
	records := 400_000 / len(t.sub.Nodes)
	if t.work.BatchBytes == 0 {
		records = 30_000
	}
	records = t.run.options.scaled(records)
	err = t.sub.WithTopic(ctx, t.work.partitions, t.work.settings, func(topic *load.Topic) error {
		written, err := t.produce(ctx, topic, records)
		if err != nil {
			return err
		}
		perSecond = float64(records) / written.Elapsed.Seconds()
		read, err := t.meter(records, func() (float64, error) { return t.run.tools.Consume(ctx, topic.Addr, topic.Name, records) })
		if t.work.BatchBytes > 0 {
			read.Record(f, fetchThroughput, fetchBrokerCPU, fetchGeneratorCPU)
		}
		return err
	})
	return perSecond, err
}

// sustain runs the producer again if its first run has ended early.
func (t toolsRun) sustain(ctx context.Context, topic *load.Topic, perSecond float64, f report.Figures) error {
	var total harness.Cost
	var sent int
	for left := t.run.options.sustainedTime; left > 0; left = t.run.options.sustainedTime - total.Elapsed {
		records := int(perSecond * (left + time.Second).Seconds())
		c, err := t.produce(ctx, topic, records)
		if err != nil {
			return err
		}
		total.Add(c)
		sent += records
	}
	t.run.recordProduce(f, total, int64(sent))
	return nil
}
