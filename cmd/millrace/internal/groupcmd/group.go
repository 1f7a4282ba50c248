// Package groupcmd is "millrace group".
package groupcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/position"
	"millrace/internal/units"
)

// Command returns "millrace group".
func Command() *cli.Command {
	return &cli.Command{
		Name:        "group",
		Usage:       "inspect and manage consumer groups and share groups",
		Description: cmdline.Examples("millrace group describe billing", "millrace group reset billing --to start"),
		Subcommands: []*cli.Command{
			groupListCommand(), groupDescribeCommand(), groupSettingsCommand(), groupAlterCommand(), groupResetCommand(),
			groupRedriveCommand(), groupDeleteCommand(),
		},
	}
}

// withGroup runs a command whose one argument is a group.
func withGroup(c *cli.Context, action func(cl *client.Client, name string) error) error {
	name, err := cmdline.OneArgument(c, "group", "billing")
	if err != nil {
		return err
	}
	return client.With(c, func(cl *client.Client) error { return action(cl, name) })
}

// groupError explains a broker's error about a group.
func groupError(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.GroupIDNotFound):
		return client.NotFoundf("group %q does not exist; 'millrace group list' shows those that do", name)
	case errors.Is(err, kerr.NonEmptyGroup), errors.Is(err, kerr.UnknownMemberID):
		return fmt.Errorf("group %q has members; stop them first ('millrace group describe' names them)", name)
	}
	return fmt.Errorf("group %q: %w", name, err)
}

func groupDeleteCommand() *cli.Command {
	return &cli.Command{
		Name:        "delete",
		Usage:       "delete a group that has no members, and its offsets",
		ArgsUsage:   "GROUP",
		Description: cmdline.Examples("millrace group delete billing"),
		Flags:       []cli.Flag{client.BrokersFlag()},
		Action: func(c *cli.Context) error {
			return withGroup(c, func(cl *client.Client, name string) error {
				if deleted, err := cl.Admin.DeleteGroup(c.Context, name); cmp.Or(err, deleted.Err) != nil {
					return groupError(name, cmp.Or(err, deleted.Err))
				}
				return output.Linef("Deleted group %s.", name)
			})
		},
	}
}

func groupResetCommand() *cli.Command {
	return &cli.Command{
		Name:      "reset",
		Usage:     "set the offsets of a group that has no members",
		ArgsUsage: "GROUP",
		Description: cmdline.Examples(
			"millrace group reset billing --to start",
			"millrace group reset billing --topic orders --partition 2 --to 1000",
			"millrace group reset billing --to 2026-01-31T09:00:00Z --dry-run",
		),
		Flags: []cli.Flag{
			client.BrokersFlag(),
			cmdline.StringFlag("to", "reset to `POSITION`: start, end, an offset, a time (2026-01-31T09:00:00Z or 1769850000000), "+
				"or 2h for two hours ago"),
			cmdline.DefaultFlag("topic,t", "reset only `TOPIC`", "all with committed offsets"),
			client.PartitionsFlag("reset only the partitions in `LIST`, such as 0 or 0,2"),
			cmdline.SwitchFlag("share", "if the group does not exist, make it a share group"),
			cmdline.SwitchFlag("dry-run", "show the new offsets, and change nothing"),
			cmdline.JSONFlag(),
		},
		Action: resetGroup,
	}
}

// Scripts rely on the JSON of this type: add fields, and never rename or remove one.
type offsetReset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Previous  *int64 `json:"previous_offset"` // nil if there was none
	Offset    int64  `json:"offset"`
}

// A resetTarget is where a reset goes: to a time if one is set, and otherwise to a position.
type resetTarget struct {
	at         position.Position
	time       *time.Time
	millis     int64 // the time, if it was given as a number, which could be an offset too
	partitions []int32
}

