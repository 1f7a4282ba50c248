package servecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"millrace/broker/config"
	"millrace/broker/local"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

// DevCommand returns "millrace dev".
func DevCommand() *cli.Command {
	return &cli.Command{
		Name:  "dev",
		Usage: "run a local cluster in one process",
		Description: "The nodes serve clients on consecutive loopback ports, and use the ports after those to reach each other.\n\n" +
			cmdline.Examples("millrace dev", "millrace dev --nodes 5 --port 19092 --data-dir ./cluster"),
		Flags: []cli.Flag{
			cmdline.DefaultFlag("nodes,n", "run `N` nodes", "3"),
			cmdline.DefaultFlag("port", "give the first node `PORT`", "9092"),
			cmdline.DefaultFlag("data-dir", "keep the data in `DIR`", "a temporary one, removed on exit"),
			&cli.StringSliceFlag{Name: "set", Usage: "give every node one setting, as `NAME=VALUE`"},
		},
		Before: cmdline.NoArguments,
		Action: dev,
	}
}

func dev(c *cli.Context) (err error) {
	ctx, stop := exit.UntilSignal(c.Context, "exiting without a clean shutdown, and leaving the data behind")
	defer stop()
	signal.Ignore(syscall.SIGPIPE)
	// A closed terminal must not leave the temporary directory behind.
	ctx, cancel := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer cancel()

	options, err := devOptions(c)
	if err != nil {
		return err
	}
	cluster, err := local.Start(ctx, options)
	if err != nil {
		return addDevHint(ctx, err)
	}
	defer func() { err = cmp.Or(err, cluster.Close()) }()
	output.Notef("running %s with the data in %s; Ctrl-C stops. Clients connect to:", output.Plural(options.Nodes, "node"), cluster.Dir())
	if err := output.Linef("%s", strings.Join(cluster.Addrs(), ",")); err != nil {
		return err
	}
	select {
	case err := <-cluster.Failed():
		return err
	case <-ctx.Done():
		return nil
	}
}

// devOptions reads the flags. It ignores settings in the environment, which are meant for a single broker.
func devOptions(c *cli.Context) (local.Options, error) {
	count, countErr := cmdline.Int[int32](c, "nodes", 1, local.MaxNodes, 3)
	port, portErr := cmdline.Int(c, "port", 1, math.MaxUint16+1-2*count, 9092)
	if err := cmp.Or(countErr, portErr); err != nil {
		return local.Options{}, err
	}
	shared, _, err := config.Load(config.Inputs{Set: append([]string{"logger.level=warn"}, c.StringSlice("set")...)})
	if err != nil {
		return local.Options{}, exit.Usagef("%v", err)
	}
	if strings.Contains(shared.Listen, "://") { // dev would replace it with a plaintext listener
		return local.Options{}, exit.Usagef("--set: dev chooses each node's one listener; " +
			"secure it with listener.security.protocol.map=PLAINTEXT:PROTOCOL")
	}
	level, err := zerolog.ParseLevel(shared.LogLevel)
	return local.Options{
		Nodes: int(count), Port: int(port), PeerPort: int(port + count), Dir: c.String("data-dir"), Config: shared,
		Logger: newLogger(zerolog.SyncWriter(os.Stderr), output.IsTerminal(os.Stderr), level),
	}, err
}

// addDevHint adds the likely fix to an error from the start. It returns nil if a signal caused the error.
func addDevHint(ctx context.Context, err error) error {
	if size, ok := errors.AsType[*local.SizeError](err); ok {
		return fmt.Errorf("%w; give --nodes %d, or choose another --data-dir", err, size.Nodes)
	}
	if _, ok := errors.AsType[*local.PortError](err); ok {
		return fmt.Errorf("%w; choose other ports with --port", err)
	}
	if errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return err
}
