// Package console is a broker's HTTP side: the probes, the metrics, the profiles and the web console.
//
// It keeps no state, and has no rights of its own. Each request acts for the auth.Identity in its
// context, or else anonymously. Whatever Kafka's protocol can do is done by a Kafka request, which
// the ACLs judge as any other; for the rest this package asks Broker.May and Broker.Allows. Every goroutine
// ends with its request.
package console

import (
	"fmt"
	stdlog "log" //nolint:depguard // http.Server takes no other logger
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/config"
)

const writeTimeout = 10 * time.Second

type server struct {
	Broker
	settings config.Monitoring
}

// NewServer serves /healthz, which succeeds while the process runs, /readyz, /metrics, and what the settings add.
// more has the routes of other packages, which must call Admit.
func NewServer(b Broker, settings config.Monitoring, more map[string]http.Handler, logger zerolog.Logger) *http.Server {
	s, mux := &server{b, settings}, muxOf(more)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, nil) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answer(w, b.Ready()) })
	mux.HandleFunc("GET /metrics", s.metrics)
	if settings.Profiling {
		mux.Handle("GET /debug/pprof/{name...}", s.protected(s.profile))
	}
	if settings.Console == "auto" || settings.Console == "true" {
		mux.HandleFunc("GET /{$}", serveAsset)
		mux.HandleFunc("GET /assets/{file...}", serveAsset)
		mux.Handle("GET /api/session", endpoint(s, s.session))
		mux.Handle("GET /api/cluster", endpoint(s, s.cluster))
		mux.Handle("GET /api/traffic", endpoint(s, s.traffic))
		mux.Handle("GET /api/topics", endpoint(s, s.topics))
		mux.Handle("POST /api/topics", change(s, config.ConsoleWrite, s.createTopic))
		mux.Handle("GET /api/partitions", endpoint(s, s.partitions))
		mux.Handle("GET /api/settings", endpoint(s, s.topicSettings))
		mux.Handle("GET /api/records", endpoint(s, s.records))
		mux.Handle("POST /api/producers", change(s, config.ConsoleWrite, s.newProducer))
		mux.Handle("POST /api/records", change(s, config.ConsoleWrite, s.produce))
		mux.Handle("GET /api/subjects", endpoint(s, s.subjects))
		mux.Handle("GET /api/subject", endpoint(s, s.subject))
		mux.Handle("GET /api/comparison", endpoint(s, s.comparison))
		mux.Handle("POST /api/schema-check", endpoint(s, s.checkSchema))
		mux.Handle("POST /api/schemas", change(s, config.ConsoleWrite, s.registerSchema))
		mux.Handle("GET /api/groups", endpoint(s, s.groups))
		mux.Handle("GET /api/group", endpoint(s, s.group))
		s.addManagement(mux)
	}
	return newHTTPServer(mux, logger)
}

func (s *server) addManagement(mux *http.ServeMux) {
	mux.Handle("GET /api/topic", endpoint(s, s.identifyTopic))
	mux.Handle("GET /api/users", endpoint(s, s.users))
	mux.Handle("GET /api/acls", endpoint(s, s.acls))
	mux.Handle("GET /api/quotas", endpoint(s, s.quotas))
	mux.Handle("GET /api/reset-plan", endpoint(s, s.planReset))
	mux.Handle("POST /api/reset", change(s, config.ConsoleManage, s.reset))
	mux.Handle("POST /api/settings", change(s, config.ConsoleManage, s.alterTopic))
	mux.Handle("POST /api/partitions", change(s, config.ConsoleManage, s.addPartitions))
	mux.Handle("POST /api/topic-deletion", change(s, config.ConsoleManage, s.deleteTopic))
	mux.Handle("POST /api/users", change(s, config.ConsoleManage, s.setUser))
	mux.Handle("POST /api/user-deletion", change(s, config.ConsoleManage, s.deleteUser))
	mux.Handle("POST /api/acls", change(s, config.ConsoleManage, s.addACLs))
	mux.Handle("POST /api/acl-deletion", change(s, config.ConsoleManage, s.removeACL))
	mux.Handle("POST /api/quotas", change(s, config.ConsoleManage, s.setQuota))
}

// ServerOf serves only the routes of other packages.
func ServerOf(routes map[string]http.Handler, logger zerolog.Logger) *http.Server {
	return newHTTPServer(muxOf(routes), logger)
}

func muxOf(routes map[string]http.Handler) *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		mux.Handle(pattern, handler)
	}
	return mux
}

func newHTTPServer(mux *http.ServeMux, logger zerolog.Logger) *http.Server {
	return &http.Server{
		Handler:        withIdentity(mux),
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       stdlog.New(logger, "", 0),
	}
}

func answer(w http.ResponseWriter, problem error) {
	if problem != nil {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
