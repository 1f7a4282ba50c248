package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"millrace/broker/admin"
)

// recoveriesPerRequest keeps a request within the broker's limit, whatever the topics' names.
const recoveriesPerRequest = 1000

func recoverCommand() *cli.Command {
	return &cli.Command{
		Name:  "recover",
		Usage: "go on without lost nodes, giving up what only they held",
		Description: "Each group that cannot elect a leader goes on with the best replica in reach. Bringing the missing\n" +
			"nodes back loses nothing, so try that first.\n\n" + examples("millrace cluster recover"),
		Flags:  []cli.Flag{brokersFlag(), switchFlag("yes", "do not ask")},
		Before: noArguments,
		Action: recoverCluster,
	}
}

// recoverCluster looks again after each round, since a recovered controller may know of more partitions.
func recoverCluster(c *cli.Context) error {
	o, _, err := operate(c)
	if err != nil {
		return err
	}
	for total := 0; ; {
		survey, err := o.ask(admin.Request{Survey: true})
		if err != nil {
			return err
		}
		if len(survey.Recoveries) == 0 {
			return concludeRecovery(o, total)
		}
		if err := showRecoveries(survey.Recoveries); err != nil {
			return err
		}
		if err := confirm(c); err != nil {
			return err
		}
		recovered, err := force(o, survey.Recoveries)
		if err != nil {
			return err
		}
		if total += recovered; recovered == 0 {
			return errors.New("the cluster has changed since that was shown, so nothing was done; run this again")
		}
	}
}

func showRecoveries(recoveries []admin.Recovery) error {
	rows := table{{"GROUP", "MISSING", "GOES-ON-WITH", "MAY-LOSE"}}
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
		rows = append(rows, []any{r.Name(), "node " + nodesCell(r.Missing...), "node " + nodesCell(r.Node), loss})
	}
	return cmp.Or(rows.write(os.Stdout),
		report("What only the missing nodes hold is lost for good, even if they return. Make sure that they are stopped, and not merely cut off."))
}

func confirm(c *cli.Context) error {
	if c.Bool("yes") {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was changed, since there is no terminal to ask on; add --yes to accept the loss")
	}
	fmt.Fprint(os.Stderr, "Type yes to go on: ")
	if answer, _ := bufio.NewReader(os.Stdin).ReadString('\n'); !strings.EqualFold(strings.TrimSpace(answer), "yes") {
		return errors.New("nothing was changed")
	}
	return nil
}

// force sends the controller ahead by itself.
func force(o *operator, recoveries []admin.Recovery) (recovered int, err error) {
	for len(recoveries) > 0 {
		count := min(len(recoveries), recoveriesPerRequest)
		if recoveries[0].Topic == "" {
			count = 1
		}
		reply, err := o.ask(admin.Request{Recover: recoveries[:count]})
		if err != nil {
			return recovered, err
		}
		recovered, recoveries = recovered+len(reply.Recoveries), recoveries[count:]
	}
	return recovered, nil
}

// concludeRecovery fails if a partition is left that has no replica to go on with.
func concludeRecovery(o *operator, recovered int) error {
	status, err := o.status()
	if err == nil && recovered > 0 {
		err = report("Recovered %s.", plural(recovered, "group"))
	}
	if err != nil {
		return err
	}
	left := slices.DeleteFunc(status.Partitions, func(p admin.Partition) bool { return p.Leader >= 0 || p.Why == admin.Electing })
	if len(left) > 0 {
		return fmt.Errorf("this cannot help %s, such as %s-%d (%s); bring the node back, if need be with an empty data directory, or delete the topic",
			plural(len(left), "partition"), left[0].Topic, left[0].Partition, left[0].Why)
	}
	if recovered == 0 {
		return report("Nothing needs recovery: every group has a leader, or can elect one.")
	}
	return nil
}
