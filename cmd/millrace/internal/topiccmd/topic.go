// Package topiccmd is "millrace topic".
package topiccmd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/internal/position"
)

// Command returns "millrace topic".
func Command() *cli.Command {
	return &cli.Command{
		Name:        "topic",
		Usage:       "create, inspect, alter, grow, trim and delete topics",
		Description: cmdline.Examples("millrace topic create orders --partitions 6", "millrace topic describe orders"),
		Subcommands: []*cli.Command{
			createCommand(), listCommand(), describeCommand(), topicSettingsCommand(), alterCommand(),
			deleteCommand(), addPartitionsCommand(), trimCommand(), resumeCleanupCommand(), scheduledCommand(), sizeCommand(),
		},
	}
}

func createCommand() *cli.Command {
	return &cli.Command{
		Name:      "create",
		Usage:     "create a topic",
		ArgsUsage: "TOPIC",
		Description: cmdline.Examples(
			"millrace topic create orders",
			"millrace topic create clicks --partitions 6 --set retention.ms=3600000",
		),
		Flags: []cli.Flag{
			client.BrokersFlag(),
			cmdline.DefaultFlag("partitions,p", "create `N` partitions", "the broker's"),
			cmdline.DefaultFlag("replicas,r", "use a replication factor of `N`", "the broker's"),
			&cli.StringSliceFlag{Name: "set", Usage: "give one topic setting, as `NAME=VALUE`"},
			cmdline.SwitchFlag("if-not-exists", "succeed, changing nothing, if the topic exists"),
		},
		Action: createTopic,
	}
}

func createTopic(c *cli.Context) error {
	const brokersDefault = -1
	name, nameErr := cmdline.TopicArgument(c)
	partitions, partitionsErr := cmdline.Int[int32](c, "partitions", 1, math.MaxInt32, brokersDefault)
	replicas, replicasErr := cmdline.Int[int16](c, "replicas", 1, math.MaxInt16, brokersDefault)
	pairs, pairsErr := cmdline.Pairs(c, "set")
	if err := cmp.Or(nameErr, partitionsErr, replicasErr, pairsErr); err != nil {
		return err
	}
	settings := make(map[string]*string)
	for _, p := range pairs {
		settings[strings.TrimSpace(p.Name)] = &p.Value
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	created, err := cl.Admin.CreateTopic(c.Context, partitions, replicas, settings, name)
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists) && c.Bool("if-not-exists"):
		return output.Linef("Topic %s already exists.", name)
	case errors.Is(err, kerr.TopicAlreadyExists):
		return fmt.Errorf("topic %q already exists; choose another name, or accept it with --if-not-exists", name)
	case err != nil:
		return client.TopicError(name, err, created.ErrMessage)
	}
	if created.ReplicationFactor == 2 {
		client.WarnOfNoWitness(c, name)
	}
	return output.Linef("Created topic %s with %s.", name, output.Plural(created.NumPartitions, "partition"))
}

func deleteCommand() *cli.Command {
	return &cli.Command{
		Name:        "delete",
		Usage:       "delete a topic and its records",
		ArgsUsage:   "TOPIC",
		Description: cmdline.Examples("millrace topic delete orders"),
		Flags:       []cli.Flag{client.BrokersFlag()},
		Action: func(c *cli.Context) error {
			return client.WithTopic(c, func(cl *client.Client, topic kadm.TopicDetail) error {
				if deleted, err := cl.Admin.DeleteTopic(c.Context, topic.Topic); err != nil {
					return client.TopicError(topic.Topic, err, deleted.ErrMessage)
				}
				return output.Linef("Deleted topic %s.", topic.Topic)
			})
		},
	}
}

func addPartitionsCommand() *cli.Command {
	return &cli.Command{
		Name:      "add-partitions",
		Usage:     "give a topic more partitions",
		ArgsUsage: "TOPIC",
		Description: "Records stay where they are, so a key's new records may go to another partition than its old ones.\n\n" +
			cmdline.Examples("millrace topic add-partitions orders --count 2"),
		Flags: []cli.Flag{
			client.BrokersFlag(),
			cmdline.DefaultFlag("count,n", "add `N` partitions", "1"),
		},
		Action: addPartitions,
	}
}

