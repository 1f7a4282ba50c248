package backupcmd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"millrace/backup"
	"millrace/backup/advice"
	"millrace/backup/push"
	"millrace/broker/datadir"
	"millrace/broker/metadata"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/log/remote"
)

// RestoreCommand returns "millrace restore".
func RestoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", ArgsUsage: "DIR|s3://BUCKET/PREFIX",
		Usage: "restore a backup into a running cluster, or as a single broker's data directory",
		Description: "It checks all that it needs of the generation before it writes anything, and never overwrites a topic.\n" +
			"If it is interrupted in a running cluster, run it again. Retention and compaction are on hold\n" +
			"until you run 'millrace topic resume-cleanup'.\n" + bucketHelp + cmdline.Examples(
			"millrace restore /mnt/backups/main --all --brokers node1:9092",
			"millrace restore /mnt/backups/main --topics orders --suffix .restored --without groups",
			"millrace restore /mnt/backups/main --data-dir /var/lib/millrace",
			"millrace restore s3://my-bucket/backups/main --data-dir /var/lib/millrace",
			"millrace restore /mnt/backups/main --generation 41 --check",
		),
		Flags: targetFlags(
			cmdline.DefaultFlag("generation", "use generation `N`, as 'backup --list' shows it", "the newest"),
			cmdline.SwitchFlag("check", "only check the backup"),
			cmdline.SwitchFlag("skip-remote", "with --check, read only the indexes of the objects that it refers to in remote storage"),
		),
		Action: interruptible(restore),
	}
}

func restore(c *cli.Context) error {
	repo, repoErr := backupArgument(c)
	node, nodeErr := cmdline.Int[int32](c, "node-id", 0, math.MaxInt32, 1)
	generation, generationErr := cmdline.Int[int64](c, "generation", 1, math.MaxInt64, backup.Newest)
	to, toErr := destinationOf(c)
	if err := cmp.Or(repoErr, nodeErr, generationErr, toErr); err != nil {
		return err
	}
	depth := backup.EveryByte
	if c.Bool("skip-remote") {
		if !c.Bool("check") {
			return exit.Usagef("--skip-remote goes with --check")
		}
		depth = backup.Indexes
	}
	b, err := backup.Open(c.Context, repo, generation)
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	state, err := b.State()
	if err != nil {
		return err
	}
	what := fmt.Sprintf("%s as of %s, generation %d",
		describeBackup(len(b.Partitions), b.Bytes(), b.RemoteBytes()), b.Began.Format(time.RFC3339), b.Generation.Number)
	if c.Bool("check") {
		if err := verifyBackup(b, depth); err != nil {
			return err
		}
		if err := b.Generation.Inconsistency(); err != nil {
			return err
		}
		if depth == backup.Indexes && b.RemoteBytes() > 0 {
			output.Notef("note: the objects in remote storage are all there, but their records were not read")
		}
		return output.Linef("The backup is sound: %s.", what)
	}
	if c.Bool("keep-expired") {
		disableRetention(state)
	}
	if to.cluster != nil {
		return restoreIntoCluster(c, b, state, *to.cluster)
	}
	var cluster string
	err = datadir.Fill(to.dataDir, node, func(d *datadir.Dir) (_ string, err error) {
		if err := verifyBackup(b, backup.Indexes); err != nil {
			return "", err
		}
		counts, finish := watchProgress("restored")
		defer finish()
		cluster, err = b.Restore(d, state, counts)
		return cluster, err
	})
	if err != nil {
		return err
	}
	if err := b.Generation.Inconsistency(); err != nil {
		output.Notef("warning: %v", err)
	}
	if generation == backup.Newest {
		noteLastCopies(b.All, 1)
	}
	return reportNextSteps("Restored "+what, state, to.dataDir, node, b.Inherited(state, cluster))
}

func restoreIntoCluster(c *cli.Context, b *backup.Backup, state *metadata.State, options push.Options) error {
	target, err := connectTarget(c)
	if err != nil {
		return err
	}
	defer target.close()
	p, err := target.plan(b.Source(state), options)
	if !c.IsSet("generation") && (err != nil || len(options.Topics) == 0) { // an older one may have what this one lacks
		noteLastCopies(b.All, 1)
	}
	if err != nil {
		return err
	}
	b.Keep(state, p.Needs)
	if err := verifyBackup(b, backup.Indexes); err != nil {
		return err
	}
	if err := b.Generation.Inconsistency(); err != nil {
		output.Notef("warning: %v", err)
	}
	return target.fill(p, "Restored", fmt.Sprintf("generation %d, as of %s", b.Generation.Number, b.Began.Format(time.RFC3339)))
}

// targetFlags are the flags that restore and import share.
func targetFlags(more ...cli.Flag) []cli.Flag {
	return slices.Concat(pushFlags(), []cli.Flag{
		cmdline.StringFlag("data-dir", "write the data directory `DIR`, which must be new or empty"),
		cmdline.DefaultFlag("node-id", "give the new broker the node id `N`", "1"),
		cmdline.SwitchFlag("keep-expired", "set retention.ms=-1 on every topic, so that old records stay after 'topic resume-cleanup' too"),
	}, more)
}

func disableRetention(state *metadata.State) {
	for name, t := range state.Topics {
		if !metadata.IsInternal(name) {
			settings := map[string]string{}
			maps.Copy(settings, t.Settings)
			t.Settings, settings["retention.ms"] = settings, "-1"
		}
	}
}

func verifyBackup(b *backup.Backup, depth backup.Depth) error {
	counts, finish := watchProgress("checked")
	faults := b.Verify(depth, counts)
	finish()
	if len(faults) == 0 {
		return nil
	}
	for _, fault := range faults[1:] {
		output.Notef("%v", fault)
	}
	if errors.Is(faults[0], remote.ErrUnavailable) || errors.Is(faults[0], remote.ErrDamaged) {
		return faults[0] // the cluster has no other copy, so a new backup would refer to the same object
	}
	if b.Generation.Number != b.All[len(b.All)-1].Number {
		return faults[0] // the cluster may no longer have those records
	}
	return fmt.Errorf("%w; if the cluster still runs, delete what is damaged and run 'millrace backup' again", faults[0])
}

func reportNextSteps(what string, state *metadata.State, dir string, node int32, inherited *advice.Inherited) error {
	return output.Lines(append([]string{what + ", as a new cluster of one node."}, advice.NextSteps(state, dir, node, inherited)...))
}
