package groups

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"millrace/broker/admin"
	"millrace/broker/console/stats"
	"millrace/broker/lag"
)

var (
	groupCount = prometheus.NewDesc("millrace_groups", "Groups that this node coordinates.", nil, nil)
	groupLag   = prometheus.NewDesc("millrace_group_lag",
		"Offsets that a topic holds and a group has not committed, or a share group's backlog. Absent while unknown.",
		[]string{"group", "topic"}, nil)
	shareRecords = prometheus.NewDesc("millrace_share_group_records",
		"Records of a share group's backlog that are in flight, retrying, or waiting for their dead letters. Absent while unknown.",
		[]string{"group", "topic", "state"}, nil)
	shareDead = prometheus.NewDesc("millrace_share_group_dead_total",
		"Records that a share group has given up on. Absent while unknown.", []string{"group", "topic"}, nil)
)

// lagSeries names one sample of millrace_group_lag.
type lagSeries struct{ group, topic string }

// CollectLag covers the groups that this node coordinates, so that a sum over nodes counts each once.
func (a API) CollectLag(ctx context.Context, out chan<- prometheus.Metric, maxSeries int) (complete bool) {
	groups, listWarnings := a.listGroups(ctx, []int32{a.Self()})
	if len(listWarnings) == 0 {
		out <- prometheus.MustNewConstMetric(groupCount, prometheus.GaugeValue, float64(len(groups)))
	}
	groups = a.describable(ctx, groups)
	found := a.progressOf(ctx, groups)
	complete = len(listWarnings)+len(found.warnings) == 0 && len(found.rows) == len(groups)
	rowsOf, counts := map[lagSeries][]lag.Row{}, map[lagSeries]admin.ShareCounts{}
	for name, rows := range found.rows {
		label := strings.ToValidUTF8(name, "\uFFFD") // as a label must be
		for _, row := range rows {
			series := lagSeries{label, row.Topic}
			rowsOf[series] = append(rowsOf[series], row)
			if c, shared := found.counts[admin.SharePartition{Group: name, Topic: row.Topic, Partition: row.Number}]; shared {
				c.Add(counts[series])
				counts[series] = c
			}
		}
	}
	lags := map[lagSeries]int64{}
	for series, rows := range rowsOf {
		if total := lag.Total(rows); total != lag.Unknown {
			lags[series] = total
		} else {
			complete = false
		}
	}
	worst := slices.SortedFunc(maps.Keys(lags), func(a, b lagSeries) int {
		return cmp.Or(cmp.Compare(lags[b], lags[a]), cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	for _, series := range worst[:min(len(worst), maxSeries)] {
		out <- prometheus.MustNewConstMetric(groupLag, prometheus.GaugeValue, float64(lags[series]), series.group, series.topic)
		if c, shared := counts[series]; shared {
			complete = collectCounts(out, series, c) && complete
		}
	}
	return complete && len(worst) <= maxSeries
}

// collectCounts exports the figures that are known, and reports whether all are.
func collectCounts(out chan<- prometheus.Metric, series lagSeries, c admin.ShareCounts) (complete bool) {
	for state, n := range map[string]int64{"in_flight": c.InFlight, "retrying": c.Retrying, "archiving": c.Archiving} {
		if n != stats.Unknown {
			out <- prometheus.MustNewConstMetric(shareRecords, prometheus.GaugeValue, float64(n), series.group, series.topic, state)
		}
	}
	if c.Dead != stats.Unknown {
		out <- prometheus.MustNewConstMetric(shareDead, prometheus.CounterValue, float64(c.Dead), series.group, series.topic)
	}
	return min(c.InFlight, c.Retrying, c.Archiving, c.Dead) != stats.Unknown
}
