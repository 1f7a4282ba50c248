// Package clustercmd is "millrace cluster". The cluster carries out each operation itself; a command only
// requests it and watches, so it can be interrupted and run again.
package clustercmd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
	"millrace/cmd/millrace/internal/progress"
)

const resumable = "Interrupting the command does not stop the reassignments. Run it again to keep following them.\n\n"

// Command returns "millrace cluster".
func Command() *cli.Command {
	return &cli.Command{
		Name:        "cluster",
		Usage:       "inspect, rebalance, shrink and recover a cluster",
		Description: cmdline.Examples("millrace cluster status", "millrace cluster rebalance --dry-run", "millrace cluster remove 4"),
		Subcommands: []*cli.Command{statusCommand(), rebalanceCommand(), drainCommand(), removeCommand(), recoverCommand()},
	}
}

func rebalanceCommand() *cli.Command {
	return &cli.Command{
		Name:  "rebalance",
		Usage: "spread replicas and leaders evenly over the nodes",
		Description: resumable + cmdline.Examples("millrace cluster rebalance --dry-run",
			"millrace cluster rebalance --replicas 3 --topic orders"),
		Flags: []cli.Flag{
			client.BrokersFlag(),
			cmdline.DefaultFlag("replicas,r", "change the replication factor to `N`", "unchanged"),
			cmdline.DefaultFlag("topic,t", "move only the partitions of `TOPIC`", "all"),
			cmdline.SwitchFlag("dry-run", "show the reassignments, and start none"),
			cmdline.JSONFlag(),
		},
		Before: cmdline.NoArguments,
		Action: rebalance,
	}
}

func rebalance(c *cli.Context) error {
	replicas, err := cmdline.Int[int16](c, "replicas", 1, math.MaxInt16, 0)
	if err != nil {
		return err
	}
	asked := admin.Rebalance{Topic: c.String("topic"), Replicas: int(replicas), DryRun: c.Bool("dry-run")}
	if c.IsSet("topic") && asked.Topic == "" {
		return exit.Usagef("--topic is empty; name a topic, or leave the flag out for all")
	}
	o, _, err := client.ConnectOperator(c)
	if err != nil {
		return err
	}
	reply, err := o.Ask(admin.Request{Rebalance: &asked})
	if err != nil {
		return cmp.Or(checkTopicExists(c, asked.Topic), err)
	}
	planned := append([]admin.Move{}, reply.Moves...) // never null
	if asked.DryRun && c.Bool("json") {
		return output.PrintJSON(planned)
	}
	if asked.DryRun {
		return showMoves(reply.Moves)
	}
	var moves moveTracker
	moves.expect(reply.Moves)
	if err := moves.follow(o, func(p admin.Partition) bool { return asked.Topic == "" || p.Topic == asked.Topic }); err != nil {
		return err
	}
	if replicas == 2 {
		client.WarnOfNoWitness(c, asked.Topic)
	}
	if err := client.With(c, func(cl *client.Client) error { return electPreferredLeaders(c, cl, asked.Topic) }); err != nil {
		output.Notef("some partitions are not led by their first replicas yet: %v", err)
	}
	if c.Bool("json") {
		return output.PrintJSON(planned)
	}
	if len(moves.sizes) == 0 {
		return output.Linef("Nothing needs to move.")
	}
	return output.Linef("Moved %s.", output.Plural(len(moves.sizes), "partition"))
}

// checkTopicExists fails only if a topic is named and is known not to exist.
func checkTopicExists(c *cli.Context, name string) error {
	if name == "" {
		return nil
	}
	err := client.With(c, func(cl *client.Client) error {
		_, err := cl.Topic(c.Context, name)
		return err
	})
	if errors.As(err, new(client.MissingTopicError)) {
		return err
	}
	return nil
}

func showMoves(moves []admin.Move) error {
	if len(moves) == 0 {
		return output.Linef("Nothing needs to move.")
	}
	rows, copies := output.Table{{"TOPIC", "PARTITION", "FROM", "TO"}}, 0
	for _, m := range moves {
		rows.Add(m.Topic, m.Partition, output.NodesCell(m.From...), output.NodesCell(m.To...))
		copies += len(slices.DeleteFunc(m.To, func(id admin.NodeID) bool { return slices.Contains(m.From, id) }))
	}
	return cmp.Or(rows.Print(), output.Linef("Would move %s, copying %s.",
		output.Plural(len(moves), "partition"), output.Plural(copies, "replica")))
}

