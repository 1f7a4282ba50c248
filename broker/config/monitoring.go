package config

// Monitoring holds the settings of the console and the metrics.
type Monitoring struct {
	Profiling bool
}

var monitoringSettings = []setting{
	{
		name: "http.pprof.enable", initial: "false",
		value: boolean(func(b *Broker) *bool { return &b.Monitoring.Profiling }),
		help:  "Serve Go's profiles at /debug/pprof/ on the HTTP port.",
	},
}
