package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"millrace/broker"
	"millrace/broker/config"
)

const (
	maxDevNodes = 9
	readyPoll   = 10 * time.Millisecond
)

func devCommand() *cli.Command {
	return &cli.Command{
		Name:  "dev",
		Usage: "run a local cluster in one process",
		Description: "The nodes serve clients on consecutive loopback ports, and each other on as many ports after those.\n\n" +
			examples("millrace dev", "millrace dev --nodes 5 --port 19092 --data-dir ./cluster"),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "nodes", Aliases: []string{"n"}, DefaultText: "3", Usage: "run `N` nodes"},
			&cli.StringFlag{Name: "port", DefaultText: "9092", Usage: "give the first node `PORT`"},
			&cli.StringFlag{Name: "data-dir", DefaultText: "a temporary one, removed on exit", Usage: "keep the data in `DIR`"},
			&cli.StringSliceFlag{Name: "set", Usage: "give every node one setting, as `NAME=VALUE`"},
		},
		Before: noArguments,
		Action: dev,
	}
}

func dev(c *cli.Context) (err error) {
	stop := watchSignals("exiting without a clean shutdown, and leaving the data behind")
	signal.Ignore(syscall.SIGPIPE)
	// A closed terminal must not leave the temporary directory behind.
	ctx, cancel := signal.NotifyContext(c.Context, syscall.SIGHUP)
	defer cancel()
	go func() {
		<-stop
		cancel()
	}()

	nodes, err := devNodes(c)
	if err != nil {
		return err
	}
	dir := c.String("data-dir")
	if dir == "" {
		if dir, err = os.MkdirTemp("", "millrace-dev-"); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, os.RemoveAll(dir)) }()
	}
	if err := checkDevDir(dir, len(nodes)); err != nil {
		return err
	}
	return runDev(ctx, dir, nodes)
}

// devNodes reads no variables, which are meant for one broker.
func devNodes(c *cli.Context) ([]config.Broker, error) {
	count, countErr := integerFlag[int32](c, "nodes", 1, maxDevNodes, 3)
	port, portErr := integerFlag(c, "port", 1, math.MaxUint16+1-2*count, 9092)
	if err := cmp.Or(countErr, portErr); err != nil {
		return nil, err
	}
	shared, _, err := config.Load(config.Inputs{Set: append([]string{"logger.level=warn"}, c.StringSlice("set")...)})
	if err != nil {
		return nil, usageError{err}
	}
	shared.Advertise, shared.HTTPListen, shared.PeerListen, shared.PeerAdvertise, shared.Join, shared.Peers = "", "", "", "", nil, nil
	if count > 1 {
		shared.Peers = map[int32]string{}
	}
	nodes := slices.Repeat([]config.Broker{shared}, int(count))
	for i := range count {
		n := &nodes[i]
		n.NodeID, n.Listen = i+1, fmt.Sprint("127.0.0.1:", port+i)
		err = cmp.Or(err, checkPort(n.Listen))
		if count > 1 {
			shared.Peers[n.NodeID] = fmt.Sprint("127.0.0.1:", port+count+i)
			err = cmp.Or(err, checkPort(shared.Peers[n.NodeID]))
		}
	}
	return nodes, err
}

// checkPort comes before any node starts, or the first would call whatever has the second's port.
func checkPort(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("cannot listen on %s (%w); choose other ports with --port", address, briefly(err))
	}
	return listener.Close()
}

// checkDevDir refuses what would never get ready: a cluster's founders are fixed.
func checkDevDir(dir string, nodes int) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("cannot use the data directory: %w", err)
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), "node-") })
	if n := len(entries); n > 0 && n != nodes {
		return fmt.Errorf("%s holds a cluster of %s; give --nodes %d, or choose another --data-dir", dir, plural(n, "node"), n)
	}
	return nil
}

func runDev(ctx context.Context, dir string, nodes []config.Broker) (err error) {
	level, err := zerolog.ParseLevel(nodes[0].LogLevel)
	if err != nil {
		return err
	}
	logger := newLogger(zerolog.SyncWriter(os.Stderr), isTerminal(os.Stderr), level)
	var brokers []*broker.Broker
	defer func() {
		zerolog.SetGlobalLevel(zerolog.ErrorLevel) // each node would warn that the others have gone
		err = cmp.Or(err, broker.CloseTogether(brokers))
	}()
	failed := make(chan error, len(nodes))
	var addresses []string
	for _, n := range nodes {
		n.DataDir = filepath.Join(dir, fmt.Sprint("node-", n.NodeID))
		b, err := broker.Start(broker.Options{Config: n, Logger: logger.With().Int32("broker", n.NodeID).Logger()})
		if err != nil {
			return fmt.Errorf("node %d: %w", n.NodeID, err)
		}
		brokers, addresses = append(brokers, b), append(addresses, b.Addr())
		go func() { failed <- fmt.Errorf("node %d: %w", n.NodeID, <-b.Failed()) }()
	}
	for poll := time.Tick(readyPoll); ; {
		select {
		case <-poll:
			if slices.ContainsFunc(brokers, func(b *broker.Broker) bool { return b.Ready() != nil }) {
				continue
			}
			poll = nil
			notify("running %s with the data in %s; Ctrl-C stops. Clients connect to:", plural(len(nodes), "node"), dir)
			if err := report("%s", strings.Join(addresses, ",")); err != nil {
				return err
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}
