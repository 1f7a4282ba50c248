package broker

import (
	"github.com/prometheus/client_golang/prometheus"
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("millrace_"+name, help, labels, nil)
}

var (
	unsyncedBytes = gauge("unsynced_bytes", "Record bytes that are not yet known to be on disk.", "dir")
	unsyncedAge   = gauge("unsynced_age_seconds", "How long the oldest of those bytes has waited.", "dir")
	openSegments  = gauge("open_segments", "Segment files that are open.")
)

// Collect gives the broker's metrics as they are now.
func (b *Broker) Collect(out chan<- prometheus.Metric) {
	if !b.recovered.Load() {
		return
	}
	emit := func(d *prometheus.Desc, value float64, labels ...string) {
		if m, err := prometheus.NewConstMetric(d, prometheus.GaugeValue, value, labels...); err == nil { // a path may not be UTF-8
			out <- m
		}
	}
	for _, dir := range b.node.Directories() {
		emit(unsyncedBytes, float64(dir.UnsyncedBytes), dir.Path)
		emit(unsyncedAge, dir.UnsyncedAge.Seconds(), dir.Path)
	}
	emit(openSegments, float64(b.node.OpenSegments()))
}
