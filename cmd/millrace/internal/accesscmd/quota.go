package accesscmd

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/broker/quota"
	"millrace/cmd/millrace/internal/client"
	"millrace/cmd/millrace/internal/cmdline"
	"millrace/cmd/millrace/internal/exit"
	"millrace/cmd/millrace/internal/output"
)

// quotaSummary is JSON that scripts rely on: add fields, and never rename or remove one.
type quotaSummary struct {
	User            string  `json:"user,omitempty"`
	DefaultUser     bool    `json:"default_user,omitempty"`
	ClientID        string  `json:"client_id,omitempty"`
	DefaultClientID bool    `json:"default_client_id,omitempty"`
	Produce         float64 `json:"produce_bytes_per_second,omitempty"`
	Fetch           float64 `json:"fetch_bytes_per_second,omitempty"`
}

var rateFlags = [...]string{quota.Produce: "produce", quota.Fetch: "fetch"}

func quotaFlags(more ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		client.BrokersFlag(),
		cmdline.StringFlag("user", "the quota of `USER`, named without User:"),
		cmdline.SwitchFlag("default-user", "the default quota for users"),
		cmdline.StringFlag("client-id", "the quota of the client id `CLIENT`"),
		cmdline.SwitchFlag("default-client-id", "the default quota for client ids"),
	}, more...)
}

// QuotaCommand returns "millrace quota".
func QuotaCommand() *cli.Command {
	return &cli.Command{
		Name:        "quota",
		Usage:       "limit how fast users and client ids produce and fetch",
		Description: cmdline.Examples("millrace quota set --user alice --produce 10MiB", "millrace quota list"),
		Subcommands: []*cli.Command{
			{
				Name:  "set",
				Usage: "set a quota for a user, a client id or both",
				Description: "A quota applies to each broker separately. A rate that you do not give stays as it is.\n\n" + cmdline.Examples(
					"millrace quota set --user alice --produce 10MiB --fetch 20MiB",
					"millrace quota set --default-user --produce 1MiB",
					"millrace quota set --user etl --client-id backfill --fetch 500kB",
				),
				Flags: quotaFlags(
					cmdline.StringFlag("produce", "limit producing to `SIZE` per second"),
					cmdline.StringFlag("fetch", "limit fetching to `SIZE` per second"),
				),
				Before: cmdline.NoArguments,
				Action: setQuota,
			},
			{
				Name:        "list",
				Usage:       "list the quotas, in order of precedence",
				Description: cmdline.Examples("millrace quota list", "millrace quota list --user alice --json"),
				Flags:       quotaFlags(cmdline.JSONFlag()),
				Before:      cmdline.NoArguments,
				Action:      listQuotas,
			},
			{
				Name:        "delete",
				Usage:       "delete a quota",
				Description: cmdline.Examples("millrace quota delete --user alice", "millrace quota delete --default-user --produce"),
				Flags: quotaFlags(cmdline.SwitchFlag("produce", "delete only the produce rate"),
					cmdline.SwitchFlag("fetch", "delete only the fetch rate")),
				Before: cmdline.NoArguments,
				Action: deleteQuota,
			},
		},
	}
}

// entityFromFlags returns the user and client id that the flags name, or the zero entity if none is given or required.
func entityFromFlags(c *cli.Context, required bool) (quota.Entity, error) {
	var parts []quota.Part
	for _, kind := range []string{quota.UserType, quota.ClientType} { // the flags have these names
		if err := cmdline.Exclusive(c, kind, "default-"+kind); err != nil {
			return quota.Entity{}, err
		}
		if c.IsSet(kind) {
			parts = append(parts, quota.Part{Type: kind, Name: new(c.String(kind))})
		} else if c.Bool("default-" + kind) {
			parts = append(parts, quota.Part{Type: kind})
		}
	}
	if parts == nil && required {
		return quota.Entity{}, exit.Usagef("say whom the quota is for, with --user, --default-user, --client-id or --default-client-id")
	}
	entity, err := quota.EntityOf(parts)
	if name, prefixed := strings.CutPrefix(entity.User.Text, "User:"); prefixed && c.Command.Name == "set" {
		return entity, exit.Usagef("a quota names its user without User:, as in --user %s", name)
	}
	if parts != nil && err != nil {
		return entity, exit.Usagef("%v", err)
	}
	return entity, nil
}