func parseResetTarget(c *cli.Context) (target resetTarget, err error) {
	text, onlyOffset := strings.CutPrefix(c.String("to"), "offset:")
	at, isPosition := position.Parse(text)
	when, isMillis := units.ParseMillis(text)
	switch {
	case text == "" || onlyOffset && !isPosition:
		return target, exit.Usagef("say where to go with --to start, --to end, --to OFFSET, " +
			"or a time as in --to 2026-01-31T09:00:00Z or --to 2h")
	case isMillis && !onlyOffset:
		target = resetTarget{at: position.AtEnd, time: &when, millis: when.UnixMilli()}
	case isPosition:
		target.at = at
	default:
		when, err = units.ParseTime(text, time.Now())
		if err != nil {
			return target, exit.Usagef("--to is %q; say where to go with start, end or an offset, or %w", text, err)
		}
		target = resetTarget{at: position.AtEnd, time: &when}
	}
	if target.partitions, err = client.ParsePartitions(c); err == nil && !c.IsSet("topic") && (target.at >= 0 || len(target.partitions) > 0) {
		err = exit.Usagef("partition numbers and offsets belong to one topic; name it with --topic")
	}
	return target, err
}

func resetGroup(c *cli.Context) error {
	target, err := parseResetTarget(c)
	if err != nil {
		return err
	}
	return withGroup(c, func(cl *client.Client, name string) error {
		share, err := cl.ShareGroup(c.Context, name)
		if err != nil {
			return groupError(name, err)
		}
		get, set := committedOffsets, commitOffsets
		if share != nil || c.Bool("share") {
			get, set = startOffsets, setStartOffsets
		}
		committed, err := get(c.Context, cl, name)
		topics := slices.Sorted(maps.Keys(committed))
		switch {
		case err != nil:
			return err
		case c.IsSet("topic"):
			topics = []string{c.String("topic")}
		case len(topics) == 0:
			return fmt.Errorf("group %q has no offsets; name a topic with --topic to give it some", name)
		}
		var offsets kadm.Offsets
		for _, topic := range topics {
			if err := planReset(c.Context, cl, topic, target, &offsets); err != nil {
				return err
			}
		}
		if !c.Bool("dry-run") {
			if err := set(c.Context, cl, name, offsets); err != nil {
				return groupError(name, err)
			}
		}
		var resets []offsetReset
		rows := output.Table{{"TOPIC", "PARTITION", "WAS", "OFFSET"}}
		for _, o := range offsets.Sorted() {
			r := offsetReset{o.Topic, o.Partition, offsetIn(committed, o.Topic, o.Partition), o.At}
			resets = append(resets, r)
			rows.Add(r.Topic, r.Partition, output.OffsetCell(r.Previous), r.Offset)
		}
		return cmdline.Print(c, resets, rows)
	})
}

// planReset adds one topic's new offsets.
func planReset(ctx context.Context, cl *client.Client, name string, target resetTarget, offsets *kadm.Offsets) error {
	topic, err := cl.Topic(ctx, name)
	if err != nil {
		return err
	}
	ranges, err := cl.CheckedRanges(ctx, topic, target.partitions)
	if err != nil {
		return err
	}
	atTime, err := cl.OffsetsAt(ctx, name, target.time)
	if err := cmp.Or(err, atTime.Error()); err != nil {
		return client.TopicError(name, err, "")
	}
	for _, e := range ranges {
		if target.millis > 0 && target.millis <= e.End {
			return exit.Usagef("--to %d may be a time or an offset of partition %d; write --to %s or --to offset:%[1]d",
				target.millis, e.Partition, target.time.UTC().Format(time.RFC3339Nano))
		}
		found, ok := atTime.Lookup(name, e.Partition)
		if !ok {
			found.Offset = -1
		}
		offset, err := e.ResetTo(target.at, found.Offset)
		if err != nil {
			return err
		}
		offsets.AddOffset(name, e.Partition, offset, -1)
	}
	return nil
}

// committedOffsets returns a group's offsets, which are empty if the group does not exist.
func committedOffsets(ctx context.Context, cl *client.Client, name string) (kadm.OffsetResponses, error) {
	offsets, err := cl.Admin.FetchOffsets(ctx, name)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return offsets, groupError(name, cmp.Or(err, offsets.Error()))
}

func commitOffsets(ctx context.Context, cl *client.Client, name string, offsets kadm.Offsets) error {
	replies, err := cl.Admin.CommitOffsets(ctx, name, offsets)
	return cmp.Or(err, replies.Error())
}

func offsetIn(offsets kadm.OffsetResponses, topic string, partition int32) *int64 {
	if o, ok := offsets.Lookup(topic, partition); ok && o.At >= 0 {
		return &o.At
	}
	return nil
}
