// Package latency holds what "millrace bench" and the project's own benchmark need in order to measure latency
// the same way: a timer that sends load on schedule, and a histogram of the results.
//
// Their load generators differ on purpose. The command measures what an application would see, so it sends single
// records through a real client. The benchmark (bench/load) measures the broker's own limit on cores that they
// share, so it sends prebuilt requests.
package latency

import (
	"math/bits"
	"time"
)

// precision is the number of bits kept after a latency's leading one, so the error is at most 1 in 8192.
const precision = 13

// A Histogram counts latencies in fixed memory. The zero value is empty. It is not safe for concurrent use.
type Histogram struct {
	Count int64
	Max   time.Duration

	// The index is a latency as a small floating-point number: the bits shifted out, then the bits kept.
	buckets [(64 - precision) << precision]int64
}

// Add counts one latency.
func (h *Histogram) Add(d time.Duration) {
	d = max(d, 0)
	shift := max(0, bits.Len64(uint64(d))-1-precision)
	h.buckets[shift<<precision+int(d>>shift)]++
	h.Count, h.Max = h.Count+1, max(h.Max, d)
}

// Quantile returns the latency at the nearest rank, rounded up to the end of its bucket. It takes thousandths
// because 0.999 has no exact binary form, and could miss the rank by one.
func (h *Histogram) Quantile(perMille int64) time.Duration {
	bucket := 0
	for rank := (h.Count*perMille + 999) / 1000; rank > h.buckets[bucket]; bucket++ {
		rank -= h.buckets[bucket]
	}
	shift := max(0, bucket>>precision-1)
	return min(time.Duration(bucket-shift<<precision+1)<<shift-1, h.Max)
}
