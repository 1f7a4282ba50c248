package compare

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"millrace/bench/harness"
	"millrace/bench/host"
	"millrace/bench/limit"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
	"millrace/test/rig"
)

const (
	// leadInParts is how many passes of a lead-in take as long as a round.
	leadInParts = 15
	// stallShare is the part of the disk's rate at which stalls are measured.
	stallShare = 0.8
)

// topicFor is the case's workload with the settings that a kind's topic has in this suite.
func (r *caseRun) topicFor(kind rig.Kind) workload {
	return r.work.with(func(w *workload) {
		w.settings = map[string]string{}
		if r.options.sustained() {
			w.settings["segment.bytes"], w.settings["retention.bytes"] = strconv.Itoa(retainedBytes), strconv.Itoa(retainedBytes)
		}
		if kind == report.FlushingKafka {
			w.settings["flush.messages"] = "1"
		}
		maps.Copy(w.settings, r.work.settings)
	})
}

// leadIn floods until the broker has stopped getting faster: until a pass is within 3% of the best before it, or slower.
// It returns the rates of the passes, in requests per second.
func (r *caseRun) leadIn(ctx context.Context, w *load.Writer) (rates []float64, err error) {
	for len(rates) < leadInParts && (len(rates) < 2 || rates[len(rates)-1] > 1.03*slices.Max(rates[:len(rates)-1])) {
		began := time.Now()
		pass, err := w.FloodFor(ctx, r.options.sustainedTime/leadInParts)
		if err != nil {
			return nil, err
		}
		rates = append(rates, float64(len(pass.Latencies))/time.Since(began).Seconds())
	}
	return rates, nil
}

// prepareSustained floods for a whole round. Nothing is flushed between the lead-in and the round, so it starts under load.
func prepareSustained(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	if kind == report.Bare {
		return func() (report.Figures, error) { return r.measureBareWrites(ctx) }, nil
	}
	if kind == report.Disk {
		return func() (report.Figures, error) { return r.measureDisk(ctx) }, nil
	}
	return r.rounds(ctx, r.subject(kind), r.topicFor(kind), func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		return r.sustain(ctx, sub, w, f)
	})
}

func (r *caseRun) sustain(ctx context.Context, sub *harness.Subject, w *load.Writer, f report.Figures) error {
	if _, err := r.leadIn(ctx, w); err != nil {
		return err
	}
	var lag time.Duration
	duration := r.options.sustainedTime
	halves := func() (total load.Result, err error) {
		var rates [2]float64
		for i := 0; i < len(rates) && err == nil; i++ {
			var half load.Result
			began := time.Now()
			half, err = w.FloodFor(ctx, duration/2)
			rates[i] = float64(half.Bytes) / time.Since(began).Seconds()
			total.Bytes, total.Latencies = total.Bytes+half.Bytes, append(total.Latencies, half.Latencies...)
		}
		f[secondHalf] = rates[1] / rates[0]
		return total, err
	}
	c, err := r.profiled(ctx, sub, "produce", duration, sub.UntilReplicated(ctx, w, &lag, halves))
	if err != nil {
		return err
	}
	if len(sub.Nodes) > 1 {
		f[harness.CatchUp] = harness.Milliseconds(lag)
	}
	c.Elapsed -= lag
	r.recordProduce(f, c, int64(len(c.Latencies)))
	if sub.Kind == report.Nisshi { // it stores records one by one, and so returns other batches than it was sent
		_, err := load.Consume(ctx, w)
		return err
	}
	return r.verifyRetained(ctx, w)
}

func (r *caseRun) verifyRetained(ctx context.Context, w *load.Writer) error {
	reader, err := load.NewReader(ctx, w, int32(r.options.FetchBytes))
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.VerifyRetained(ctx)
}

// measureDisk writes and syncs files, with no socket and no broker.
func (r *caseRun) measureDisk(ctx context.Context) (report.Figures, error) {
	if err := host.Flush(r.Dir); err != nil {
		return nil, err
	}
	perSecond, err := limit.SyncedRate(ctx, r.Dir, r.options.sustainedTime)
	r.diskRate = perSecond
	return report.Figures{harness.ProduceThroughput: perSecond / 1e6}, errors.Join(err, host.Flush(r.Dir))
}

// prepareStall offers an open loop. The disk is measured first, unless an earlier case has done that.
func prepareStall(ctx context.Context, r *caseRun, kind rig.Kind) (_ roundFunc, err error) {
	if kind == report.Disk {
		if r.diskRate == 0 {
			_, err = r.measureDisk(ctx)
		}
		_, batchBytes := r.work.Sizes()
		r.rate = max(1, int(stallShare*r.diskRate)/(batchBytes*r.work.requestBatches()))
		return func() (report.Figures, error) {
			return report.Figures{harness.ProduceThroughput: r.diskRate / 1e6}, nil
		}, err
	}
	duration := r.options.sustainedTime
	return r.rounds(ctx, r.subject(kind), r.topicFor(kind), func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		if _, err := w.Pace(ctx, r.rate, duration/leadInParts); err != nil {
			return err
		}
		c, err := r.profiled(ctx, sub, "produce", duration, func() (load.Result, error) { return w.Pace(ctx, r.rate, duration) })
		if err != nil {
			return err
		}
		r.recordProduce(f, c, int64(len(c.Latencies)))
		harness.RecordPercentiles(f, ackP50, ackP99, ackP999, stats.PercentilesOf(c.Latencies))
		f[offeredRate], f[ackLongest] = float64(r.rate), harness.Milliseconds(slices.Max(c.Latencies))
		return r.verifyRetained(ctx, w)
	})
}

// prepareHalfRate has Kafka set the rate for everyone, at half of what it takes once it has stopped getting faster.
func prepareHalfRate(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	sub, work, duration := r.subject(kind), r.topicFor(kind), r.options.sustainedTime
	if kind == rig.Kafka {
		err := sub.WithWriter(ctx, work.partitions, work.settings, work.Shape, func(w *load.Writer) error {
			rates, err := r.leadIn(ctx, w)
			if err == nil {
				r.rate = max(1, int(rates[len(rates)-1]/2))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return r.rounds(ctx, sub, work, func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		if _, err := w.Tail(ctx, r.rate, duration/leadInParts, work.consumers); err != nil {
			return err
		}
		c, err := r.profiled(ctx, sub, "tail", duration, func() (load.Result, error) { return w.Tail(ctx, r.rate, duration, work.consumers) })
		if err != nil {
			return err
		}
		r.recordTail(f, c, stats.PercentilesOf(c.Latencies))
		return r.verifyRetained(ctx, w)
	})
}
