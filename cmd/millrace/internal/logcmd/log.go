// Package logcmd is "millrace log", which reads and repairs the data directories of a stopped broker. It locks
// them, so that no broker starts meanwhile.
package logcmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"millrace/broker/datadir"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/progress"
	"millrace/log"
	"millrace/replication"
	"millrace/replication/offline"
	"millrace/replication/volume"
)

// Command returns "millrace log".
func Command() *cli.Command {
	return &cli.Command{
		Name:        "log",
		Usage:       "verify and repair the files of a stopped broker",
		Description: cmdline.Examples("millrace log verify --data-dir /var/lib/millrace", "millrace log dump orders-0 --records"),
		Subcommands: []*cli.Command{dumpCommand(), verifyCommand(), repairCommand()},
	}
}

func dataDirsFlag() cli.Flag {
	return cmdline.DataDirsFlag("the data directory `DIR`; repeat it if the node has several")
}

// storedLogs are the replicas of a stopped node that a command works on.
type storedLogs struct {
	replicas    []*offline.Stored
	read, total int64
	progress    progress.Display
	json        bool // print findings as lines of JSON, and no prose
}

// withStoredLogs makes an action that runs with the data directories locked, so that no broker starts meanwhile.
func withStoredLogs(use func(*cli.Context, *storedLogs) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		paths := cmdline.DataDirs(c)
		if slices.Contains(paths, "") {
			return exit.Usagef("--data-dir cannot be empty; give a directory")
		}
		held, err := datadir.LockOffline(paths)
		if err != nil {
			return err
		}
		defer held.Release()
		dirs := []volume.Directory{{Path: held.Path}}
		for _, d := range held.More {
			dirs = append(dirs, volume.Directory{Path: d.Path, ID: d.Directory})
		}
		all, err := offline.ReadStored(replication.Member{Node: replication.NodeID(held.Node), Directory: held.Directory}, dirs)
		if err != nil {
			return err
		}
		s := &storedLogs{progress: progress.Display{Shown: time.Now()}, json: c.Bool("json")}
		if s.replicas, err = choose(all, c.Args().Slice()); err != nil {
			return err
		}
		for _, r := range s.replicas {
			s.total += r.Bytes()
		}
		return use(c, s)
	}
}

// nameOf is TOPIC-N, without the topic's id.
func nameOf(r *offline.Stored) string {
	if i := strings.LastIndexByte(r.Group, '.'); i >= 0 {
		return r.Group[:i]
	}
	return r.Group
}

func choose(all []*offline.Stored, names []string) ([]*offline.Stored, error) {
	for _, name := range names {
		if !slices.ContainsFunc(all, func(r *offline.Stored) bool { return nameOf(r) == name }) {
			return nil, fmt.Errorf("the node has no replica of %q; name a partition as in orders-0, or the controller", name)
		}
	}
	return slices.DeleteFunc(all, func(r *offline.Stored) bool { return len(names) > 0 && !slices.Contains(names, nameOf(r)) }), nil
}

// inspect reads one replica, showing its progress.
func (s *storedLogs) inspect(r *offline.Stored) (*log.DirReport, error) {
	defer s.progress.Clear()
	return r.Inspect(func(f log.StoredBatch) error {
		s.read += f.Size
		if s.progress.Due() {
			line := fmt.Sprintf("%s of %s read, now at %s", humanize.IBytes(uint64(s.read)), humanize.IBytes(uint64(s.total)), nameOf(r))
			s.progress.Show(line, s.read, max(s.read, s.total))
		}
		return nil
	})
}

func offsetsOf(f log.Fault) string {
	switch f.To - f.From {
	case 0:
		return "no offsets"
	case 1:
		return fmt.Sprintf("offset %d", f.From)
	}
	return fmt.Sprintf("offsets %d to %d", f.From, f.To-1)
}

func describeFault(r *offline.Stored, f log.Fault) string {
	return fmt.Sprintf("%s: %v (%s, %s)", nameOf(r), &f.CorruptError, output.Plural(f.Length, "byte"), offsetsOf(f))
}

// A damagedLog is a replica with faults.
type damagedLog struct {
	*offline.Stored
	result *log.DirReport
}

// verify reads every replica and prints its faults. It also counts those that could not be read.
func (s *storedLogs) verify() (damaged []damagedLog, unreadable int, err error) {
	for _, r := range s.replicas {
		result, failure := s.inspect(r)
		if s.json {
			err = cmp.Or(err, output.PrintJSON(toReport(r, result, failure)))
		} else {
			err = cmp.Or(err, reportFaults(r, result, failure))
		}
		if failure != nil {
			unreadable++
		} else if len(result.Faults) > 0 {
			damaged = append(damaged, damagedLog{r, result})
		}
	}
	return damaged, unreadable, err
}

func reportFaults(r *offline.Stored, result *log.DirReport, failure error) (err error) {
	if failure != nil {
		return output.Linef("%s: %v", nameOf(r), failure)
	}
	for _, f := range result.Faults {
		err = cmp.Or(err, output.Linef("%s", describeFault(r, f)))
	}
	if t := result.Torn; t != nil {
		err = cmp.Or(err, output.Linef("%s: from offset %d on (%s, byte %d) is a tail that was never synced whole; the next start cuts it off",
			nameOf(r), result.End.Offset, t.Path, t.Position))
	}
	return err
}

// Scripts rely on the JSON of these types: add fields, and never rename or remove one.
type (
	logReport struct {
		Log      string     `json:"log"`
		Error    string     `json:"error,omitempty"` // why it could not be read
		TornTail bool       `json:"torn_tail"`
		Faults   []logFault `json:"faults"`
	}
	logFault struct {
		File     string `json:"file"`
		Position int64  `json:"position"`
		Bytes    int64  `json:"bytes"`
		From     int64  `json:"from_offset"`
		End      int64  `json:"end_offset"`
		Why      string `json:"why"`
	}
)

func toReport(r *offline.Stored, result *log.DirReport, failure error) logReport {
	v := logReport{Log: nameOf(r), Faults: []logFault{}}
	if failure != nil {
		v.Error = failure.Error()
		return v
	}
	v.TornTail = result.Torn != nil
	for _, f := range result.Faults {
		v.Faults = append(v.Faults, logFault{f.Path, f.Position, f.Length, int64(f.From), int64(f.To), f.Err.Error()})
	}
	return v
}

func (s *storedLogs) reportNoDamage() error {
	if s.json {
		return nil
	}
	return output.Linef("No damage in %s, %s.", output.Plural(len(s.replicas), "log"), humanize.IBytes(uint64(s.read)))
}

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "check every byte of the records, and name what is damaged",
		ArgsUsage: "[PARTITION...]",
		Description: "It changes nothing, and exits with 1 if it finds damage.\n\n" +
			cmdline.Examples("millrace log verify --data-dir /var/lib/millrace", "millrace log verify orders-0 controller"),
		Flags: []cli.Flag{dataDirsFlag(), cmdline.SwitchFlag("json", "print a line of JSON for each log")},
		Action: withStoredLogs(func(_ *cli.Context, s *storedLogs) error {
			damaged, unreadable, err := s.verify()
			switch {
			case err != nil:
				return err
			case len(damaged) > 0:
				return fmt.Errorf("found damage in %d of %s; see 'millrace log repair'", len(damaged), output.Plural(len(s.replicas), "log"))
			}
			if unreadable > 0 {
				return errUnreadable
			}
			return s.reportNoDamage()
		}),
	}
}

var errUnreadable = errors.New("not every log could be read; the reasons are above")
