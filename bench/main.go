// Bench drives Millrace and its peers in turn, and prints their figures side by side as Markdown.
// Progress goes to standard error. Run it through scripts/bench.sh, which gives it a network
// namespace of its own.
//
// The first argument may name a suite; suite.go lists them, and each has its own flags. A standard
// run also merges each case into bench/results.json, and redraws docs/performance.md from that.
// The argument "render" does only the latter.
//
// To tune, run one case alone: -brokers millrace -cases base -rounds 1 -time 5s -profile DIR.
//
// A missed target is reported and is no error, and nor is a peer that cannot run. An error code from
// Millrace, or a difference between what was written to it and what was read, gives status 1.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"millrace/bench/limit"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	if len(args) == 1 && args[0] == "render" {
		return renderSaved()
	}
	if len(args) == 2 && limit.Programs[args[0]] != nil {
		return limit.Serve(ctx, limit.Programs[args[0]], args[1], stdout)
	}
	if len(args) == 2 && args[0] == replayerName {
		return serveReplays(ctx, args[1], os.Stdin, stdout)
	}
	o, err := parseOptions(args, stdout)
	if err != nil {
		return err
	}
	dir, err := makeScratch(o.dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	var setup, report page
	if err := setup.hardware(o, dir); err != nil {
		return err
	}
	whole := *o // the saved method has to cover the cases of earlier runs too
	whole.phases = o.suite.phases
	setup.method(&whole)
	s := session{options: o, dir: dir, progress: stderr, began: time.Now(), interrupted: ctx.Err}
	command := strings.Join(slices.Concat([]string{"scripts/bench.sh"}, args), " ")
	if o.save {
		results, err := openStore(o.suite, command, setup.String())
		if err != nil {
			return err
		}
		s.save = results.save
		s.say("each case is saved to %s as it ends", resultsPath)
	}
	err = o.suite.measure(ctx, &s)
	s.say("done")
	if len(s.tables) == 0 {
		return err
	}
	if o.save || len(o.brokers) > 1 || o.suite.alone {
		report.line("Command: `%s`.\n\n%s", command, &setup)
		report.verdicts(o.suite, s.tables)
	}
	for _, t := range s.tables {
		report.results(t)
	}
	_, printErr := io.WriteString(stdout, report.String())
	return errors.Join(err, printErr)
}

// makeScratch returns the new directory's path in the form in which /proc shows it.
func makeScratch(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "millrace-bench-")
}
