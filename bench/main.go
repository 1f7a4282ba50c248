// Bench drives Millrace and its peers in turn, and prints their figures side by side as Markdown. Progress goes to
// standard error. Run it through scripts/bench.sh, which gives it a network namespace of its own. README.md has the
// suites and their methods.
//
// A missed target is reported and is no error, and nor is a peer that cannot run. An error code from
// Millrace, or a difference between what was written to it and what was read, gives status 1.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"millrace/bench/harness"
	"millrace/bench/limit"
	"millrace/bench/report"
	"millrace/bench/suites/cache"
	"millrace/bench/suites/cluster"
	"millrace/bench/suites/compare"
	"millrace/bench/suites/groups"
	"millrace/bench/suites/keys"
	"millrace/bench/suites/mirror"
	"millrace/bench/suites/schedule"
	"millrace/bench/suites/schemas"
	"millrace/bench/suites/share"
	"millrace/bench/suites/tiered"
	"millrace/bench/suites/txn"
	"millrace/bench/suites/wide"
	"millrace/test/rig"
)

// suites lists the default first.
var suites = []*harness.Suite{
	&compare.Sustained, &compare.Suite, &cluster.Suite, &cache.Suite, &groups.Suite, &txn.Suite, &keys.Suite, &share.Suite,
	&schedule.Suite, &mirror.Suite, &tiered.Suite, &schemas.Suite, &wide.Suite, &wide.Storm,
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 1 && args[0] == "render":
		return render()
	// Some cases run this program again, as a process of their own.
	case len(args) == 2 && limit.Programs[args[0]] != nil:
		return limit.Serve(ctx, limit.Programs[args[0]], args[1], os.Stdout)
	case len(args) == 2 && args[0] == cache.Replayer:
		return cache.ServeReplays(ctx, args[1], os.Stdin, os.Stdout)
	}
	o, err := harness.ParseOptions(suites, args, os.Stdout)
	if err != nil {
		return err
	}
	dir, err := makeScratch(o.Dir)
	if err != nil {
		return err
	}
	s := &harness.Session{Options: o, Dir: dir, Progress: os.Stderr, Began: time.Now()}
	err = measure(ctx, s, strings.Join(append([]string{"scripts/bench.sh"}, args...), " "))
	return errors.Join(err, os.RemoveAll(dir))
}

// measure runs the session's suite, and prints whatever it has measured, even after a failure.
func measure(ctx context.Context, s *harness.Session, command string) error {
	o, layout := s.Options, s.Options.Suite.Layout
	setup, err := s.Setup()
	if err != nil {
		return err
	}
	if o.Save {
		store, err := openStore()
		if err != nil {
			return err
		}
		s.Save = func(t report.Table) error {
			t.Command = command
			return store.Save(layout, o.Suite.Phases, setup, t)
		}
		s.Say("each case is saved to bench/%s as it ends", report.ResultsFile)
	}
	err = o.Run(ctx, s)
	s.Say("done")
	if len(s.Tables) == 0 {
		return err
	}
	var p report.Page
	if o.Save || len(o.Brokers) > 1 || o.Suite.MillraceOnly {
		p.Line("Command: `%s`.\n\n%s", command, setup)
		p.Targets(layout, s.Tables)
	}
	for _, t := range s.Tables {
		p.Results(t, layout.Rows)
	}
	_, printErr := fmt.Print(p.String())
	return errors.Join(err, printErr)
}

func openStore() (*report.Store, error) {
	root, err := rig.ProjectRoot()
	if err != nil {
		return nil, err
	}
	return report.OpenStore(filepath.Join(root, "bench"))
}

func render() error {
	store, err := openStore()
	for i := 0; i < len(suites) && err == nil; i++ {
		err = store.Render(suites[i].Layout)
	}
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
