package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
)

const resumable = "Interrupting the command does not stop the moves. Run it again to go on.\n\n"

func clusterCommand() *cli.Command {
	return &cli.Command{
		Name:        "cluster",
		Usage:       "inspect, rebalance, shrink and recover a cluster",
		Description: examples("millrace cluster status", "millrace cluster rebalance --dry-run", "millrace cluster remove 4"),
		Subcommands: []*cli.Command{statusCommand(), rebalanceCommand(), drainCommand(), removeCommand(), recoverCommand()},
	}
}

func rebalanceCommand() *cli.Command {
	return &cli.Command{
		Name:        "rebalance",
		Usage:       "spread replicas and leaders evenly over the nodes",
		Description: resumable + examples("millrace cluster rebalance --dry-run", "millrace cluster rebalance --replicas 3 --topic orders"),
		Flags: []cli.Flag{
			brokersFlag(),
			&cli.StringFlag{Name: "replicas", Aliases: []string{"r"}, DefaultText: "as now", Usage: "keep `N` copies of each partition"},
			&cli.StringFlag{Name: "topic", Aliases: []string{"t"}, DefaultText: "all", Usage: "move only the partitions of `TOPIC`"},
			switchFlag("dry-run", "show the moves, and make none"),
			jsonFlag("print the moves as JSON"),
		},
		Before: noArguments,
		Action: rebalance,
	}
}

func rebalance(c *cli.Context) error {
	replicas, err := integerFlag[int16](c, "replicas", 1, math.MaxInt16, 0)
	if err != nil {
		return err
	}
	asked := admin.Rebalance{Topic: c.String("topic"), Replicas: int(replicas), DryRun: c.Bool("dry-run")}
	if c.IsSet("topic") && asked.Topic == "" {
		return usagef("--topic is empty; name a topic, or leave the flag out for all")
	}
	o, _, err := operate(c)
	if err != nil {
		return err
	}
	reply, err := o.ask(admin.Request{Rebalance: &asked})
	if err != nil {
		return cmp.Or(topicMissing(c, asked.Topic), err)
	}
	planned := append([]admin.Move{}, reply.Moves...) // never null
	if asked.DryRun && c.Bool("json") {
		return writeJSON(os.Stdout, planned)
	}
	if asked.DryRun {
		return showMoves(reply.Moves)
	}
	var moves progress
	moves.expect(reply.Moves)
	if err := moves.follow(o, func(p admin.Partition) bool { return asked.Topic == "" || p.Topic == asked.Topic }); err != nil {
		return err
	}
	if replicas == 2 {
		warnOfNoWitness(c, asked.Topic)
	}
	if err := preferLeaders(c, asked.Topic); err != nil {
		notify("some partitions are not led by their first replicas yet: %v", err)
	}
	if c.Bool("json") {
		return writeJSON(os.Stdout, planned)
	}
	if len(moves.sizes) == 0 {
		return report("Nothing needs to move.")
	}
	return report("Moved %s.", plural(len(moves.sizes), "partition"))
}

// topicMissing returns an error only if a topic is named, and is known not to exist.
func topicMissing(c *cli.Context, name string) error {
	if name == "" {
		return nil
	}
	cl, err := connect(c)
	if err == nil {
		defer cl.Close()
		_, err = cl.topic(c.Context, name)
	}
	if is[missingTopicError](err) {
		return err
	}
	return nil
}

func showMoves(moves []admin.Move) error {
	if len(moves) == 0 {
		return report("Nothing needs to move.")
	}
	rows, copies := table{{"TOPIC", "PARTITION", "FROM", "TO"}}, 0
	for _, m := range moves {
		rows = append(rows, []any{m.Topic, m.Partition, nodesCell(m.From...), nodesCell(m.To...)})
		copies += len(slices.DeleteFunc(m.To, func(id admin.NodeID) bool { return slices.Contains(m.From, id) }))
	}
	return cmp.Or(rows.write(os.Stdout), report("Would move %s, copying %s.", plural(len(moves), "partition"), plural(copies, "replica")))
}

