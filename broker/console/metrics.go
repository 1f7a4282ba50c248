package console

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"millrace/broker/acl"
	"millrace/broker/console/groups"
	"millrace/broker/console/webapi"
)

var lagComplete = prometheus.NewDesc("millrace_group_lag_complete",
	"1 if millrace_group_lag leaves out nothing that the scraper may see.", nil, nil)

// unchecked is a collector that a registry does not run just to learn its names.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc) {}

func (u unchecked) Collect(out chan<- prometheus.Metric) { u(out) }

// metrics serves /metrics, which is empty while the broker starts or stops. It answers to any host name, as scrapers
// expect, but reveals the names of groups and topics only to a request that the console would accept.
func (s *server) metrics(w http.ResponseWriter, r *http.Request) {
	registry := prometheus.NewRegistry()
	if leave, err := s.node.Enter(); err == nil {
		defer leave()
		if err := s.NeedOnCluster(r.Context(), acl.Describe); err != nil {
			http.Error(w, err.Error(), webapi.StatusOf(err))
			return
		}
		registry.MustRegister(unchecked(s.node.Collect), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "millrace"}))
		registerNamed := func(completeness *prometheus.Desc, collect func(context.Context, chan<- prometheus.Metric) bool) {
			registry.MustRegister(unchecked(func(out chan<- prometheus.Metric) {
				complete := 0.0
				if s.knowsHost(r.Host) && !fromAnotherSite(r) && collect(r.Context(), out) {
					complete = 1
				}
				out <- prometheus.MustNewConstMetric(completeness, prometheus.GaugeValue, complete)
			}))
		}
		if s.settings.GroupLagSeries > 0 {
			registerNamed(lagComplete, s.collectLag)
		}
		if s.settings.MetricsTopics > 0 {
			registerNamed(topicsComplete, s.collectTopics)
		}
	}
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func (s *server) collectLag(ctx context.Context, out chan<- prometheus.Metric) (complete bool) {
	return groups.API{Client: s.Client}.CollectLag(ctx, out, s.settings.GroupLagSeries)
}
