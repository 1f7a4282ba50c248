package topiccmd

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/urfave/cli/v2"

	"millrace/broker/config"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

func resumeCleanupCommand() *cli.Command {
	return &cli.Command{
		Name:      "resume-cleanup",
		Usage:     "resume retention and compaction of restored or imported topics",
		ArgsUsage: "[TOPIC]",
		Description: "Records that are past their retention are then deleted within seconds, and so, later, are the\n" +
			"offsets of groups that have been inactive for offsets.retention.minutes.\n\n" + cmdline.Examples(
			"millrace topic resume-cleanup --all --dry-run",
			"millrace topic resume-cleanup orders",
		),
		Flags: []cli.Flag{
			client.BrokersFlag(),
			cmdline.SwitchFlag("all", "resume it for every topic that is on hold"),
			cmdline.SwitchFlag("dry-run", "only show the settings that would apply"),
		},
		Action: resumeCleanup,
	}
}

// topicsPerRequest keeps a request within the broker's limit on settings, and within its time.
const topicsPerRequest = 200

func resumeCleanup(c *cli.Context) error {
	if c.Bool("all") == (c.NArg() > 0) {
		return exit.Usagef("name a topic, or give --all; see '%s --help'", c.Command.HelpName)
	}
	if !c.Bool("all") {
		return client.WithTopic(c, func(cl *client.Client, t kadm.TopicDetail) error { return resumeTopics(c, cl, []string{t.Topic}) })
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	topics, err := cl.Admin.ListTopicsWithInternal(c.Context)
	if err != nil {
		return err
	}
	return resumeTopics(c, cl, topics.Names())
}

func resumeTopics(c *cli.Context, cl *client.Client, topics []string) error {
	held, err := heldTopics(c.Context, cl, topics)
	if err != nil {
		return err
	}
	if len(held) == 0 {
		return output.Linef("Deletion is not held for any of %s.", output.Plural(len(topics), "topic"))
	}
	names, rows := slices.Sorted(maps.Keys(held)), output.Table{{"TOPIC", "CLEANUP.POLICY", "RETENTION.MS", "RETENTION.BYTES"}}
	for _, name := range names {
		s := held[name]
		rows.Add(name, cmp.Or(s["cleanup.policy"], "-"), s["retention.ms"], s["retention.bytes"])
	}
	if err := rows.Print(); err != nil {
		return err
	}
	if c.Bool("dry-run") {
		return output.Linef("Would resume cleanup of %s.", output.Plural(len(names), "topic"))
	}
	unset := []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: config.CleanupHold}}
	for some := range slices.Chunk(names, topicsPerRequest) {
		replies, err := cl.Admin.AlterTopicConfigs(c.Context, unset, some...)
		if err != nil {
			return err
		}
		for _, reply := range replies {
			if reply.Err != nil {
				return client.TopicError(reply.Name, reply.Err, reply.ErrMessage)
			}
		}
	}
	return output.Linef("Resumed cleanup of %s.", output.Plural(len(names), "topic"))
}

// heldTopics returns the settings of those topics whose deletion is held.
func heldTopics(ctx context.Context, cl *client.Client, topics []string) (map[string]map[string]string, error) {
	held := map[string]map[string]string{}
	for some := range slices.Chunk(topics, topicsPerRequest) {
		replies, err := cl.Admin.DescribeTopicConfigs(ctx, some...)
		if err != nil {
			return nil, err
		}
		for _, reply := range replies {
			if reply.Err != nil {
				return nil, client.TopicError(reply.Name, reply.Err, reply.ErrMessage)
			}
			settings := client.SettingValues(reply.Configs)
			if on, _ := strconv.ParseBool(settings[config.CleanupHold]); on { // most topics lack it
				held[reply.Name] = settings
			}
		}
	}
	return held, nil
}

// noteHold reminds someone who has changed a topic's settings if retention and compaction are still on hold.
func noteHold(ctx context.Context, cl *client.Client, topic string) {
	held, _ := heldTopics(ctx, cl, []string{topic}) // a user may alter what they may not describe
	if len(held) > 0 {
		output.Notef("note: deletion is held, so retention and compaction wait for 'millrace topic resume-cleanup %s'", topic)
	}
}
