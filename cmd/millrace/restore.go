package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"millrace/backup"
	"millrace/broker/config"
	"millrace/broker/datadir"
	"millrace/broker/metadata"
)

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", ArgsUsage: "DIR",
		Usage: "make a lone broker's data directory from a backup",
		Description: "It needs no broker, and checks the whole backup before it writes anything.\n\n" + examples(
			"millrace restore /mnt/backups/main --data-dir /var/lib/millrace",
			"millrace restore /mnt/backups/main --check",
		),
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "data-dir", Usage: "fill `DIR`, which must be new or empty"},
			&cli.StringFlag{Name: "node-id", DefaultText: "1", Usage: "make it the directory of node `N`"},
			switchFlag("keep-expired", "set retention.ms=-1 on every topic, so that an old backup's records are not deleted at the start"),
			switchFlag("check", "only check the backup"),
		},
		Action: restore,
	}
}

func restore(c *cli.Context) error {
	dir, err := backupArgument(c)
	if err != nil {
		return err
	}
	node, err := integerFlag[int32](c, "node-id", 0, math.MaxInt32, 1)
	if err != nil {
		return err
	}
	target := c.String("data-dir")
	if c.Bool("check") == (target != "") || strings.Contains(target, ",") {
		return usagef("give either one --data-dir, or --check; see '%s --help'", c.Command.HelpName)
	}
	b, err := backup.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	state, err := b.State()
	if err != nil {
		return err
	}
	what := fmt.Sprintf("%s as of %s", describeBackup(b.Manifest), b.Began.Format(time.RFC3339))
	if c.Bool("check") {
		if err := verifyBackup(b); err != nil {
			return err
		}
		return report("The backup is sound: %s.", what)
	}
	if c.Bool("keep-expired") {
		keepForEver(state)
	}
	err = datadir.Fill(target, node, func(d *datadir.Dir) (string, error) {
		if err := verifyBackup(b); err != nil {
			return "", err
		}
		counts, finish := meter("restored")
		defer finish()
		return b.Restore(d, state, counts)
	})
	if err != nil {
		return err
	}
	for _, line := range slices.Concat([]string{"Restored " + what + ", as a new cluster of one node."}, nextSteps(state, target, node)) {
		if err := report("%s", line); err != nil {
			return err
		}
	}
	return nil
}

func keepForEver(state *metadata.State) {
	for name, t := range state.Topics {
		if !metadata.IsInternal(name) {
			settings := map[string]string{}
			maps.Copy(settings, t.Settings)
			t.Settings, settings["retention.ms"] = settings, "-1"
		}
	}
}

func verifyBackup(b *backup.Backup) error {
	counts, finish := meter("checked")
	faults := b.Verify(counts)
	if finish(); len(faults) == 0 {
		return nil
	}
	for _, fault := range faults[1:] {
		notify("%v", fault)
	}
	return fmt.Errorf("%w; if the cluster still runs, delete what is damaged and run 'millrace backup' again", faults[0])
}

func nextSteps(state *metadata.State, dir string, node int32) []string {
	replicas, strict := 3, []string(nil)
	defaults := config.Default().WithDynamic(state.Settings[metadata.AllNodes], state.Settings[metadata.NodeID(node)]).Topic
	for _, name := range slices.Sorted(maps.Keys(state.Topics)) {
		t := state.Topics[name]
		settings, _ := defaults.With(t.Settings) // the restore has accepted them
		if replicas = max(replicas, settings.MinInSyncReplicas); settings.MinInSyncReplicas > 1 && !metadata.IsInternal(name) {
			strict = append(strict, name)
		}
	}
	lines := []string{
		"Start it, with the old nodes' settings. It serves everything at once, and deletes records that are past their retention.ms:",
		fmt.Sprintf("  millrace serve --data-dir %s --node-id %d --listen :9092 --peer-listen HOST:9093", dir, node),
		"To grow it, start each further node with an empty directory, and then copy the partitions to them:",
		"  millrace serve --node-id N --listen :9092 --peer-listen HOST_N:9093 --join HOST:9093",
		fmt.Sprintf("  millrace cluster rebalance --replicas %d", replicas),
		"Until then each partition has one replica, so a topic whose min.insync.replicas is above 1 can be read, and refuses writes with acks=all.",
	}
	if len(strict) > 0 {
		lines = append(lines, "These are such topics: "+strings.Join(strict, ", ")+".",
			"To write to one sooner: millrace topic alter TOPIC --set min.insync.replicas=1")
	}
	return lines
}
