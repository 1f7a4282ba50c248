// Package stats reduces a benchmark's samples to the few numbers that it prints.
package stats

import (
	"slices"
	"time"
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

// PercentilesOf reduces samples, of which there must be at least one. It takes the nearest rank,
// so each percentile is a latency that was observed.
func PercentilesOf(samples []time.Duration) Percentiles {
	sorted := slices.Sorted(slices.Values(samples))
	// Integer arithmetic, because 0.999 has no exact binary form and could miss the rank by one.
	at := func(perMille int) time.Duration { return sorted[(len(sorted)*perMille+999)/1000-1] }
	return Percentiles{P50: at(500), P99: at(990), P999: at(999)}
}
