// Bench drives Millrace and Apache Kafka in turn with one load generator, and prints their figures
// side by side as Markdown. Progress goes to standard error. Run it through scripts/bench.sh, which
// gives it a network namespace of its own.
//
// The first argument may name a suite; suite.go lists them, and each has its own flags.
//
// To profile, choose one broker and one phase, as in -brokers millrace -phases fetch -rounds 20.
// The progress names the broker's process.
//
// A missed target is reported and is no error. An error code from a broker, or a difference
// between what was written and what was read, ends the run with status 1.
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
	"syscall"
	"time"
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
	o, err := parseOptions(args, stdout)
	if err != nil {
		return err
	}
	dir, err := makeScratch(o.dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	var report page
	if err := report.hardware(o, args, dir); err != nil {
		return err
	}
	report.method(o)
	s := session{options: o, dir: dir, progress: stderr, began: time.Now()}
	if err := o.suite.measure(ctx, &s); err != nil {
		return err
	}
	s.say("done")
	for _, t := range s.tables {
		report.results(t)
	}
	report.targets(o.suite.targets, s.tables)
	_, err = io.WriteString(stdout, report.String())
	return err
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
