package clustercmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/output"
)

// recoveriesPerRequest keeps a request within the broker's limit, whatever the topics' names.
const recoveriesPerRequest = 1000

func recoverCommand() *cli.Command {
	return &cli.Command{
		Name:  "recover",
		Usage: "force elections without lost nodes, losing the records that only they held",
		Description: "Like an unclean leader election: each partition (or the controller) that cannot elect a leader\n" +
			"continues from its best reachable replica. Bringing the missing nodes back loses nothing, so try that first.\n\n" +
			cmdline.Examples("millrace cluster recover"),
		Flags:  []cli.Flag{client.BrokersFlag(), cmdline.SwitchFlag("yes", "do not ask for confirmation")},
		Before: cmdline.NoArguments,
		Action: recoverCluster,
	}
}

// recoverCluster plans again after each recovery, since a recovered controller may know of more partitions.
func recoverCluster(c *cli.Context) error {
	o, _, err := client.ConnectOperator(c)
	if err != nil {
		return err
	}
	for total := 0; ; {
		plan, err := o.Ask(admin.Request{FindStuck: true})
		if err != nil {
			return err
		}
		if len(plan.Recoveries) == 0 {
			return reportRecovery(o, total)
		}
		if err := showRecoveries(plan.Recoveries); err != nil {
			return err
		}
		if err := cmdline.Confirm(c); err != nil {
			return err
		}
		recovered, err := forceRecovery(o, plan.Recoveries)
		if err != nil {
			return err
		}
		if recovered == 0 {
			return errors.New("the cluster has changed since that was shown, so nothing was done; run this again")
		}
		total += recovered
	}
}

func showRecoveries(recoveries []admin.Recovery) error {
	rows := output.Table{{"GROUP", "MISSING", "GOES-ON-WITH", "MAY-LOSE"}}
	for _, r := range recoveries {
		loss := fmt.Sprintf("any records from offset %d on", r.End)
		switch {
		case r.Empty:
			loss = "everything: it starts again, empty"
		case r.Topic == "":
			loss = "the latest changes to topics and nodes"
		case r.Suspect:
			loss += "; this replica may itself have lost some"
		}
		rows.Add(r.Name(), "node "+output.NodesCell(r.Missing...), "node "+output.NodesCell(r.Node), loss)
	}
	return cmp.Or(rows.Print(),
		output.Linef("What only the missing nodes hold is lost for good, even if they return. "+
			"Make sure that they are stopped, and not merely cut off."))
}

// forceRecovery requests the recoveries. The controller's, which has no topic, goes first and alone.
func forceRecovery(o *client.Operator, recoveries []admin.Recovery) (recovered int, err error) {
	for len(recoveries) > 0 {
		count := min(len(recoveries), recoveriesPerRequest)
		if recoveries[0].Topic == "" {
			count = 1
		}
		reply, err := o.Ask(admin.Request{Recover: recoveries[:count]})
		if err != nil {
			return recovered, err
		}
		recovered, recoveries = recovered+len(reply.Recoveries), recoveries[count:]
	}
	return recovered, nil
}

// reportRecovery prints the outcome, and fails if a partition is left with no replica to recover from.
func reportRecovery(o *client.Operator, recovered int) error {
	status, err := o.Status()
	if err == nil && recovered > 0 {
		err = output.Linef("Recovered %s.", output.Plural(recovered, "group"))
	}
	if err != nil {
		return err
	}
	left := slices.DeleteFunc(status.Partitions, func(p admin.Partition) bool { return p.Leader >= 0 || p.Why == admin.Electing })
	if len(left) > 0 {
		return fmt.Errorf("this cannot help %s, such as %s-%d (%s); "+
			"bring the node back, if need be with an empty data directory, or delete the topic",
			output.Plural(len(left), "partition"), left[0].Topic, left[0].Partition, left[0].Why)
	}
	if recovered == 0 {
		return output.Linef("Nothing needs recovery: every group has a leader, or can elect one.")
	}
	return nil
}
