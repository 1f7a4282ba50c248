package compare

import (
	"context"
	"errors"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/load"
	"millrace/bench/peer"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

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
