// Package console is a broker's HTTP side.
package console

import (
	"fmt"
	stdlog "log" //nolint:depguard // http.Server takes no other logger
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"

	"millrace/broker/config"
)

// Broker is what the console reads.
type Broker interface {
	// Ready returns nil if the broker should be sent clients, and otherwise why not.
	Ready() error
	// Collect gives the metrics as they are now.
	Collect(chan<- prometheus.Metric)
}

// NewServer serves /healthz, which succeeds while the process runs, /readyz and /metrics.
func NewServer(b Broker, settings config.Monitoring, logger zerolog.Logger) *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, nil) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answer(w, b.Ready()) })
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(prometheus.CollectorFunc(b.Collect))
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	if settings.Profiling {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       stdlog.New(logger, "", 0),
	}
}

func answer(w http.ResponseWriter, problem error) {
	w.Header().Set("Cache-Control", "no-store")
	if problem != nil {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