func alterQuota(ctx context.Context, cl *client.Client, entity quota.Entity, ops []kmsg.AlterClientQuotasRequestEntryOp) error {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for _, p := range entity.Parts() {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: p.Type, Name: p.Name})
	}
	reply, err := (&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}).RequestWith(ctx, cl)
	for i := 0; err == nil && i < len(reply.Entries); i++ {
		err = client.CodeError(reply.Entries[i].ErrorCode, reply.Entries[i].ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("change the quota of %s: %w", entity, err)
	}
	return nil
}

func setQuota(c *cli.Context) error {
	entity, err := entityFromFlags(c, true)
	if err != nil {
		return err
	}
	var ops []kmsg.AlterClientQuotasRequestEntryOp
	for kind, name := range rateFlags {
		if c.IsSet(name) {
			rate, err := cmdline.Size(c, name, 1, math.MaxInt64)
			if err != nil {
				return err
			}
			ops = append(ops, kmsg.AlterClientQuotasRequestEntryOp{Key: quota.Keys[kind], Value: float64(rate)})
		}
	}
	if ops == nil {
		return exit.Usagef("give a rate with --produce or --fetch, as in --produce 10MiB")
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	if err := alterQuota(c.Context, cl, entity, ops); err != nil {
		return err
	}
	return output.Linef("Set the quota of %s.", entity)
}

func deleteQuota(c *cli.Context) error {
	entity, err := entityFromFlags(c, true)
	if err != nil {
		return err
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	all, err := cl.Quotas(c.Context, entity)
	if err != nil {
		return err
	}
	var ops []kmsg.AlterClientQuotasRequestEntryOp
	both := !c.Bool("produce") && !c.Bool("fetch")
	for kind, key := range quota.Keys {
		isSet := slices.ContainsFunc(all, func(q quota.Change) bool { return q.Entity == entity && q.Rates[key] > 0 })
		if isSet && (both || c.Bool(rateFlags[kind])) {
			ops = append(ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true})
		}
	}
	if ops == nil {
		return client.NotFoundf("%s has no such quota; 'millrace quota list' shows those that there are", entity)
	}
	if err := alterQuota(c.Context, cl, entity, ops); err != nil {
		return err
	}
	if !both && len(ops) == 1 {
		return output.Linef("Deleted the %s quota of %s.", rateFlags[slices.Index(quota.Keys[:], ops[0].Key)], entity)
	}
	return output.Linef("Deleted the quota of %s.", entity)
}

func listQuotas(c *cli.Context) error {
	entity, err := entityFromFlags(c, false)
	if err != nil {
		return err
	}
	cl, err := client.Connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	all, err := cl.Quotas(c.Context, entity)
	if err != nil {
		return err
	}
	summaries, rows := []quotaSummary{}, output.Table{{"USER", "CLIENT-ID", "PRODUCE", "FETCH"}}
	for _, q := range all {
		produce, fetch := q.Rates[quota.Keys[quota.Produce]], q.Rates[quota.Keys[quota.Fetch]]
		s := quotaSummary{q.User.Text, q.User.Default, q.Client.Text, q.Client.Default, produce, fetch}
		summaries = append(summaries, s)
		rows.Add(quotaNameCell(q.User), quotaNameCell(q.Client), rateCell(s.Produce), rateCell(s.Fetch))
	}
	return cmdline.Print(c, summaries, rows)
}

func quotaNameCell(n quota.Name) string {
	const absent, standard = "-", "(default)"
	switch {
	case n.Default:
		return standard
	case !n.Given():
		return absent
	case n.Text == absent || n.Text == standard:
		return strconv.Quote(n.Text)
	}
	return n.Text
}

func rateCell(rate float64) string {
	if rate == 0 {
		return "-"
	}
	return humanize.IBytes(uint64(rate)) + "/s"
}
