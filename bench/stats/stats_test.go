package stats

import (
	"testing"
	"time"
)

func TestSummarize(t *testing.T) {
	for _, c := range []struct {
		values []float64
		want   Summary
	}{
		{[]float64{7}, Summary{Median: 7, Min: 7, Max: 7}},
		{[]float64{3, 100, 1, 2, 4}, Summary{Median: 3, Min: 1, Max: 100}},
		{[]float64{4, 1, 2, 9}, Summary{Median: 3, Min: 1, Max: 9}},
	} {
		if got := Summarize(c.values); got != c.want {
			t.Errorf("Summarize(%v) = %+v, want %+v", c.values, got, c.want)
		}
	}
}

func TestPercentilesTakeTheNearestRank(t *testing.T) {
	for n, want := range map[time.Duration]Percentiles{
		1:     {P50: 1, P99: 1, P999: 1},
		101:   {P50: 51, P99: 100, P999: 101},
		1000:  {P50: 500, P99: 990, P999: 999},
		10000: {P50: 5000, P99: 9900, P999: 9990},
	} {
		var samples []time.Duration
		for d := n; d > 0; d-- {
			samples = append(samples, d)
		}
		if got := PercentilesOf(samples); got != want {
			t.Errorf("1 to %d: got %+v, want %+v", n, got, want)
		}
	}
}
