package config

import (
	"regexp"
	"strings"
	"sync"
)

// Monitoring holds the settings of the console and the metrics.
type Monitoring struct {
	Console        string // "auto", "true" or "false"
	AllowedHosts   string // in lower case, with commas between
	Profiling      bool
	RequestMetrics bool
	GroupLagSeries int
}

var monitoringSettings = []setting{
	{
		name: "http.console.enable", initial: "auto",
		value: word(func(b *Broker) *string { return &b.Monitoring.Console }, "auto", "true", "false"),
		help:  "Serve the web console on the HTTP port. With auto, not where it would let in clients whom the Kafka listeners' addresses keep out.",
	},
	{
		name:  "http.allowed.hosts",
		value: text(func(b *Broker) *string { return &b.Monitoring.AllowedHosts }, hostList, parseHosts),
		help:  "Further names by which browsers may reach the console. IP addresses, localhost and the node's own names always work.",
	},
	{
		name: "http.pprof.enable", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Monitoring.Profiling }),
		help:  "Serve Go's profiles at /debug/pprof/ on the HTTP port.",
	},
	{
		name: "metrics.requests.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.Monitoring.RequestMetrics }),
		help:  "Count and time requests, for /metrics and the console's plots.",
	},
	{
		name: "metrics.group.lag.max.series", initial: "1000",
		value: integer(func(b *Broker) *int { return &b.Monitoring.GroupLagSeries }, 0, 1_000_000),
		help:  "For how many pairs of a group and a topic a node reports lag, the furthest behind first. 0 reports none.",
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
