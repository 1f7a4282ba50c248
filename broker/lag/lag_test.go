package lag

import (
	"slices"
	"testing"
)

func TestMeasure(t *testing.T) {
	first := func(offset int64) map[Partition]int64 { return map[Partition]int64{{"t", 0}: offset} }
	full := Log{0, 1000}
	for name, c := range map[string]struct {
		group Group
		logs  []Log
		lags  []int64
		total int64
	}{
		"one partition of three read": {Group{Committed: first(1000)}, []Log{full, full, full}, []int64{0, 1000, 1000}, 2000},
		"trimmed past the commit":     {Group{Committed: first(100)}, []Log{{900, 1000}}, []int64{100}, 100},
		"trimmed up to the end":       {Group{Committed: first(100)}, []Log{{1000, 1000}}, []int64{0}, 0},
		"assigned and not committed":  {Group{Assigned: []Partition{{"t", 1}}}, []Log{full, {400, 1000}}, []int64{1000, 600}, 1600},
		"committed past the end":      {Group{Committed: first(1001)}, []Log{full, full}, []int64{Unknown, 1000}, Unknown},
		"no leader":                   {Group{Committed: first(10)}, []Log{full, {Unknown, Unknown}}, []int64{990, Unknown}, Unknown},
		"only the end is known":       {Group{Committed: first(10)}, []Log{{Unknown, 1000}}, []int64{Unknown}, Unknown},
		"the topic is not known":      {Group{Committed: first(10)}, nil, []int64{Unknown}, Unknown},
		"an impossible assignment":    {Group{Assigned: []Partition{{"t", -1}}}, []Log{full}, []int64{Unknown, 1000}, Unknown},
		"no topics":                   {Group{}, []Log{full}, nil, Unknown},
	} {
		rows := c.group.Measure(map[string][]Log{"t": c.logs, "another group's": {full}})
		var lags []int64
		for _, row := range rows {
			lags = append(lags, row.Lag)
		}
		if !slices.Equal(lags, c.lags) || Total(rows) != c.total {
			t.Errorf("%s: got %v and %d in all, want %v and %d", name, lags, Total(rows), c.lags, c.total)
		}
	}
}
