package compare

import (
	"context"
	"errors"
	"math"
	"os"
	"time"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/limit"
	"millrace/bench/load"
	"millrace/bench/peer"
	"millrace/bench/report"
)

// requestBatches is how many batches the generator puts in a request to a single broker.
func (w workload) requestBatches() int {
	_, batchBytes := w.Sizes()
	return min(w.partitions, max(1, w.RequestBytes/batchBytes))
}

// withBareWrites has the bare receiver take frames of a request's size, and passes its files to then.
func (r *caseRun) withBareWrites(
	ctx context.Context, duration time.Duration, maxBytes int64, then func(dir string, client *limit.Client, written harness.Cost) error,
) (err error) {
	dir, err := os.MkdirTemp(r.Dir, "bare-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	client := limit.NewClient(r.work.Connections)
	_, batchBytes := r.work.Sizes()
	written, err := meterBare(ctx, dir, limit.Receiver, client, func(addr string) error {
		return client.Write(ctx, addr, r.work.requestBatches()*batchBytes, load.MaxInFlight, duration, maxBytes/int64(r.work.Connections))
	})
	if err != nil {
		return err
	}
	return then(dir, client, written)
}

func (r *caseRun) measureBareWrites(ctx context.Context) (report.Figures, error) {
	f := report.Figures{}
	return f, r.withBareWrites(ctx, r.options.sustainedTime, math.MaxInt64, func(_ string, _ *limit.Client, written harness.Cost) error {
		r.recordProduce(f, written, 0)
		return nil
	})
}

// measureBarePass is one pass of a fetch case.
func (r *caseRun) measureBarePass(ctx context.Context) (read harness.Cost, err error) {
	bytes := int64(r.options.scaled(passBytes))
	err = r.withBareWrites(ctx, harness.Timeout, bytes, func(dir string, client *limit.Client, _ harness.Cost) (err error) {
		read, err = meterBare(ctx, dir, limit.Sender, client, func(addr string) error {
			return client.Read(ctx, addr, int(r.options.FetchBytes)*r.work.partitions/r.work.Connections)
		})
		return err
	})
	return read, err
}

func meterBare(ctx context.Context, dir, program string, client *limit.Client, run func(addr string) error) (harness.Cost, error) {
	self, err := os.Executable()
	if err == nil {
		err = host.Flush(dir)
	}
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
