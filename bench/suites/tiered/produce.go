package tiered

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"millrace/bench/harness"
	"millrace/bench/load"
	"millrace/bench/report"
	"millrace/bench/stats"
)

const (
	rateOff       report.Measure = "Produce without tiering, MB/s"
	rateOn        report.Measure = "Produce with uploads, MB/s"
	rateShare     report.Measure = "With uploads, as a share of without"
	uploadedShare report.Measure = "Uploaded during that run, % of what it produced"
	cpuOff        report.Measure = "Brokers' CPU without tiering, s/GB"
	cpuOn         report.Measure = "Brokers' CPU with uploads, s/GB"
	p99Off        report.Measure = "p99 at 50 MB/s without tiering, ms"
	p99On         report.Measure = "p99 at 50 MB/s with uploads, ms"
	p99Ratio      report.Measure = "p99 with uploads, over p99 without"

	pacedBytesPerSec = 50e6
)

// produced is what the producers of one topic saw.
type produced struct{ rate, cpu, p99, uploaded float64 }

// producePlan is what is written to one topic: unmeasured bytes, then a steady rate, and then a flood.
type producePlan struct {
	partitions               int
	segmentBytes, firstBytes int64
	paceTime                 time.Duration
	flood                    func(*load.Writer) (load.Result, error)
}

// syncTime lets the brokers sync the unmeasured bytes.
const syncTime = 4 * time.Second

// wholeSegments begins each measurement just before a roll, and gives it whole segments, so that it has its share of uploads.
func wholeSegments(ctx context.Context, segmentBytes int64) producePlan {
	return producePlan{
		partitions: 1, segmentBytes: segmentBytes, firstBytes: segmentBytes / 16 * 15,
		paceTime: time.Duration(float64(segmentBytes) / pacedBytesPerSec * float64(time.Second)),
		flood:    func(w *load.Writer) (load.Result, error) { return w.Flood(ctx, 2*segmentBytes) },
	}
}

func (s *suite) compareProducers(ctx context.Context, id string) error {
	endpoint, title := s.server, "three replicas, with SeaweedFS on the same cores and disk"
	plan := producePlan{
		partitions: s.Partitions, segmentBytes: segmentBytes / 2, paceTime: s.paceTime,
		flood: func(w *load.Writer) (load.Result, error) { return w.FloodFor(ctx, s.floodTime) },
	}
	warmUp := plan
	if id != "produce" {
		proxy := s.server.StartProxy()
		defer proxy.Close()
		proxy.Handle(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".segment") {
				discard(r.Body)
			} else {
				proxy.Forward(w, r)
			}
		})
		endpoint, title = &proxy.Server, "three replicas, with a server that discards the segments"
	}
	if id == "produce-large" {
		plan, title = wholeSegments(ctx, int64(s.largeSegment)), fmt.Sprintf("one partition with segments of %v, on %s", s.largeSegment, title)
	}
	return s.withCluster(3, endpoint, nil, func(sub *harness.Subject) error {
		if _, err := s.produce(ctx, sub, warmUp, true); err != nil { // a warm-up
			return err
		}
		tieredFirst := true
		return s.measure(ctx, id, title, func() (_ report.Figures, err error) {
			runs := map[bool]produced{}
			tieredFirst = !tieredFirst
			for _, tiered := range []bool{tieredFirst, !tieredFirst} {
				if runs[tiered], err = s.produce(ctx, sub, plan, tiered); err != nil {
					return nil, err
				}
			}
			on, off := runs[true], runs[false]
			return report.Figures{
				rateOff: off.rate, rateOn: on.rate, rateShare: on.rate / off.rate, uploadedShare: 100 * on.uploaded,
				cpuOff: off.cpu, cpuOn: on.cpu, p99Off: off.p99, p99On: on.p99, p99Ratio: on.p99 / off.p99,
			}, nil
		})
	})
}

// discard reads in large pieces, where io.Discard would take 8 KiB at a time. The caller counts the bytes if they matter.
func discard(body io.Reader) int64 {
	n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, body, make([]byte, 256<<10))
	return n
}

// produce keeps all records locally, so that its two kinds of topic differ only by the uploads.
func (s *suite) produce(ctx context.Context, sub *harness.Subject, plan producePlan, tiered bool) (p produced, err error) {
	settings := map[string]string{"remote.storage.enable": strconv.FormatBool(tiered), "segment.bytes": fmt.Sprint(plan.segmentBytes)}
	err = sub.WithWriter(ctx, plan.partitions, settings, s.shape(1), func(w *load.Writer) error {
		if plan.firstBytes > 0 {
			if _, err := w.Flood(ctx, plan.firstBytes); err != nil {
				return err
			}
			time.Sleep(syncTime)
		}
		steady, err := w.Pace(ctx, int(pacedBytesPerSec)/batchBytes, plan.paceTime)
		if err != nil {
			return err
		}
		p.p99 = harness.Milliseconds(stats.PercentilesOf(steady.Latencies).P99)
		var before, after float64
		cost, err := sub.Meter(ctx, func() (result load.Result, err error) {
			if before, err = uploadedBytes(ctx, sub); err != nil {
				return result, err
			}
			if result, err = plan.flood(w); err != nil {
				return result, err
			}
			after, err = uploadedBytes(ctx, sub)
			return result, err
		})
		bytes := float64(cost.Bytes)
		p.rate, p.cpu, p.uploaded = bytes/1e6/cost.Elapsed.Seconds(), cost.BrokerCPU.Seconds()/(bytes/1e9), (after-before)/bytes
		return err
	})
	return p, err
}

func uploadedBytes(ctx context.Context, sub *harness.Subject) (sum float64, err error) {
	for _, b := range sub.Nodes {
		bytes, err := b.Metric(ctx, "millrace_remote_uploaded_bytes_total")
		if err != nil {
			return 0, err
		}
		sum += bytes
	}
	return sum, nil
}