// preferLeaders does now what the nodes would do in their own time, if they are set to.
func preferLeaders(c *cli.Context, topic string) error {
	cl, err := connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	var partitions kadm.TopicsSet // nil is all
	if topic != "" {
		detail, err := cl.topic(c.Context, topic)
		if err != nil {
			return err
		}
		partitions.Add(topic, detail.Partitions.Numbers()...)
	}
	results, err := cl.admin.ElectLeaders(c.Context, kadm.ElectPreferredReplica, partitions)
	for _, byNumber := range results {
		for _, r := range byNumber {
			if r.Err != nil && !errors.Is(r.Err, kerr.ElectionNotNeeded) {
				return refusal(r.Topic, r.Err, r.ErrMessage)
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
		Description: resumable + examples("millrace cluster drain 4", "millrace cluster drain 4 --cancel"),
		Flags:       []cli.Flag{brokersFlag(), switchFlag("cancel", "let the node keep what it still has, and be given replicas again")},
		Action: withNode(func(c *cli.Context, o *operator, node admin.NodeID) error {
			if c.Bool("cancel") {
				return cancelDrain(o, node)
			}
			if err := empty(o, node, admin.Request{Drain: &node}); err != nil {
				return err
			}
			return report("Node %d is drained.", node)
		}),
	}
}

func cancelDrain(o *operator, node admin.NodeID) error {
	reply, err := o.ask(admin.Request{Undrain: &node})
	if err != nil {
		return err
	}
	if len(reply.Moves) > 0 {
		err = report("Called off %s.", plural(len(reply.Moves), "move"))
	}
	return cmp.Or(err, report("Node %d is not draining; 'millrace cluster rebalance' gives it its share again.", node))
}

func removeCommand() *cli.Command {
	return &cli.Command{
		Name:        "remove",
		Usage:       "drain a node, live or dead, and take it out of the cluster for good",
		ArgsUsage:   "NODE",
		Description: "The node's process then exits, and its data directory cannot join again.\n" + resumable + examples("millrace cluster remove 4"),
		Flags:       []cli.Flag{brokersFlag()},
		Action: withNode(func(_ *cli.Context, o *operator, node admin.NodeID) error {
			if err := empty(o, node, admin.Request{Remove: &node}); err != nil {
				return err
			}
			return report("Node %d is removed.", node)
		}),
	}
}

// withNode runs a command whose one argument is a node's id.
func withNode(action func(*cli.Context, *operator, admin.NodeID) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		id, err := strconv.ParseUint(c.Args().First(), 10, 31)
		if err != nil || c.NArg() != 1 {
			return usagef("name one node by its id, as in '%s 4'", c.Command.HelpName)
		}
		o, status, err := operate(c)
		if err != nil {
			return err
		}
		o.avoid(status, admin.NodeID(id))
		return action(c, o, admin.NodeID(id))
	}
}

// empty repeats a drain or a removal until it is done. That also catches a topic that was being created, and
// redirects the moves that have long waited for a node.
func empty(o *operator, node admin.NodeID, request admin.Request) error {
	var moves progress
	var last admin.Reply
	var stalled error
	for idle := time.Now(); stalled != nil || time.Since(idle) < stallTimeout; time.Sleep(pollInterval) {
		reply, err := o.ask(request)
		if err != nil || reply.Done {
			return err
		}
		if stalled != nil && len(reply.Moves) == 0 {
			return stalled
		}
		before := len(moves.sizes)
		moves.expect(reply.Moves)
		stalled = moves.follow(o, func(p admin.Partition) bool { return slices.Contains(p.Moving.Removing, node) })
		if stalled != nil && !is[stalledError](stalled) {
			return stalled
		}
		if len(moves.sizes) > before || len(reply.Moves) > 0 || reply.Witnesses < last.Witnesses {
			idle = time.Now()
		}
		if reply.Obstacle != "" && last.Obstacle == "" {
			notify("node %d is still the witness of %s; %s", node, plural(reply.Witnesses, "partition"), reply.Obstacle)
		}
		last = reply
	}
	if last.Obstacle != "" {
		return fmt.Errorf("node %d is still the witness of %s, since %s; put that right, and run this again",
			node, plural(last.Witnesses, "partition"), last.Obstacle)
	}
	return fmt.Errorf("the cluster has not let go of node %d yet; see 'millrace cluster status', and run this again", node)
}
