// Package embedded runs a Millrace broker or cluster inside a Go program or test. It is the code that
// `millrace serve` runs, and any Kafka client reaches it over loopback TCP.
//
// Clusters are independent of each other, so parallel tests may each have one. None reads MILLRACE_ or
// KAFKA_ variables, handles signals, or changes a setting of the process. After Close no goroutine,
// descriptor, mapping or temporary file is left.
//
// This is the module's one stable package: its API only grows.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"millrace/broker/config"
	"millrace/broker/local"
)

// Options configure Start. The zero value is one silent broker on a free port, with temporary data.
// Name the fields that you set, since more may be added.
type Options struct {
	// Nodes is the number of brokers, up to 9. Their ids begin at 1. Zero means one.
	Nodes int
	// Port is where the first node serves clients, on 127.0.0.1. The others take the ports after it.
	// Zero picks free ports.
	Port int
	// Dir keeps the data, for a later Start with as many nodes. Empty uses a temporary directory, which
	// Close removes, and makes false the default of the setting "log.sync.unreplicated".
	Dir string
	// Settings are given to every node, under Kafka's names, such as "num.partitions". Those that set a
	// node's id, addresses or directories are refused.
	Settings map[string]string
	// Output gets the server output as JSON lines, one to a Write and one Write at a time, down to the
	// setting "logger.level". Nil discards it.
	Output io.Writer

	_ struct{}
}

// Cluster is one or more running brokers. Its methods may be called concurrently.
type Cluster struct{ nodes *local.Cluster }

// Start returns once every node serves clients. The context bounds only the start: the cluster runs until
// Close. After an error nothing is left running.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	nodes, err := start(ctx, options)
	if size, ok := errors.AsType[*local.SizeError](err); ok {
		err = fmt.Errorf("%w; set Options.Nodes to %d, or choose another Dir", err, size.Nodes)
	}
	if port, ok := errors.AsType[*local.PortError](err); ok && port.Port != 0 {
		err = fmt.Errorf("%w; choose another Options.Port, or 0 for free ones", err)
	}
	if err != nil {
		return nil, startError{err}
	}
	return &Cluster{nodes}, nil
}

// startError names an option where a broker's own message names a flag.
type startError struct{ error }

func (e startError) Error() string {
	return "millrace: " + strings.ReplaceAll(e.error.Error(), "--data-dir", "Options.Dir")
}

func (e startError) Unwrap() error { return e.error }

func start(ctx context.Context, options Options) (*local.Cluster, error) {
	count := cmp.Or(options.Nodes, 1)
	if count < 1 || count > local.MaxNodes {
		return nil, fmt.Errorf("the value of Options.Nodes is %d; give 1 to %d", count, local.MaxNodes)
	}
	if last := math.MaxUint16 + 1 - count; options.Port < 0 || options.Port > last {
		return nil, fmt.Errorf("the value of Options.Port is %d; give 1 to %d, or 0 for free ports", options.Port, last)
	}
	shared, err := load(options)
	if err != nil {
		return nil, err
	}
	logger, err := newLogger(options.Output, shared.LogLevel)
	if err != nil {
		return nil, err
	}
	return local.Start(ctx, local.Options{Nodes: count, Port: options.Port, Dir: options.Dir, Config: shared, Logger: logger})
}

// perNode are the settings that Start replaces, so that a value for one would be lost in silence.
var perNode = []string{
	"node.id", "broker.id", "log.dirs", "log.dir", "listeners", "advertised.listeners", "http.listener",
	"cluster.peers", "cluster.join", "peer.listener", "peer.advertised.listener",
	"controller.quorum.voters", "controller.quorum.bootstrap.servers", "process.roles", "zookeeper.connect",
}

func load(options Options) (config.Broker, error) {
	settings := map[string]string{}
	if options.Dir == "" { // no later Start reads a temporary directory
		settings["log.sync.unreplicated"] = "false"
	}
	maps.Copy(settings, options.Settings)
	var inputs config.Inputs
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if slices.Contains(perNode, name) {
			return config.Broker{}, fmt.Errorf("%s cannot be in Options.Settings; ids, addresses and directories follow from Nodes, Port and Dir", name)
		}
		inputs.Flags = append(inputs.Flags, config.Assignment{Name: name, Value: settings[name], Origin: "Options.Settings"})
	}
	shared, _, err := config.Load(inputs)
	return shared, err
}

func newLogger(output io.Writer, levelName string) (zerolog.Logger, error) {
	if output == nil {
		return zerolog.Nop(), nil
	}
	level, err := zerolog.ParseLevel(levelName)
	// The library's own timestamps have whole seconds, unless a variable of the whole process is changed.
	stamp := zerolog.HookFunc(func(event *zerolog.Event, _ zerolog.Level, _ string) {
		event.Str("time", time.Now().Format("2006-01-02T15:04:05.000Z07:00"))
	})
	return zerolog.New(zerolog.SyncWriter(output)).Level(level).Hook(stamp), err
}

// Addrs returns each node's HOST:PORT, in the order of their ids: a client's bootstrap servers.
func (c *Cluster) Addrs() []string { return c.nodes.Addrs() }

// Failed delivers one error if a node cannot go on, as when its disk is lost. The cluster should then be
// closed. The channel is never closed.
func (c *Cluster) Failed() <-chan error { return c.nodes.Failed() }

// Close answers the requests in progress, syncs the data and stops every node. Its error includes any
// that Failed had, so a test need check only this one. Later calls return the same.
func (c *Cluster) Close() error { return c.nodes.Close() }
