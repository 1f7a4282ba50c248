package logcmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/log"
	"millrace/replication"
)

func repairCommand() *cli.Command {
	return &cli.Command{
		Name:      "repair",
		Usage:     "remove damaged batches from the logs, losing their records",
		ArgsUsage: "[PARTITION...]",
		Description: "All other records keep their offsets. A partition that has other replicas is left alone, since a\n" +
			"running broker repairs it from them and loses nothing.\n\n" +
			cmdline.Examples("millrace log repair --data-dir /var/lib/millrace", "millrace log repair orders-0 --overrule-replicas"),
		Flags: []cli.Flag{
			dataDirsFlag(), cmdline.SwitchFlag("yes", "do not ask for confirmation"),
			cmdline.SwitchFlag("overrule-replicas",
				"repair the named partitions even if they have other replicas, which this copy then replaces"),
		},
		Before: func(c *cli.Context) error {
			if c.Bool("overrule-replicas") && c.NArg() == 0 {
				return exit.Usagef("--overrule-replicas needs the partitions to be named, as in orders-0")
			}
			return nil
		},
		Action: withStoredLogs(repairLogs),
	}
}

var errReplicated = errors.New("damaged logs that have other replicas were left as they are: start the broker, " +
	"which mends them from those and loses nothing; " +
	"only if no replica has the records, stop all their nodes and repair the best one with --overrule-replicas")

func repairLogs(c *cli.Context, s *storedLogs) error {
	damaged, unreadable, err := s.verify()
	var left error
	if unreadable > 0 {
		left = errUnreadable
	} else if len(damaged) == 0 {
		return cmp.Or(err, s.reportNoDamage())
	}
	var chosen []damagedLog
	for _, f := range damaged {
		others := f.Others()
		switch {
		case len(others) > 0 && !c.Bool("overrule-replicas"):
			err = cmp.Or(err, output.Linef("%s has a replica on node %s.", nameOf(f.Stored), output.NodesCell(others...)),
				f.NoteDamage(f.result))
			left = errReplicated
			continue
		case len(others) > 0:
			err = cmp.Or(err, output.Linef("%s on node %s will be replaced by this copy, which ends before offset %d. "+
				"Whatever only they hold is lost too.",
				nameOf(f.Stored), output.NodesCell(others...), f.result.End.Offset))
		}
		pastCheckpoint := func(fault log.Fault) bool { return fault.To > f.Checkpoint() }
		if f.Group == replication.ControllerGroup && slices.ContainsFunc(f.result.Faults, pastCheckpoint) {
			err = cmp.Or(err, output.Linef("The controller will lose changes to topics, nodes or settings."))
		}
		chosen = append(chosen, f)
	}
	if err == nil && len(chosen) > 0 {
		err = cmdline.Confirm(c)
	}
	for i := 0; err == nil && i < len(chosen); i++ {
		err = repairLog(chosen[i])
	}
	return cmp.Or(err, left)
}

func repairLog(f damagedLog) error {
	aside, err := f.Repair(f.result)
	if err != nil {
		return fmt.Errorf("cannot repair %s: %w", nameOf(f.Stored), err)
	}
	err = output.Linef("Repaired %s. The damaged bytes are in %s.", nameOf(f.Stored), aside)
	for _, fault := range f.result.Faults {
		if fault.To > fault.From {
			err = cmp.Or(err, output.Linef("Gone from %s: %s.", nameOf(f.Stored), offsetsOf(fault)))
		}
	}
	return err
}
