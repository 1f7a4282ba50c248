package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"millrace/broker"
	"millrace/broker/config"
)

// settingFlags are the flags of serve that stand for one setting each.
var settingFlags = []struct {
	flag, setting, usage string
	field                func(config.Broker) string
}{
	{"data-dir", "log.dirs", "keep the data in `DIR`, or in several with commas between them", func(b config.Broker) string { return b.DataDir }},
	{"listen", "listeners", "serve Kafka clients on `HOST:PORT`, or on several NAME://HOST:PORT; an empty host means all addresses", func(b config.Broker) string { return b.Listen }},
	{"advertise", "advertised.listeners", "tell clients to connect to `HOST:PORT`, where that differs from --listen", func(b config.Broker) string { return b.Advertise }},
	{"http", "http.listener", "serve /healthz and /readyz on `HOST:PORT`; empty for none", func(b config.Broker) string { return b.HTTPListen }},
	{"node-id", "node.id", "be node `N` of the cluster", func(b config.Broker) string { return fmt.Sprint(b.NodeID) }},
	{"peers", "cluster.peers", "found a cluster of the nodes `ID@HOST:PORT,...`, this one among them", noDefault},
	{"join", "cluster.join", "join the cluster that has a peer port at `HOST:PORT,...`", noDefault},
	{"peer-listen", "peer.listener", "serve other nodes on `HOST:PORT`, where that differs from this node's entry in --peers", noDefault},
	{"peer-advertise", "peer.advertised.listener", "tell other nodes to connect to `HOST:PORT`, where that differs from --peer-listen", noDefault},
	{"rack", "broker.rack", "place this node in rack `NAME`", noDefault},
}

func noDefault(config.Broker) string { return "" }

func serveCommand() *cli.Command {
	var flags []cli.Flag
	defaults := config.Default()
	for _, f := range settingFlags {
		flags = append(flags, &cli.StringFlag{Name: f.flag, Usage: f.usage, DefaultText: f.field(defaults)})
	}
	return &cli.Command{
		Name:  "serve",
		Usage: "run a broker",
		Description: "Settings have Kafka's names. From weakest to strongest, they come from MILLRACE_FALLBACK_...\n" +
			"variables, --config, KAFKA_... variables, MILLRACE_... variables, --set and the other flags.\n\n" + examples(
			"millrace serve",
			"millrace serve --data-dir /var/lib/millrace --listen :9092 --advertise broker1.example.com:9092",
			"millrace serve --config server.properties --set num.partitions=6",
			"millrace serve --listen :9092 --node-id 1 --peers 1@host1:9093,2@host2:9093,3@host3:9093",
			"millrace serve --listen :9092 --node-id 4 --peer-listen host4:9093 --join host1:9093",
			"MILLRACE_LOG_RETENTION_HOURS=24 millrace serve",
		),
		Flags: append(flags,
			&cli.StringFlag{Name: "config", Usage: "read settings from the .properties `FILE`"},
			&cli.StringSliceFlag{Name: "set", Usage: "give one setting, as `NAME=VALUE`"},
			waitFlag(),
		),
		Before: noArguments,
		Action: serve,
	}
}

func serve(c *cli.Context) error {
	// Before anything else, so that a signal during the start is held until there is a broker to close.
	stop := watchSignals("exiting without a clean shutdown; the next start will recover")
	// Ctrl-C also ends the reader of a pipe, and the next line of output must not cut the shutdown short.
	signal.Ignore(syscall.SIGPIPE)

	if arrived, err := awaitConfig(c, stop); !arrived {
		return err
	}
	cfg, ignored, err := config.Load(settingInputs(c))
	if err != nil {
		return usageError{err}
	}
	if err := checkNoDataLeftBehind(cfg); err != nil {
		return usageError{err}
	}
	level, err := zerolog.ParseLevel(cfg.LogLevel)
	if err != nil {
		return err
	}
	var logger zerolog.Logger
	output := newOutputQueue(os.Stderr, outputTimeout, func(lines int64) {
		logger.Warn().Int64("lines", lines).Msg("dropped lines while the server's output did not answer")
	})
	logger = newLogger(output, isTerminal(os.Stderr), level)
	reportIgnored(logger, ignored)
	limitHeap()
	paceCollector()

	for {
		err := runBroker(cfg, logger, stop)
		rewound, again := errors.AsType[*broker.RewoundError](err)
		if !again {
			if err != nil { // the last line is printed directly, and may wait for a hung disk
				time.AfterFunc(2*outputTimeout, func() { os.Exit(exitStatus(err)) })
			}
			return err
		}
		logger.Warn().Msg(rewound.Error())
		if len(cfg.Peers) <= 1 && len(cfg.Join) == 0 { // or it might found a cluster of its own
			cfg.PeerListen, cfg.Peers, cfg.Join = cmp.Or(cfg.PeerListen, cfg.Peers[cfg.NodeID]), nil, []string{rewound.Witness}
		}
	}
}

func reportIgnored(logger zerolog.Logger, names []string) {
	if len(names) == 0 {
		return
	}
	var settings, variables []string
	for _, name := range names {
		if strings.HasPrefix(name, "KAFKA_") {
			variables = append(variables, name)
		} else {
			settings = append(settings, name)
		}
	}
	line := logger.Warn()
	if settings != nil {
		line = line.Str("settings", strings.Join(settings, " "))
	}
	if variables != nil {
		line = line.Str("variables", strings.Join(variables, " "))
	}
	line.Msg("ignoring what does not apply to Millrace")
}

func runBroker(cfg config.Broker, logger zerolog.Logger, stop <-chan os.Signal) error {
	b, err := start(broker.Options{Config: cfg, Logger: logger})
	if err != nil {
		return err
	}
	warnAboutHost(logger, cfg.DataDirs()...) // after the start, which then never waits for it
	select {
	case first := <-stop:
		logger.Info().Stringer("signal", first).Msg("stopping; a second signal exits at once")
		return b.Close()
	case err := <-b.Failed():
		if closeErr := b.Close(); closeErr != nil {
			logger.Error().Err(closeErr).Msg("the shutdown after a failure was not clean")
		}
		return err
	}
}

// start collects garbage less often, since most of what it allocates stays.
func start(options broker.Options) (*broker.Broker, error) {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(400))
	}
	return broker.Start(options)
}

func settingInputs(c *cli.Context) config.Inputs {
	inputs := config.Inputs{File: c.String("config"), Environment: os.Environ(), Set: c.StringSlice("set")}
	for _, f := range settingFlags {
		if c.IsSet(f.flag) {
			inputs.Flags = append(inputs.Flags, config.Assignment{Name: f.setting, Value: c.String(f.flag), Origin: "--" + f.flag})
		}
	}
	return inputs
}
