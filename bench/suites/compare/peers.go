package compare

import (
	"context"
	"errors"
	"os"
	"strings"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/limit"
	"millrace/bench/load"
	"millrace/bench/peer"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

// requestBatches is how many batches the generator puts in a request to a single broker.
func (w workload) requestBatches() int {
	_, batchBytes := w.Sizes()
	return min(w.partitions, max(1, w.RequestBytes/batchBytes))
}

func (r *caseRun) measureBare(ctx context.Context) (f report.Figures, err error) {
	dir, err := os.MkdirTemp(r.Dir, "bare-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	o, client := r.options, limit.NewClient(r.work.Connections)
	_, batchBytes := r.work.Sizes()
	if err := host.Flush(dir); err != nil {
		return nil, err
	}
	written, err := meterBare(ctx, dir, limit.Receiver, client, func(addr string) error {
		return client.Write(ctx, addr, r.work.requestBatches()*batchBytes, load.MaxInFlight, o.roundTime)
	})
	if err != nil {
		return nil, err
	}
	var read harness.Cost
	for range 2 { // as with a broker, the first reading is not the one that is timed
		read, err = meterBare(ctx, dir, limit.Sender, client, func(addr string) error {
			return client.Read(ctx, addr, int(o.FetchBytes)*r.work.partitions/r.work.Connections)
		})
		if err != nil {
			return nil, err
		}
	}
	f = report.Figures{}
	r.recordProduce(f, written, 0)
	recordFetch(f, read)
	return f, nil
}

func meterBare(ctx context.Context, dir, program string, client *limit.Client, run func(addr string) error) (harness.Cost, error) {
	self, err := os.Executable()
	if err != nil {
		return harness.Cost{}, err
	}
	p, err := peer.Start(dir, program, self, program, dir)
	if err != nil {
		return harness.Cost{}, err
	}
	defer p.Close()
	addr, err := p.Answer(ctx)
	if err != nil {
		return harness.Cost{}, err
	}
	return harness.Meter(host.Processes{p.ID()}, host.Self(), func() (load.Result, error) {
		err := run(addr)
		return load.Result{Bytes: client.Bytes()}, err
	})
}

// peerMeter meters a run that counts its records.
type peerMeter func(run func() (records int64, err error)) (c harness.Cost, records int64, err error)

// openPeer gives RocketMQ or NATS a topic for the case.
func (r *caseRun) openPeer(ctx context.Context, b *peer.Broker) (peerMeter, error) {
	batchRecords, batchBytes := r.work.Sizes()
	server := host.Processes{b.Server()}
	measured := func(run func() (int64, error)) (c harness.Cost, records int64, err error) {
		if err := harness.Quiesce(ctx, r.Dir, server); err != nil {
			return c, 0, err
		}
		c, err = harness.Meter(server, b.Driver(), func() (_ load.Result, err error) {
			records, err = run()
			return load.Result{Bytes: records / int64(batchRecords) * int64(batchBytes)}, err
		})
		return c, records, err
	}
	return measured, b.Open(ctx, peer.Shape{
		Partitions: r.work.partitions, Connections: r.work.Connections, RecordBytes: r.work.RecordBytes,
		BatchRecords: batchRecords, InFlight: load.MaxInFlight * r.work.requestBatches(),
	})
}

func (r *caseRun) preparePeerFlood(ctx context.Context, kind rig.Kind) (roundFunc, error) {
	b := r.brokers[r.brokerFor(kind)].peer
	measured, err := r.openPeer(ctx, b)
	return func() (report.Figures, error) {
		c, records, err := measured(func() (int64, error) { return b.Flood(ctx, r.options.roundTime) })
		if err != nil {
			return nil, err
		}
		f := report.Figures{}
		r.recordProduce(f, c, records)
		return f, errors.Join(b.ReadBack(ctx, records), harness.Quiesce(ctx, r.Dir, host.Processes{b.Server(), b.Driver()}))
	}, err
}

func (r *caseRun) preparePeerTail(ctx context.Context, kind rig.Kind) (roundFunc, error) {
	b := r.brokers[r.brokerFor(kind)].peer
	measured, err := r.openPeer(ctx, b)
	return func() (report.Figures, error) {
		var p stats.Percentiles
		c, _, err := measured(func() (records int64, err error) {
			records, p, err = b.Tail(ctx, r.rate, 2*r.options.roundTime)
			return records, err
		})
		f := report.Figures{}
		r.recordTail(f, c, p)
		return f, err
	}, err
}

func (c benchCase) usesTools() bool { return strings.HasPrefix(c.name, "tools") }

// prepareTools takes the rates from the tools' own output. Their runs are bounded by a count, which
// is chosen to take about a round.
func prepareTools(ctx context.Context, r *caseRun, kind rig.Kind) (_ roundFunc, err error) {
	cold := r.tools == nil
	if cold {
		if r.tools, err = peer.StartTools(r.Dir); err != nil {
			return nil, err
		}
	}
	sub, work, records := r.subject(kind), r.work, 200_000/r.nodes
	if work.BatchBytes == 0 {
		records = 15_000
	}
	records = r.options.scaled(records)
	measured := func(run func() (perSecond float64, err error)) (c harness.Cost, perSecond float64, err error) {
		c, err = harness.Meter(sub.Processes(), r.tools.ID(), func() (_ load.Result, err error) {
			perSecond, err = run()
			return load.Result{Bytes: int64(records * work.RecordBytes)}, err
		})
		return c, perSecond * float64(work.RecordBytes) / 1e6, err
	}
	round := func() (report.Figures, error) {
		f := report.Figures{}
		return f, sub.WithTopic(ctx, work.partitions, nil, func(topic *load.Topic) error {
			c, rate, err := measured(func() (float64, error) {
				return r.tools.Produce(ctx, topic.Addr, topic.Name, records, work.RecordBytes, work.BatchBytes)
			})
			if err != nil {
				return err
			}
			c.Record(f, report.Unreported, harness.ProduceBrokerCPU, harness.ProduceGeneratorCPU)
			recordMemoryAndJIT(f, c)
			f[harness.ProduceThroughput], f[produceShare] = rate, generatorShare(c)
			c, rate, err = measured(func() (float64, error) { return r.tools.Consume(ctx, topic.Addr, topic.Name, records) })
			if work.BatchBytes > 0 {
				recordFetch(f, c)
				f[fetchThroughput] = rate
			}
			return err
		})
	}
	if cold { // the tools' own JVM
		err = r.warm(host.Processes{r.tools.ID()}, r.options.WarmTime/3, func() error {
			_, err := round()
			return err
		})
	}
	return round, err
}
