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
	IP              string  `json:"ip,omitempty"`
	DefaultIP       bool    `json:"default_ip,omitempty"`
	Produce         float64 `json:"produce_bytes_per_second,omitempty"`
	Fetch           float64 `json:"fetch_bytes_per_second,omitempty"`
	RequestTime     float64 `json:"request_percentage,omitempty"`
	Mutations       float64 `json:"mutations_per_second,omitempty"`
	Connections     float64 `json:"connections_per_second,omitempty"`
}

var rateFlags = [...]string{
	quota.Produce: "produce", quota.Fetch: "fetch", quota.Request: "request-time", quota.Mutation: "mutations", quota.Connection: "connections",
}

func quotaFlags(more ...cli.Flag) []cli.Flag {
	return append([]cli.Flag{
		client.BrokersFlag(),
		cmdline.StringFlag("user", "the quota of `USER`, named without User:"),
		cmdline.SwitchFlag("default-user", "the default quota for users"),
		cmdline.StringFlag("client-id", "the quota of the client id `CLIENT`"),
		cmdline.SwitchFlag("default-client-id", "the default quota for client ids"),
		cmdline.StringFlag("ip", "the quota of the IP address `ADDRESS`"),
		cmdline.SwitchFlag("default-ip", "the default quota for IP addresses"),
	}, more...)
}

// QuotaCommand returns "millrace quota".
func QuotaCommand() *cli.Command {
	return &cli.Command{
		Name:        "quota",
		Usage:       "limit the rates of users, client ids and IP addresses",
		Description: cmdline.Examples("millrace quota set --user alice --produce 10MiB", "millrace quota list"),
		Subcommands: []*cli.Command{
			{
				Name:  "set",
				Usage: "set a quota for a user, a client id, both of those, or an IP address",
				Description: "A quota applies to each broker separately. A rate that you do not give stays as it is.\n\n" + cmdline.Examples(
					"millrace quota set --user alice --produce 10MiB --fetch 20MiB",
					"millrace quota set --default-user --produce 1MiB",
					"millrace quota set --user etl --client-id backfill --fetch 500kB",
					"millrace quota set --default-ip --connections 100",
				),
				Flags: quotaFlags(
					cmdline.StringFlag("produce", "limit producing to `SIZE` per second"),
					cmdline.StringFlag("fetch", "limit fetching to `SIZE` per second"),
					cmdline.StringFlag("request-time", "limit the time spent on requests to `PERCENT` of one core"),
					cmdline.StringFlag("mutations", "limit creating and deleting to `NUMBER` partitions per second"),
					cmdline.StringFlag("connections", "limit an IP address to `NUMBER` new connections per second"),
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
				Flags: quotaFlags(
					cmdline.SwitchFlag("produce", "delete only the produce rate"),
					cmdline.SwitchFlag("fetch", "delete only the fetch rate"),
					cmdline.SwitchFlag("request-time", "delete only the limit on request time"),
					cmdline.SwitchFlag("mutations", "delete only the rate of mutations"),
					cmdline.SwitchFlag("connections", "delete only the rate of connections"),
				),
				Before: cmdline.NoArguments,
				Action: deleteQuota,
			},
		},
	}
}

// entityFromFlags returns the entity that the flags name, or the zero entity if none is given or required.
func entityFromFlags(c *cli.Context, required bool) (quota.Entity, error) {
	var parts []quota.Part
	for _, kind := range []string{quota.UserType, quota.ClientType, quota.IPType} { // the flags have these names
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
		return quota.Entity{}, exit.Usagef("say whom the quota is for, with --user, --default-user, --client-id, --default-client-id, --ip or --default-ip")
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
	reply, err := entity.AlterRequest(ops).RequestWith(ctx, cl)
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
			rate, err := rateFromFlag(c, quota.Kind(kind))
			if err != nil {
				return err
			}
			ops = append(ops, kmsg.AlterClientQuotasRequestEntryOp{Key: quota.Keys[kind], Value: rate})
		}
	}
	if ops == nil {
		return exit.Usagef("give a rate with --produce, --fetch, --request-time, --mutations or --connections, as in --produce 10MiB")
	}
	if _, err := quota.ChangeOf(entity, ops); err != nil {
		return exit.Usagef("%v", err)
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

func rateFromFlag(c *cli.Context, kind quota.Kind) (float64, error) {
	name := rateFlags[kind]
	text := c.String(name)
	switch kind {
	case quota.Produce, quota.Fetch:
		bytes, err := cmdline.Size(c, name, 1, math.MaxInt64)
		return float64(bytes), err
	case quota.Request:
		text = strings.TrimSuffix(text, "%")
	case quota.Mutation, quota.Connection:
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, exit.Usagef("--%s is %q, and must be a number, such as 50 or 0.5", name, c.String(name))
	}
	return rate, nil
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
	var deleted []string
	whole := !slices.ContainsFunc(rateFlags[:], c.Bool)
	for kind, key := range quota.Keys {
		isSet := slices.ContainsFunc(all, func(q quota.Change) bool { return q.Entity == entity && q.Rates[key] > 0 })
		if isSet && (whole || c.Bool(rateFlags[kind])) {
			ops = append(ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true})
			deleted = append(deleted, rateFlags[kind])
		}
	}
	if ops == nil {
		return client.NotFoundf("%s has no such quota; 'millrace quota list' shows those that there are", entity)
	}
	if err := alterQuota(c.Context, cl, entity, ops); err != nil {
		return err
	}
	if !whole {
		return output.Linef("Deleted the %s quota of %s.", strings.Join(deleted, " and "), entity)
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
	summaries, rows := []quotaSummary{}, output.Table{{"USER", "CLIENT-ID", "PRODUCE", "FETCH", "REQUEST-TIME", "MUTATIONS", "IP", "CONNECTIONS"}}
	for _, q := range all {
		rate := func(kind quota.Kind) float64 { return q.Rates[quota.Keys[kind]] }
		s := quotaSummary{
			q.User.Text, q.User.Default, q.Client.Text, q.Client.Default, q.IP.Text, q.IP.Default,
			rate(quota.Produce), rate(quota.Fetch), rate(quota.Request), rate(quota.Mutation), rate(quota.Connection),
		}
		summaries = append(summaries, s)
		rows.Add(quotaNameCell(q.User), quotaNameCell(q.Client), rateCell(s.Produce), rateCell(s.Fetch),
			numberCell(s.RequestTime, "%"), numberCell(s.Mutations, "/s"), quotaNameCell(q.IP), numberCell(s.Connections, "/s"))
	}
	if !slices.ContainsFunc(all, func(q quota.Change) bool { return !q.OnlyBytes() }) { // most clusters need no more columns
		for i := range rows {
			rows[i] = rows[i][:4]
		}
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

func numberCell(rate float64, unit string) string {
	if rate == 0 {
		return "-"
	}
	return strconv.FormatFloat(rate, 'f', -1, 64) + unit
}