func addPartitions(c *cli.Context) error {
	// Half the range, so that the total cannot overflow its field on the wire.
	count, err := cmdline.Int[int32](c, "count", 1, math.MaxInt32/2, 1)
	if err != nil {
		return err
	}
	return client.WithTopic(c, func(cl *client.Client, topic kadm.TopicDetail) error {
		total := len(topic.Partitions) + int(count)
		replies, err := cl.Admin.UpdatePartitions(c.Context, total, topic.Topic)
		reply := replies[topic.Topic]
		if err := cmp.Or(err, reply.Err); err != nil {
			return client.TopicError(topic.Topic, err, reply.ErrMessage)
		}
		return output.Linef("Topic %s now has %d partitions.", topic.Topic, total)
	})
}

func trimCommand() *cli.Command {
	return &cli.Command{
		Name:      "trim",
		Usage:     "delete a topic's oldest records",
		ArgsUsage: "TOPIC",
		Description: cmdline.Examples(
			"millrace topic trim orders --partition 0 --before 1000",
			"millrace topic trim orders --before end",
		),
		Flags: []cli.Flag{
			client.BrokersFlag(),
			cmdline.StringFlag("before", "delete the records before `OFFSET`: a number, or end for all of them"),
			client.PartitionsFlag("trim only the partitions in `LIST`, such as 0 or 0,2"),
			cmdline.JSONFlag(),
		},
		Action: trimTopic,
	}
}

func trimTopic(c *cli.Context) error {
	before, ok := position.Parse(c.String("before"))
	if !ok || before == position.AtStart {
		return exit.Usagef("say what to delete with --before OFFSET, or with --before end for every record")
	}
	wanted, err := client.ParsePartitions(c)
	if err != nil {
		return err
	}
	return client.WithTopic(c, func(cl *client.Client, topic kadm.TopicDetail) error {
		// An offset means something different in each partition, and a slip here cannot be undone.
		if before != position.AtEnd && len(wanted) == 0 && len(topic.Partitions) > 1 {
			return exit.Usagef("topic %q has %d partitions; say with --partition which to trim", topic.Topic, len(topic.Partitions))
		}
		ranges, err := cl.CheckedRanges(c.Context, topic, wanted)
		if err != nil {
			return err
		}
		var offsets kadm.Offsets
		for _, e := range ranges {
			if e.Resolve(before) > e.End {
				return e.OutOfRange(e.Resolve(before))
			}
			offsets.AddOffset(topic.Topic, e.Partition, e.Resolve(before), -1)
		}
		replies, err := cl.Admin.DeleteRecords(c.Context, offsets)
		return reportTrim(replies, err, c.Bool("json"))
	})
}

// Scripts rely on the JSON of this type: add fields, and never rename or remove one.
type trimmed struct {
	Partition int32 `json:"partition"`
	Start     int64 `json:"start_offset"`
}

// reportTrim shows the partitions that were trimmed even when others were not.
func reportTrim(replies kadm.DeleteRecordsResponses, failure error, asJSON bool) error {
	rows, starts := output.Table{{"PARTITION", "START"}}, []trimmed{}
	for _, reply := range replies.Sorted() {
		if reply.Err != nil {
			failure = cmp.Or(failure, fmt.Errorf("trim partition %d: %w", reply.Partition, reply.Err))
			continue
		}
		rows.Add(reply.Partition, reply.LowWatermark)
		starts = append(starts, trimmed{reply.Partition, reply.LowWatermark})
	}
	switch {
	case asJSON:
		return cmp.Or(failure, output.PrintJSON(starts))
	case failure != nil && len(starts) == 0:
		return failure
	}
	return cmp.Or(failure, rows.Print())
}
