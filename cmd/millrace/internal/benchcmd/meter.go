package benchcmd

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"sync"
	"time"

	"millrace/cmd/millrace/internal/output"
)

// bucketRatio is how much longer the latencies in one bucket are than those in the one before.
const bucketRatio = 1.01

// A histogram counts latencies, up to days, in fixed memory.
type histogram struct {
	buckets [3500]int64
	count   int64
	longest time.Duration
}

func (h *histogram) add(latency time.Duration) {
	bucket := int(math.Ceil(math.Log(float64(max(latency, 1))) / math.Log(bucketRatio)))
	h.buckets[min(bucket, len(h.buckets)-1)]++
	h.count, h.longest = h.count+1, max(h.longest, latency)
}

// seconds is the latency at the nearest rank, or up to 1% more.
func (h *histogram) seconds(perMille int64) float64 {
	bucket := 0
	for rank := (h.count*perMille + 999) / 1000; rank > h.buckets[bucket]; bucket++ {
		rank -= h.buckets[bucket]
	}
	return min(math.Pow(bucketRatio, float64(bucket))/1e9, h.longest.Seconds())
}

type latencies struct {
	P50  float64 `json:"p50_seconds"`
	P99  float64 `json:"p99_seconds"`
	P999 float64 `json:"p999_seconds"`
	Max  float64 `json:"max_seconds"`
}

func (h *histogram) summary() *latencies {
	if h.count == 0 {
		return nil
	}
	return &latencies{h.seconds(500), h.seconds(990), h.seconds(999), h.longest.Seconds()}
}

// A meter adds up the records and latencies of one run against a cluster. It is safe for concurrent use.
type meter struct {
	mu struct {
		sync.Mutex
		start          time.Time
		elapsed        time.Duration // at the last record counted
		records, bytes int64
		acks, arrivals histogram
	}
}

// begin starts the clock, from which due times are counted too.
func (m *meter) begin() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mu.start = time.Now()
	return m.mu.start
}

func (m *meter) read(records, bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.countLocked(records, bytes)
}

func (m *meter) countLocked(records, bytes int64) {
	m.mu.records, m.mu.bytes, m.mu.elapsed = m.mu.records+records, m.mu.bytes+bytes, time.Since(m.mu.start)
}

func (m *meter) acknowledged(bytes int, due time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.countLocked(1, int64(bytes))
	m.mu.acks.add(m.mu.elapsed - due)
}

func (m *meter) delivered(due time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mu.arrivals.add(time.Since(m.mu.start) - due)
}

func (m *meter) deliveries() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.mu.arrivals.count
}

type result struct {
	Records          int64      `json:"records"`
	Bytes            int64      `json:"bytes"`
	Seconds          float64    `json:"seconds"`
	RecordsPerSecond float64    `json:"records_per_second"`
	BytesPerSecond   float64    `json:"bytes_per_second"`
	Acknowledgement  *latencies `json:"acknowledgement,omitempty"`
	EndToEnd         *latencies `json:"end_to_end,omitempty"`
}

func (m *meter) result() result {
	m.mu.Lock()
	defer m.mu.Unlock()
	seconds := max(m.mu.elapsed, 1).Seconds()
	return result{
		Records: m.mu.records, Bytes: m.mu.bytes, Seconds: seconds,
		RecordsPerSecond: float64(m.mu.records) / seconds, BytesPerSecond: float64(m.mu.bytes) / seconds,
		Acknowledgement: m.mu.acks.summary(), EndToEnd: m.mu.arrivals.summary(),
	}
}

func (r result) print() error {
	err := output.Linef("%s in %.2f s: %.0f records/s, %.1f MB/s",
		output.Plural(r.Records, "record"), r.Seconds, r.RecordsPerSecond, r.BytesPerSecond/1e6)
	if err != nil || r.Acknowledgement == nil {
		return err
	}
	row := func(name string, l *latencies) []any {
		cells := []any{name}
		for _, seconds := range []float64{l.P50, l.P99, l.P999, l.Max} {
			cells = append(cells, fmt.Sprintf("%.3f", seconds*1e3))
		}
		return cells
	}
	rows := output.Table{{"LATENCY", "P50 MS", "P99 MS", "P99.9 MS", "MAX MS"}, row("acknowledgement", r.Acknowledgement)}
	if r.EndToEnd != nil {
		rows = append(rows, row("end to end", r.EndToEnd))
	}
	return rows.Print()
}

// show reports each second's rates until finish: in place on a terminal, and as lines anywhere else.
func (m *meter) show() (finish func()) {
	const eraseLine = "\r\x1b[K"
	inPlace, done := output.IsTerminal(os.Stderr), make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		var before result
		for start, last := time.Now(), time.Now(); ; last = time.Now() {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			now, seconds := m.result(), time.Since(last).Seconds()
			line := fmt.Sprintf("%.0fs: %s, now %.0f/s and %.1f MB/s", time.Since(start).Seconds(), output.Plural(now.Records, "record"),
				float64(now.Records-before.Records)/seconds, float64(now.Bytes-before.Bytes)/1e6/seconds)
			if l := cmp.Or(now.EndToEnd, now.Acknowledgement); l != nil {
				line += fmt.Sprintf(", p99 so far %.2f ms", l.P99*1e3)
			}
			before = now
			if inPlace {
				fmt.Fprint(os.Stderr, eraseLine, line)
			} else {
				output.Notef("%s", line)
			}
		}
	})
	return func() {
		close(done)
		reporter.Wait()
		if inPlace {
			fmt.Fprint(os.Stderr, eraseLine)
		}
	}
}
