// Package benchcmd is "millrace bench".
package benchcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/progress"
	"millrace/internal/iobench"
)

// Command returns "millrace bench".
func Command() *cli.Command {
	return &cli.Command{
		Name:  "bench",
		Usage: "benchmark a cluster, or this host",
		Description: cmdline.Examples("millrace bench produce --brokers kafka1:9092", "millrace bench latency",
			"millrace bench io --dir /var/lib/millrace"),
		Subcommands: append(benchClusterCommands(), &cli.Command{
			Name:  "io",
			Usage: "measure how fast this host writes files and sends them to a socket",
			Description: "It loads the disk, so a broker on the same one will slow down. It leaves no files behind.\n\n" + cmdline.Examples(
				"millrace bench io --dir /var/lib/millrace",
				"millrace bench io --size 4GiB --files 10000 --time 10s --json",
			),
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "dir", Usage: "measure the disk that holds `DIR`", Value: "."},
				&cli.StringFlag{Name: "size", Usage: "write up to `SIZE` in each case", Value: "256MiB"},
				&cli.StringFlag{Name: "block", Usage: "write `SIZE` in each call", Value: "16KiB"},
				cmdline.DefaultFlag("files", "use `N` files in the cases that write many files", "2000"),
				&cli.StringFlag{Name: "time", Usage: "stop each case after `DURATION`", Value: "2s"},
				&cli.StringFlag{Name: "keep-free", Usage: "refuse to run unless `SIZE` stays free on the disk", Value: "2GiB"},
				cmdline.JSONFlag(),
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

	var display progress.Display
	options.Progress = func(done, total int, name string) {
		display.Show(fmt.Sprintf("%d/%d %s", done+1, total, name), int64(done), int64(total))
	}
	results, err := iobench.Run(ctx, options)
	display.Clear()
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; no files are left")
	}
	if err != nil {
		return err
	}
	noteBenchCaveats()
	return cmdline.Print(c, results, benchTable(results))
}

func benchOptions(c *cli.Context) (iobench.Options, error) {
	if c.String("dir") == "" {
		return iobench.Options{}, exit.Usagef("--dir is empty; give a directory")
	}
	size, sizeErr := cmdline.Size(c, "size", iobench.Chunk, 16<<30)
	block, blockErr := cmdline.Size(c, "block", 4<<10, 16<<20)
	keepFree, keepFreeErr := cmdline.Size(c, "keep-free", 0, 1<<60)
	files, filesErr := cmdline.Int[int64](c, "files", 2, 100_000, 2000)
	limit, timeErr := time.ParseDuration(c.String("time"))
	if timeErr != nil || limit < time.Millisecond || limit > 10*time.Minute {
		timeErr = exit.Usagef("--time is %q; give a duration from 1ms to 10m", c.String("time"))
	}
	err := cmp.Or(sizeErr, blockErr, keepFreeErr, filesErr, timeErr)
	if least := files * block; err == nil && size < least {
		err = exit.Usagef("a block for each of %d files takes %s; raise --size, or lower --files or --block",
			files, humanize.IBytes(uint64(least)))
	}
	return iobench.Options{Dir: c.String("dir"), Size: size, Block: block, KeepFree: keepFree, Files: int(files), Time: limit}, err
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
		rows.Add(r.Name, fmt.Sprintf("%.1f", r.BytesPerSecond/1e6), onDisk, fmt.Sprintf("%.2f", r.CPUSeconds/float64(r.Bytes)*1e9),
			milliseconds(r.P50Seconds), milliseconds(r.P99Seconds), milliseconds(r.MaxSeconds))
	}
	return rows
}