// electPreferredLeaders runs a preferred leader election now, without waiting for the automatic one.
func electPreferredLeaders(c *cli.Context, cl *client.Client, topic string) error {
	var partitions kadm.TopicsSet // nil is all
	if topic != "" {
		detail, err := cl.Topic(c.Context, topic)
		if err != nil {
			return err
		}
		partitions.Add(topic, detail.Partitions.Numbers()...)
	}
	results, err := cl.Admin.ElectLeaders(c.Context, kadm.ElectPreferredReplica, partitions)
	for _, byNumber := range results {
		for _, r := range byNumber {
			if r.Err != nil && !errors.Is(r.Err, kerr.ElectionNotNeeded) {
				return client.TopicError(r.Topic, r.Err, r.ErrMessage)
			}
		}
	}
	return err
}

func drainCommand() *cli.Command {
	return &cli.Command{
		Name:        "drain",
		Usage:       "move every replica and witness off a node, and give it no new ones",
		ArgsUsage:   "NODE",
		Description: resumable + cmdline.Examples("millrace cluster drain 4", "millrace cluster drain 4 --cancel"),
		Flags: []cli.Flag{
			client.BrokersFlag(),
			cmdline.SwitchFlag("cancel", "stop draining: the node keeps its remaining replicas, and may get new ones"),
		},
		Action: withNode(func(c *cli.Context, o *client.Operator, node admin.NodeID) error {
			if c.Bool("cancel") {
				return cancelDrain(o, node)
			}
			if err := drain(o, node, admin.Request{Drain: &node}); err != nil {
				return err
			}
			return output.Linef("Node %d is drained.", node)
		}),
	}
}

func cancelDrain(o *client.Operator, node admin.NodeID) error {
	reply, err := o.Ask(admin.Request{Undrain: &node})
	if err != nil {
		return err
	}
	if len(reply.Moves) > 0 {
		err = output.Linef("Called off %s.", output.Plural(len(reply.Moves), "move"))
	}
	return cmp.Or(err, output.Linef("Node %d is not draining; 'millrace cluster rebalance' gives it its share again.", node))
}

func removeCommand() *cli.Command {
	return &cli.Command{
		Name:      "remove",
		Usage:     "decommission a node, live or dead: drain it, and take it out for good",
		ArgsUsage: "NODE",
		Description: "The node's process then exits, and its data directory cannot join again.\n" + resumable +
			cmdline.Examples("millrace cluster remove 4"),
		Flags: []cli.Flag{client.BrokersFlag()},
		Action: withNode(func(_ *cli.Context, o *client.Operator, node admin.NodeID) error {
			if err := drain(o, node, admin.Request{Remove: &node}); err != nil {
				return err
			}
			return output.Linef("Node %d is removed.", node)
		}),
	}
}

// withNode runs a command whose one argument is a node's id.
func withNode(action func(*cli.Context, *client.Operator, admin.NodeID) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		id, err := strconv.ParseUint(c.Args().First(), 10, 31)
		if err != nil || c.NArg() != 1 {
			return exit.Usagef("name one node by its id, as in '%s 4'", c.Command.HelpName)
		}
		o, status, err := client.ConnectOperator(c)
		if err != nil {
			return err
		}
		o.Avoid(status, admin.NodeID(id))
		return action(c, o, admin.NodeID(id))
	}
}

// drain repeats a drain or remove request until it is done. Repeating it also catches a topic that was being created,
// and finds a new target for reassignments that have long waited for a node.
func drain(o *client.Operator, node admin.NodeID, request admin.Request) error {
	var moves moveTracker
	var last admin.Reply
	var stalled error
	for idle := time.Now(); stalled != nil || time.Since(idle) < stallTimeout; time.Sleep(progress.PollInterval) {
		reply, err := o.Ask(request)
		if err != nil || reply.Done {
			return err
		}
		if stalled != nil && len(reply.Moves) == 0 {
			return stalled
		}
		before := len(moves.sizes)
		moves.expect(reply.Moves)
		stalled = moves.follow(o, func(p admin.Partition) bool { return slices.Contains(p.Moving.Removing, node) })
		if stalled != nil && !errors.As(stalled, new(stalledError)) {
			return stalled
		}
		if len(moves.sizes) > before || len(reply.Moves) > 0 || reply.Witnesses < last.Witnesses {
			idle = time.Now()
		}
		if reply.Obstacle != "" && last.Obstacle == "" {
			output.Notef("node %d is still the witness of %s; %s", node, output.Plural(reply.Witnesses, "partition"), reply.Obstacle)
		}
		last = reply
	}
	if last.Obstacle != "" {
		return fmt.Errorf("node %d is still the witness of %s, since %s; fix that, and run this again",
			node, output.Plural(last.Witnesses, "partition"), last.Obstacle)
	}
	return fmt.Errorf("node %d is not drained or removed yet; see 'millrace cluster status', and run this again", node)
}
