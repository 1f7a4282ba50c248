// Package benchcmd is "millrace bench".
package benchcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/iobench"
)

func Command() *cli.Command {
	return &cli.Command{
		Name:        "bench",
		Usage:       "measure a cluster, or this host",
		Description: cmdline.Examples("millrace bench produce --brokers kafka1:9092", "millrace bench latency", "millrace bench io --dir /var/lib/millrace"),
		Subcommands: append(benchClusterCommands(), &cli.Command{
			Name:  "io",
			Usage: "measure sending files to a socket, and writing them",
			Description: "It loads the disk, so a broker on the same one will slow down. It leaves no files behind.\n\n" + cmdline.Examples(
				"millrace bench io --dir /var/lib/millrace",
				"millrace bench io --size 4GiB --files 10000 --time 10s --json",
			),
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "dir", Usage: "measure the disk that holds `DIR`", Value: "."},
				&cli.StringFlag{Name: "size", Usage: "write up to `SIZE` in each case", Value: "256MiB"},
				&cli.StringFlag{Name: "block", Usage: "write `SIZE` in each call", Value: "16KiB"},
				&cli.StringFlag{Name: "files", Usage: "use `N` files in the cases with many", DefaultText: "2000"},
				&cli.StringFlag{Name: "time", Usage: "cut a case short after `DURATION`", Value: "2s"},
				&cli.StringFlag{Name: "keep-free", Usage: "refuse to run unless `SIZE` stays free on the disk", Value: "2GiB"},
				cmdline.JSONFlag("print the results as JSON"),
			},
			Before: cmdline.NoArguments,
			Action: benchIO,
		}),
	}
}

func benchIO(c *cli.Context) error {
	options, err := benchOptions(c)
	if err != nil {
		return err
	}
	ctx, stop := exit.UntilSignal(c.Context, "exiting; the benchmark's files go with the process")
	defer stop()

	show, finish := benchProgress()
	options.Progress = show
	results, err := iobench.Run(ctx, options)
	finish()
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; no files are left")
	}
	if err != nil {
		return err
	}
	noteBenchCaveats()
	if c.Bool("json") {
		return output.WriteJSON(os.Stdout, results)
	}
	return benchTable(results).Write(os.Stdout)
}

func benchOptions(c *cli.Context) (o iobench.Options, err error) {
	if o.Dir = c.String("dir"); o.Dir == "" {
		return o, exit.Usagef("--dir is empty; give a directory")
	}
	if o.Size, err = cmdline.Size(c, "size", iobench.Chunk, 16<<30); err != nil {
		return o, err
	}
	if o.Block, err = cmdline.Size(c, "block", 4<<10, 16<<20); err != nil {
		return o, err
	}
	if o.KeepFree, err = cmdline.Size(c, "keep-free", 0, 1<<60); err != nil {
		return o, err
	}
	files, err := cmdline.Int[int64](c, "files", 2, 100_000, 2000)
	if err != nil {
		return o, err
	}
	o.Files = int(files)
	if o.Time, err = time.ParseDuration(c.String("time")); err != nil || o.Time < time.Millisecond || o.Time > 10*time.Minute {
		return o, exit.Usagef("--time is %q; give a duration from 1ms to 10m", c.String("time"))
	}
	if least := files * o.Block; o.Size < least {
		return o, exit.Usagef("a block for each of %d files takes %s; raise --size, or lower --files or --block", files, humanize.IBytes(uint64(least)))
	}
	return o, nil
}

// benchProgress draws a bar on a terminal, and prints a line for each case anywhere else.
func benchProgress() (progress func(done, total int, name string), finish func()) {
	if !output.IsTerminal(os.Stderr) {
		return func(done, total int, name string) { output.Notef("%d/%d %s", done+1, total, name) }, func() {}
	}
	bar := progressbar.NewOptions(1, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(22),
		progressbar.OptionSetPredictTime(false), progressbar.OptionShowDescriptionAtLineEnd())
	return func(done, total int, name string) {
		bar.ChangeMax(total)
		_ = bar.Set(done) // a bar that cannot be drawn is no reason to stop
		bar.Describe(name)
	}, func() { _ = bar.Clear() }
}

func noteBenchCaveats() {
	if runtime.GOOS != "linux" {
		output.Notef("this build has no sendfile, so that case copies")
	}
	if algorithm, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_congestion_control"); strings.HasPrefix(string(algorithm), "bbr") {
		output.Notef("this host uses BBR, which paces even loopback and so narrows the gaps between the socket cases")
	}
}

func benchTable(results []iobench.Result) output.Table {
	milliseconds := func(seconds float64) string { return fmt.Sprintf("%.3f", seconds*1e3) }
	rows := output.Table{{"CASE", "MB/S", "MB/S ON DISK", "CPU S/GB", "P50 MS", "P99 MS", "MAX MS"}}
	for _, r := range results {
		onDisk := "-"
		if !strings.HasPrefix(r.Name, "socket") {
			onDisk = fmt.Sprintf("%.1f", float64(r.Bytes)/1e6/(r.Seconds+r.FlushSeconds))
		}
		rows = append(rows, []any{
			r.Name, fmt.Sprintf("%.1f", r.BytesPerSecond/1e6), onDisk, fmt.Sprintf("%.2f", r.CPUSeconds/float64(r.Bytes)*1e9),
			milliseconds(r.P50Seconds), milliseconds(r.P99Seconds), milliseconds(r.MaxSeconds),
		})
	}
	return rows
}
