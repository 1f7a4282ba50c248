package console

import (
	"cmp"
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"millrace/broker/acl"
	"millrace/broker/console/stats"
)

// TopicTotals are one topic's on one node. The counts are since the node's start.
type TopicTotals struct {
	Name                         string
	BytesIn, RecordsIn, BytesOut uint64
	Size                         int64 // Unknown if a replica is offline
}

func topicMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_topic_"+name, help, []string{"topic"}, nil)
}

var (
	topicBytesIn   = topicMetric("bytes_in_total", "Bytes of batches that producers have appended through this node.")
	topicRecordsIn = topicMetric("records_in_total", "Records in those batches.")
	topicBytesOut  = topicMetric("bytes_out_total", "Record bytes that this node has sent to consumers.")
	topicSize      = topicMetric("size_bytes", "Bytes in this node's replicas. Absent while one is offline.")
	topicsComplete = prometheus.NewDesc("millrace_topic_metrics_complete", "1 if no topic that the scraper may see is left out.", nil, nil)
)

// collectTopics keeps to the limit by leaving out the topics with the fewest bytes.
func (s *server) collectTopics(ctx context.Context, out chan<- prometheus.Metric) (complete bool) {
	all := slices.DeleteFunc(s.node.TopicTotals(), func(t TopicTotals) bool { return !s.Allows(ctx, acl.Describe, acl.Topic, t.Name) })
	weight := func(t TopicTotals) uint64 { return t.BytesIn + t.BytesOut + uint64(max(t.Size, 0)) }
	slices.SortFunc(all, func(a, b TopicTotals) int {
		return cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(a.Name, b.Name))
	})
	for _, t := range all[:min(len(all), s.settings.MetricsTopics)] {
		out <- prometheus.MustNewConstMetric(topicBytesIn, prometheus.CounterValue, float64(t.BytesIn), t.Name)
		out <- prometheus.MustNewConstMetric(topicRecordsIn, prometheus.CounterValue, float64(t.RecordsIn), t.Name)
		out <- prometheus.MustNewConstMetric(topicBytesOut, prometheus.CounterValue, float64(t.BytesOut), t.Name)
		if t.Size != stats.Unknown {
			out <- prometheus.MustNewConstMetric(topicSize, prometheus.GaugeValue, float64(t.Size), t.Name)
		}
	}
	return len(all) <= s.settings.MetricsTopics
}
