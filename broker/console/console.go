// Package console is a broker's HTTP side: the probes, the metrics, the profiles and the web console.
//
// It keeps no state, and has no rights of its own. Each request acts for the auth.Identity in its
// context, or else anonymously. Whatever Kafka's protocol can do is done by a Kafka request, which
// the ACLs judge as any other; for the rest this package asks Broker.May and Broker.Allows. Every goroutine
// ends with its request.
//
// This package has the routes, their guards, and the calls about the cluster, topics and schemas. Packages records, groups
// and security have the other calls, and all of them reach the cluster through package client.
package console

import (
	"context"
	"fmt"
	stdlog "log" //nolint:depguard // http.Server takes no other logger
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"millrace/broker/admin"
	"millrace/broker/config"
	"millrace/broker/console/client"
	"millrace/broker/console/groups"
	"millrace/broker/console/records"
	"millrace/broker/console/security"
)

const writeTimeout = 10 * time.Second

// Broker is the node that serves the console. A method that takes a context acts for its auth.Identity.
type Broker interface {
	client.Broker

	// Ready returns nil if the broker should be sent clients, and otherwise why not.
	Ready() error
	// Enter fails while the broker starts or stops. Otherwise it keeps the broker open until leave is
	// called. Every other method but Ready needs that.
	Enter() (leave func(), err error)

	// Addresses are those by which this node is known, as HOST:PORT.
	Addresses() []string

	// Collect gives the metrics as they are now. It checks no ACL, and nor do those below.
	Collect(chan<- prometheus.Metric)
	// TopicTotals lists the topics of which this node has a replica.
	TopicTotals() []TopicTotals
	// Status describes the cluster.
	Status(ctx context.Context) *admin.Status
	// Schedule describes what a topic has scheduled. It returns nil for a topic that is no schedule.
	Schedule(ctx context.Context, topic string) (*admin.Schedule, error)
}

type server struct {
	client.Client
	node     Broker
	settings config.Monitoring
}

func serverFor(b Broker, settings config.Monitoring) *server {
	return &server{client.Client{Broker: b}, b, settings}
}

// NewServer serves /healthz, which succeeds while the process runs, /readyz, /metrics, and what the settings add.
// more has the routes of other packages, which must call Admit.
func NewServer(b Broker, settings config.Monitoring, more map[string]http.Handler, logger zerolog.Logger) *http.Server {
	s, mux := serverFor(b, settings), muxOf(more)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, nil) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answer(w, b.Ready()) })
	mux.HandleFunc("GET /metrics", s.metrics)
	if settings.Profiling {
		mux.Handle("GET /debug/pprof/{name...}", s.protected(s.profile))
	}
	if settings.Console == "auto" || settings.Console == "true" {
		s.addPages(mux)
	}
	return newHTTPServer(mux, logger)
}

// addPages adds the pages and all of their calls.
func (s *server) addPages(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", serveAsset)
	mux.HandleFunc("GET /assets/{file...}", serveAsset)
	mux.Handle("GET /api/session", endpoint(s, s.session))
	mux.Handle("GET /api/cluster", endpoint(s, s.cluster))
	mux.Handle("GET /api/traffic", endpoint(s, s.traffic))

	mux.Handle("GET /api/topics", endpoint(s, s.topics))
	mux.Handle("POST /api/topics", change(s, config.ConsoleWrite, s.createTopic))
	mux.Handle("GET /api/partitions", endpoint(s, s.partitions))
	mux.Handle("GET /api/settings", endpoint(s, s.topicSettings))
	mux.Handle("GET /api/topic", endpoint(s, s.identifyTopic))
	mux.Handle("POST /api/settings", change(s, config.ConsoleManage, s.alterTopic))
	mux.Handle("POST /api/partitions", change(s, config.ConsoleManage, s.addPartitions))
	mux.Handle("POST /api/topic-deletion", change(s, config.ConsoleManage, s.deleteTopic))

	mux.Handle("GET /api/subjects", endpoint(s, s.subjects))
	mux.Handle("GET /api/subject", endpoint(s, s.subject))
	mux.Handle("GET /api/comparison", endpoint(s, s.comparison))
	mux.Handle("POST /api/schema-check", endpoint(s, s.checkSchema))
	mux.Handle("POST /api/schemas", change(s, config.ConsoleWrite, s.registerSchema))

	recordsAPI := records.API{Client: s.Client}
	mux.Handle("GET /api/records", endpoint(s, recordsAPI.Read))
	mux.Handle("POST /api/producers", change(s, config.ConsoleWrite, recordsAPI.NewProducer))
	mux.Handle("POST /api/records", change(s, config.ConsoleWrite, recordsAPI.Produce))

	groupsAPI := groups.API{Client: s.Client}
	mux.Handle("GET /api/groups", endpoint(s, groupsAPI.List))
	mux.Handle("GET /api/group", endpoint(s, groupsAPI.Describe))
	mux.Handle("GET /api/reset-plan", endpoint(s, groupsAPI.PlanReset))
	mux.Handle("POST /api/reset", change(s, config.ConsoleManage, groupsAPI.Reset))

	securityAPI := security.API{Client: s.Client}
	mux.Handle("GET /api/users", endpoint(s, securityAPI.Users))
	mux.Handle("GET /api/acls", endpoint(s, securityAPI.ACLs))
	mux.Handle("GET /api/quotas", endpoint(s, securityAPI.Quotas))
	mux.Handle("POST /api/users", change(s, config.ConsoleManage, securityAPI.SetUser))
	mux.Handle("POST /api/user-deletion", change(s, config.ConsoleManage, securityAPI.DeleteUser))
	mux.Handle("POST /api/acls", change(s, config.ConsoleManage, securityAPI.AddACLs))
	mux.Handle("POST /api/acl-deletion", change(s, config.ConsoleManage, securityAPI.RemoveACL))
	mux.Handle("POST /api/quotas", change(s, config.ConsoleManage, securityAPI.SetQuota))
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
