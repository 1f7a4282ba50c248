package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"millrace/bench/host"
	"millrace/bench/limit"
	"millrace/bench/load"
	"millrace/bench/peer"
	"millrace/bench/stats"
	"millrace/test/rig"
)

// requestBatches is how many batches the generator puts in a request to a lone broker.
func (w workload) requestBatches() int {
	_, batchBytes := w.Sizes()
	return min(w.partitions, max(1, w.RequestBytes/batchBytes))
}

func (tr *trial) playBare(ctx context.Context) (f figures, err error) {
	dir, err := os.MkdirTemp(tr.dir, "bare-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	o, client := tr.options, limit.NewClient(tr.work.Connections)
	_, batchBytes := tr.work.Sizes()
	if err := host.Flush(dir); err != nil {
		return nil, err
	}
	written, err := meterBare(ctx, dir, limit.Receiver, client, func(addr string) error {
		return client.Write(ctx, addr, tr.work.requestBatches()*batchBytes, load.MaxInFlight, o.compare.roundTime)
	})
	if err != nil {
		return nil, err
	}
	var read cost
	for range 2 { // as with a broker, the first reading is not the one that is timed
		read, err = meterBare(ctx, dir, limit.Sender, client, func(addr string) error {
			return client.Read(ctx, addr, int(o.fetchBytes)*tr.work.partitions/tr.work.Connections)
		})
		if err != nil {
			return nil, err
		}
	}
	f = figures{}
	tr.recordProduce(f, written, 0)
	read.recordFetch(f)
	return f, nil
}

func meterBare(ctx context.Context, dir, program string, client *limit.Client, run func(addr string) error) (cost, error) {
	self, err := os.Executable()
	if err != nil {
		return cost{}, err
	}
	p, err := peer.Start(dir, program, self, program, dir)
	if err != nil {
		return cost{}, err
	}
	defer p.Close()
	addr, err := p.Answer(ctx)
	if err != nil {
		return cost{}, err
	}
	return meterProcesses(host.Processes{p.ID()}, host.Self(), func() (load.Result, error) {
		err := run(addr)
		return load.Result{Bytes: client.Bytes()}, err
	})
}

// openOther gives RocketMQ or NATS a topic for the case. The meter that it returns takes a run that counts records.
func (tr *trial) openOther(ctx context.Context, b *peer.Broker) (func(run func() (int64, error)) (cost, int64, error), error) {
	batchRecords, batchBytes := tr.work.Sizes()
	server := host.Processes{b.Server()}
	measured := func(run func() (int64, error)) (c cost, records int64, err error) {
		if err := settle(ctx, tr.dir, server); err != nil {
			return c, 0, err
		}
		c, err = meterProcesses(server, b.Driver(), func() (_ load.Result, err error) {
			records, err = run()
			return load.Result{Bytes: records / int64(batchRecords) * int64(batchBytes)}, err
		})
		return c, records, err
	}
	return measured, b.Open(ctx, peer.Shape{
		Partitions: tr.work.partitions, Connections: tr.work.Connections, RecordBytes: tr.work.RecordBytes,
		BatchRecords: batchRecords, InFlight: load.MaxInFlight * tr.work.requestBatches(),
	})
}

func (tr *trial) prepareOtherFlood(ctx context.Context, kind rig.Kind) (player, error) {
	b := tr.others[tr.seat(kind)]
	measured, err := tr.openOther(ctx, b)
	return func() (figures, error) {
		c, records, err := measured(func() (int64, error) { return b.Flood(ctx, tr.options.compare.roundTime) })
		if err != nil {
			return nil, err
		}
		f := figures{}
		tr.recordProduce(f, c, records)
		return f, errors.Join(b.ReadBack(ctx, records), settle(ctx, tr.dir, host.Processes{b.Server(), b.Driver()}))
	}, err
}

func (tr *trial) prepareOtherTail(ctx context.Context, kind rig.Kind) (player, error) {
	b := tr.others[tr.seat(kind)]
	measured, err := tr.openOther(ctx, b)
	return func() (figures, error) {
		var p stats.Percentiles
		c, _, err := measured(func() (records int64, err error) {
			records, p, err = b.Tail(ctx, tr.rate, 2*tr.options.compare.roundTime)
			return records, err
		})
		f := figures{}
		tr.recordTail(f, c, p)
		return f, err
	}, err
}

func (c benchCase) usesTools() bool { return strings.HasPrefix(string(c.name), "tools") }

// prepareTools takes the rates from the tools' own output. Their runs are bounded by a count, which
// is chosen to take about a round.
func prepareTools(ctx context.Context, tr *trial, kind rig.Kind) (_ player, err error) {
	cold := tr.tools == nil
	if cold {
		if tr.tools, err = peer.StartTools(tr.dir); err != nil {
			return nil, err
		}
	}
	sub, work, records := tr.subject(kind), tr.work, 200_000/tr.nodes
	if work.BatchBytes == 0 {
		records = 15_000
	}
	records = tr.options.scaled(records)
	measured := func(run func() (perSecond float64, err error)) (c cost, perSecond float64, err error) {
		c, err = meterProcesses(sub.processes(), tr.tools.ID(), func() (_ load.Result, err error) {
			perSecond, err = run()
			return load.Result{Bytes: int64(records * work.RecordBytes)}, err
		})
		return c, perSecond * float64(work.RecordBytes) / 1e6, err
	}
	play := func() (figures, error) {
		f := figures{}
		return f, sub.withTopic(ctx, work.partitions, func(topic *load.Topic) error {
			c, rate, err := measured(func() (float64, error) {
				return tr.tools.Produce(ctx, topic.Addr, topic.Name, records, work.RecordBytes, work.BatchBytes)
			})
			if err != nil {
				return err
			}
			c.record(f, unreported, produceBrokerCPU, produceGeneratorCPU, unreported)
			c.recordState(f)
			f[produceThroughput], f[produceShare] = rate, c.generatorShare()
			c, rate, err = measured(func() (float64, error) { return tr.tools.Consume(ctx, topic.Addr, topic.Name, records) })
			if work.BatchBytes > 0 {
				c.recordFetch(f)
				f[fetchThroughput] = rate
			}
			return err
		})
	}
	if cold { // the tools' own JVM
		err = tr.warm(host.Processes{tr.tools.ID()}, tr.options.warmTime/3, func() error {
			_, err := play()
			return err
		})
	}
	return play, err
}
