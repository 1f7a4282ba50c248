// Package stats reduces a benchmark's samples to the few numbers that it prints.
package stats

import (
	"slices"
	"time"

	"millrace/internal/latency"
)

// Summary is the middle and the extremes of one figure over several rounds.
type Summary struct {
	Median, Min, Max float64
}

// Summarize reduces values, of which there must be at least one.
func Summarize(values []float64) Summary {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	return Summary{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1]}
}

// Percentiles describes a set of latencies.
type Percentiles struct {
	P50, P99, P999 time.Duration
}

// PercentilesOf reduces samples, of which there must be at least one.
func PercentilesOf(samples []time.Duration) Percentiles {
	h := new(latency.Histogram)
	for _, sample := range samples {
		h.Add(sample)
	}
	return Percentiles{P50: h.Quantile(500), P99: h.Quantile(990), P999: h.Quantile(999)}
}
