// Package txncmd is "millrace txn".
package txncmd

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/output"
)

// Scripts rely on the JSON of these types: add fields, and never rename or remove one.
type (
	txnSummary struct {
		ID          string `json:"id"`
		State       string `json:"state"`
		ProducerID  int64  `json:"producer_id"`
		Coordinator int32  `json:"coordinator"`
	}
	txnDescription struct {
		txnSummary
		ProducerEpoch int16          `json:"producer_epoch"`
		TimeoutMillis int32          `json:"timeout_ms"`
		Started       *time.Time     `json:"started"` // nil before the producer's first transaction
		Partitions    []txnPartition `json:"partitions"`
	}
	txnPartition struct {
		Topic     string `json:"topic"`
		Partition int32  `json:"partition"`
	}
)

// Command returns "millrace txn".
func Command() *cli.Command {
	return &cli.Command{
		Name:        "txn",
		Usage:       "inspect and abort transactions",
		Description: cmdline.Examples("millrace txn list", "millrace txn abort billing-1"),
		Subcommands: []*cli.Command{
			{
				Name:        "list",
				Usage:       "list the transactional ids",
				Description: cmdline.Examples("millrace txn list", "millrace txn list --open --json"),
				Flags: []cli.Flag{
					client.BrokersFlag(), cmdline.SwitchFlag("open", "list only ids with an open transaction"),
					cmdline.JSONFlag(),
				},
				Before: cmdline.NoArguments,
				Action: client.Action(listTransactions),
			},
			{
				Name:        "describe",
				Usage:       "show a transactional id's producer, state and partitions",
				ArgsUsage:   "ID",
				Description: cmdline.Examples("millrace txn describe billing-1"),
				Flags:       []cli.Flag{client.BrokersFlag(), cmdline.JSONFlag()},
				Action:      withTransaction(describeTransaction),
			},
			{
				Name:        "abort",
				Usage:       "abort a transactional id's open transaction, and fence its producer",
				ArgsUsage:   "ID",
				Description: cmdline.Examples("millrace txn abort billing-1"),
				Flags:       []cli.Flag{client.BrokersFlag()},
				Action:      withTransaction(abortTransaction),
			},
		},
	}
}

func listTransactions(c *cli.Context, cl *client.Client) error {
	var states []string
	if c.Bool("open") {
		states = []string{"Ongoing", "PrepareCommit", "PrepareAbort"}
	}
	listed, err := cl.Admin.ListTransactions(c.Context, nil, states)
	if err != nil {
		return fmt.Errorf("list the transactions: %w", err)
	}
	summaries := []txnSummary{}
	rows := output.Table{{"ID", "STATE", "PRODUCER", "COORDINATOR"}}
	for _, t := range listed.Sorted() {
		s := txnSummary{t.TxnID, t.State, t.ProducerID, t.Coordinator}
		summaries = append(summaries, s)
		rows.Add(s.ID, s.State, s.ProducerID, s.Coordinator)
	}
	return cmdline.Print(c, summaries, rows)
}

// withTransaction makes a command whose one argument is a transactional id.
func withTransaction(action func(*cli.Context, *client.Client, kadm.DescribedTransaction) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		id, err := cmdline.OneArgument(c, "transactional id", "billing-1")
		if err != nil {
			return err
		}
		return client.With(c, func(cl *client.Client) error {
			described, err := cl.Admin.DescribeTransactions(c.Context, id)
			switch err := cmp.Or(err, described[id].Err); {
			case errors.Is(err, kerr.TransactionalIDNotFound):
				return client.NotFoundf("transactional id %q does not exist; 'millrace txn list' shows those that do", id)
			case err != nil:
				return fmt.Errorf("transactional id %q: %w", id, err)
			}
			return action(c, cl, described[id])
		})
	}
}

func describeTransaction(c *cli.Context, _ *client.Client, t kadm.DescribedTransaction) error {
	d := txnDescription{txnSummary{t.TxnID, t.State, t.ProducerID, t.Coordinator}, t.ProducerEpoch, t.TimeoutMillis, nil, []txnPartition{}}
	began := ""
	if t.StartTimestamp >= 0 {
		d.Started = new(time.UnixMilli(t.StartTimestamp).UTC())
		began = " Its last transaction began at " + d.Started.Format(time.RFC3339) + "."
	}
	rows := output.Table{{"TOPIC", "PARTITION"}}
	for _, topic := range t.Topics.Sorted() {
		for _, number := range topic.Partitions {
			d.Partitions = append(d.Partitions, txnPartition{topic.Topic, number})
			rows.Add(topic.Topic, number)
		}
	}
	if c.Bool("json") {
		return output.PrintJSON(d)
	}
	err := output.Linef("Transactional id %s is %s, with producer %d at epoch %d and a timeout of %v.%s",
		d.ID, d.State, d.ProducerID, d.ProducerEpoch, time.Duration(d.TimeoutMillis)*time.Millisecond, began)
	if err != nil || len(d.Partitions) == 0 {
		return err
	}
	return rows.Print()
}

// abortTransaction takes the id over, as a new producer would, so that all partitions agree on the outcome.
func abortTransaction(c *cli.Context, cl *client.Client, t kadm.DescribedTransaction) error {
	if t.State != "Ongoing" {
		return fmt.Errorf("transactional id %q has no transaction to abort: it is %s", t.TxnID, t.State)
	}
	request := kmsg.NewInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &t.TxnID, t.TimeoutMillis
	reply, err := request.RequestWith(c.Context, cl)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.ConcurrentTransactions):
		return output.Linef("Fenced the producer of %s. Its transaction ends when 'millrace txn describe' lists no more partitions.", t.TxnID)
	case err != nil:
		return fmt.Errorf("transactional id %q: %w", t.TxnID, err)
	}
	return output.Linef("Fenced the producer of %s, and aborted what it had open.", t.TxnID)
}
