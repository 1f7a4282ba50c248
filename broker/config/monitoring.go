package config

import (
	"math"
	"regexp"
	"strings"
	"sync"
)

// Monitoring holds the settings of the console and the metrics.
type Monitoring struct {
	Console        string // "auto", "true" or "false"
	ConsoleMode    string // "auto", or one of the modes below
	Registry       string // likewise
	Records        string // likewise
	RegistryListen string
	AllowedHosts   string // in lower case, with commas between
	Profiling      bool
	RequestMetrics bool
	GroupLagSeries int
	MetricsTopics  int

	// ManageOnlyLocally is no setting. It says that ConsoleMode is ConsoleManage only because the port is on loopback.
	ManageOnlyLocally bool
}

// The values of http.console.mode. Each allows all that the one before it does.
const (
	ConsoleReadOnly = "read-only"
	ConsoleWrite    = "write"
	ConsoleManage   = "manage"
)

var monitoringSettings = []setting{
	{
		name: "http.listener", initial: "127.0.0.1:9644",
		value: text(func(b *Broker) *string { return &b.HTTPListen }, "HOST:PORT", parseOptionalAddress),
		help: "The HTTP port, which serves the web console, `/metrics`, `/healthz` and `/readyz`. The default is loopback only; use " +
			"`:9644` for Prometheus or Kubernetes probes. Empty turns HTTP off.",
	},
	{
		name: "http.max.connections", initial: "256",
		value: integer(func(b *Broker) *int { return &b.Limits.MaxHTTPConnections }, 1, math.MaxInt32),
		help:  "The most connections to the HTTP port. One IP address may have 90% of them.",
	},
	{
		name: "http.console.enable", initial: "auto",
		value: word(func(b *Broker) *string { return &b.Monitoring.Console }, "auto", "true", "false"),
		help: "Whether the HTTP port serves the web console, which can read and write records. With `auto` it is off, with a warning, if " +
			"it would give access without authentication on an address that has no Kafka listener.",
	},
	{
		name: "http.console.mode", initial: "auto",
		value: word(func(b *Broker) *string { return &b.Monitoring.ConsoleMode }, "auto", ConsoleReadOnly, ConsoleWrite, ConsoleManage),
		help: "What the console may change, within its user's ACLs. `write` sends records, creates topics and registers schemas. `manage` " +
			"also alters and deletes topics, resets offsets, and changes users, ACLs and quotas. `auto` is `manage` if the HTTP port has a " +
			"login, or is on loopback with no `http.allowed.hosts` and the request shows no sign of a proxy. Otherwise it is `write`. " +
			"With `read-only`, `auto` means false for `http.records.enable` and `schema.registry.enable`.",
	},
	{
		name: "http.records.enable", initial: "auto",
		value: word(func(b *Broker) *string { return &b.Monitoring.Records }, "auto", "true", "false"),
		help:  "Whether the HTTP port serves the routes that write and read records. With `auto` it does so only if it serves the console.",
	},
	{
		name:  "http.allowed.hosts",
		value: text(func(b *Broker) *string { return &b.Monitoring.AllowedHosts }, hostList, parseHosts),
		help: "Further host names under which browsers may open the console. Add the name of a proxy or load balancer here. IP " +
			"addresses, localhost and the node's own names always work.",
	},
	{
		name: "http.pprof.enable", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Monitoring.Profiling }),
		help: "Whether the HTTP port serves Go's CPU and memory profiles at `/debug/pprof/`. Turn it on to investigate a performance " +
			"problem.",
	},
	{
		name: "metrics.requests.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.Monitoring.RequestMetrics }),
		help:  "Whether request counts and latencies are measured, for `/metrics` and the console's plots.",
	},
	{
		name: "metrics.topics.max", initial: "500",
		value: integer(func(b *Broker) *int { return &b.Monitoring.MetricsTopics }, 0, 1_000_000),
		help: "The most topics for which a node exports metrics, four series each. Those with the most bytes written, read and stored " +
			"come first. Raise it if topics are missing from `/metrics`. 0 exports none.",
	},
	{
		name: "metrics.group.lag.max.series", initial: "1000",
		value: integer(func(b *Broker) *int { return &b.Monitoring.GroupLagSeries }, 0, 1_000_000),
		help: "The most consumer lag series, one for each group and topic, that a node exports. Those with the most lag come first. " +
			"Raise it if groups are missing from `/metrics`. 0 exports none.",
	},
}

const hostList = "host names without ports, with commas between; one may begin with `*.`, or be `*`"

var hostPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$`) })

func parseHosts(raw string) (string, error) {
	hosts := splitList(strings.ToLower(raw))
	for _, host := range hosts {
		if !hostPattern().MatchString(host) {
			return "", expected(hostList)
		}
	}
	return strings.Join(hosts, ","), nil
}
