package benchcmd

import (
	"fmt"
	"os"
	"sync"
	"time"

	"millrace/cmd/millrace/internal/output"
	"millrace/internal/latency"
)

type latencies struct {
	P50  float64 `json:"p50_seconds"`
	P99  float64 `json:"p99_seconds"`
	P999 float64 `json:"p999_seconds"`
	Max  float64 `json:"max_seconds"`
}

func summarize(h *latency.Histogram) *latencies {
	if h.Count == 0 {
		return nil
	}
	return &latencies{h.Quantile(500).Seconds(), h.Quantile(990).Seconds(), h.Quantile(999).Seconds(), h.Max.Seconds()}
}

// A meter adds up the records and latencies of one run against a cluster. It is safe for concurrent use.
type meter struct {
	mu struct {
		sync.Mutex
		start          time.Time
		elapsed        time.Duration // at the last record counted
		records, bytes int64
		acks, arrivals latency.Histogram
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
	m.mu.acks.Add(m.mu.elapsed - due)
}

func (m *meter) delivered(due time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mu.arrivals.Add(time.Since(m.mu.start) - due)
}

func (m *meter) deliveries() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.mu.arrivals.Count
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

// sample is the totals so far and the 99th percentile, which is 0 if there are no latencies. It does less
// than result, since acknowledgements wait for the lock meanwhile.
func (m *meter) sample() (records, bytes int64, p99 time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := &m.mu.acks
	if m.mu.arrivals.Count > 0 {
		h = &m.mu.arrivals
	}
	return m.mu.records, m.mu.bytes, h.Quantile(990)
}

func (m *meter) result() result {
	m.mu.Lock()
	defer m.mu.Unlock()
	seconds := max(m.mu.elapsed, 1).Seconds()
	return result{
		Records: m.mu.records, Bytes: m.mu.bytes, Seconds: seconds,
		RecordsPerSecond: float64(m.mu.records) / seconds, BytesPerSecond: float64(m.mu.bytes) / seconds,
		Acknowledgement: summarize(&m.mu.acks), EndToEnd: summarize(&m.mu.arrivals),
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
		var recordsBefore, bytesBefore int64
		for start, last := time.Now(), time.Now(); ; last = time.Now() {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			records, bytes, p99 := m.sample()
			seconds := time.Since(last).Seconds()
			line := fmt.Sprintf("%.0fs: %s, now %.0f/s and %.1f MB/s", time.Since(start).Seconds(), output.Plural(records, "record"),
				float64(records-recordsBefore)/seconds, float64(bytes-bytesBefore)/1e6/seconds)
			if p99 > 0 {
				line += fmt.Sprintf(", p99 so far %.2f ms", p99.Seconds()*1e3)
			}
			recordsBefore, bytesBefore = records, bytes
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
