package compare

import (
	"context"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/test/rig"
)

// passBytes is what each pass of a fetch case writes, and then reads once.
const passBytes = 1e9

// readFunc reads all that was written since the writer's mark.
type readFunc func(context.Context, *load.Writer) (load.Result, error)

func prepareFetch(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	return r.prepareFetchBy(ctx, kind, func(ctx context.Context, w *load.Writer) (load.Result, error) {
		reader, err := load.NewReader(ctx, w, int32(r.options.FetchBytes))
		if err != nil {
			return load.Result{}, err
		}
		defer reader.Close()
		return reader.Replay(ctx, 1)
	})
}

func prepareClientFetch(ctx context.Context, r *caseRun, kind rig.Kind) (roundFunc, error) {
	return r.prepareFetchBy(ctx, kind, load.Consume)
}

// prepareFetchBy times only first readings. A second finds its pages on the kernel's active list, and costs less.
func (r *caseRun) prepareFetchBy(ctx context.Context, kind rig.Kind, read readFunc) (roundFunc, error) {
	if kind == report.Bare {
		return func() (report.Figures, error) {
			f := report.Figures{}
			return f, r.repeatPass(f, func() (harness.Cost, error) { return r.measureBarePass(ctx) })
		}, nil
	}
	return r.rounds(ctx, r.subject(kind), r.topicFor(kind), func(sub *harness.Subject, w *load.Writer, f report.Figures) error {
		return r.repeatPass(f, func() (harness.Cost, error) {
			w.Mark()
			if _, err := w.Flood(ctx, int64(r.options.scaled(passBytes))); err != nil {
				return harness.Cost{}, err
			}
			return r.meter(ctx, sub, "fetch", time.Second, func() (load.Result, error) { return read(ctx, w) })
		})
	})
}

// repeatPass adds up passes for the time of a round, after one that is discarded.
func (r *caseRun) repeatPass(f report.Figures, pass func() (harness.Cost, error)) error {
	var total harness.Cost
	_, err := pass()
	for began := time.Now(); err == nil && time.Since(began) < r.options.sustainedTime; {
		var c harness.Cost
		c, err = pass()
		total.Add(c)
	}
	recordFetch(f, total)
	f[fetchFromDisk] = 100 * float64(total.DiskReadBytes) / float64(total.Bytes)
	recordMemoryAndJIT(f, total)
	return err
}
