package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"millrace/broker/quota"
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
		brokersFlag(),
		&cli.StringFlag{Name: "user", Usage: "the quota of `USER`, named without User:"},
		switchFlag("default-user", "the quota that each user has unless it has its own"),
		&cli.StringFlag{Name: "client-id", Usage: "the quota of the client id `CLIENT`"},
		switchFlag("default-client-id", "the quota that each client id has unless it has its own"),
	}, more...)
}

func quotaCommand() *cli.Command {
	return &cli.Command{
		Name:        "quota",
		Usage:       "limit how fast users and client ids produce and fetch",
		Description: examples("millrace quota set --user alice --produce 10MiB", "millrace quota list"),
		Subcommands: []*cli.Command{
			{
				Name:  "set",
				Usage: "set a quota for a user, a client id or both",
				Description: "A rate holds on each node. One that is not given stays as it is.\n\n" + examples(
					"millrace quota set --user alice --produce 10MiB --fetch 20MiB",
					"millrace quota set --default-user --produce 1MiB",
					"millrace quota set --user etl --client-id backfill --fetch 500kB",
				),
				Flags: quotaFlags(
					&cli.StringFlag{Name: "produce", Usage: "allow produces of `SIZE` a second"},
					&cli.StringFlag{Name: "fetch", Usage: "allow fetches of `SIZE` a second"},
				),
				Before: noArguments,
				Action: setQuota,
			},
			{
				Name:        "list",
				Usage:       "list the quotas, in order of precedence",
				Description: examples("millrace quota list", "millrace quota list --user alice --json"),
				Flags:       quotaFlags(jsonFlag("print JSON")),
				Before:      noArguments,
				Action:      listQuotas,
			},
			{
				Name:        "delete",
				Usage:       "delete a quota",
				Description: examples("millrace quota delete --user alice", "millrace quota delete --default-user --produce"),
				Flags:       quotaFlags(switchFlag("produce", "only its rate for produces"), switchFlag("fetch", "only its rate for fetches")),
				Before:      noArguments,
				Action:      deleteQuota,
			},
		},
	}
}

// entityFromFlags returns the zero entity if there are no such flags and that is allowed.
func entityFromFlags(c *cli.Context, required bool) (quota.Entity, error) {
	var parts []quota.Part
	for _, kind := range []string{quota.UserType, quota.ClientType} { // the flags have these names
		if err := exclusive(c, kind, "default-"+kind); err != nil {
			return quota.Entity{}, err
		}
		if c.IsSet(kind) {
			parts = append(parts, quota.Part{Type: kind, Name: new(c.String(kind))})
		} else if c.Bool("default-" + kind) {
			parts = append(parts, quota.Part{Type: kind})
		}
	}
	if parts == nil && required {
		return quota.Entity{}, usagef("say whom the quota is for, with --user, --default-user, --client-id or --default-client-id")
	}
	entity, err := quota.EntityOf(parts)
	if name, prefixed := strings.CutPrefix(entity.User.Text, "User:"); prefixed && c.Command.Name == "set" {
		return entity, usagef("a quota names its user without User:, as in --user %s", name)
	}
	if parts != nil && err != nil {
		return entity, usageError{err}
	}
	return entity, nil
}

func (cl *client) alterQuota(ctx context.Context, entity quota.Entity, ops []kmsg.AlterClientQuotasRequestEntryOp) error {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for _, p := range entity.Parts() {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: p.Type, Name: p.Name})
	}
	reply, err := (&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}).RequestWith(ctx, cl)
	for i := 0; err == nil && i < len(reply.Entries); i++ {
		err = aclRefusal(reply.Entries[i].ErrorCode, reply.Entries[i].ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("change the quota of %s: %w", entity, err)
	}
	return nil
}

// quotas lists those that have the parts of an entity, and leaves out the kinds that only Kafka has.
func (cl *client) quotas(ctx context.Context, having quota.Entity) (all []quota.Change, _ error) {
	request := new(kmsg.DescribeClientQuotasRequest)
	for _, p := range having.Parts() {
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: p.Type, Match: p.Name}
		if p.Name == nil {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		}
		request.Components = append(request.Components, component)
	}
	reply, err := request.RequestWith(ctx, cl)
	if err == nil {
		err = aclRefusal(reply.ErrorCode, reply.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("list the quotas: %w", err)
	}
	for _, entry := range reply.Entries {
		var parts []quota.Part
		for _, p := range entry.Entity {
			parts = append(parts, quota.Part{Type: p.Type, Name: p.Name})
		}
		rates := map[string]float64{}
		for _, v := range entry.Values {
			if slices.Contains(quota.Keys[:], v.Key) {
				rates[v.Key] = v.Value
			}
		}
		if entity, err := quota.EntityOf(parts); err == nil && len(rates) > 0 {
			all = append(all, quota.Change{Entity: entity, Rates: rates})
		}
	}
	slices.SortFunc(all, func(a, b quota.Change) int { return a.Compare(b.Entity) })
	return all, nil
}

func setQuota(c *cli.Context) error {
	entity, err := entityFromFlags(c, true)
	if err != nil {
		return err
	}
	var ops []kmsg.AlterClientQuotasRequestEntryOp
	for kind, name := range rateFlags {
		if c.IsSet(name) {
			rate, err := sizeFlag(c, name, 1, math.MaxInt64)
			if err != nil {
				return err
			}
			ops = append(ops, kmsg.AlterClientQuotasRequestEntryOp{Key: quota.Keys[kind], Value: float64(rate)})
		}
	}
	if ops == nil {
		return usagef("give a rate with --produce or --fetch, as in --produce 10MiB")
	}
	cl, err := connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	if err := cl.alterQuota(c.Context, entity, ops); err != nil {
		return err
	}
	return report("Set the quota of %s.", entity)
}

func deleteQuota(c *cli.Context) error {
	entity, err := entityFromFlags(c, true)
	if err != nil {
		return err
	}
	cl, err := connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	all, err := cl.quotas(c.Context, entity)
	if err != nil {
		return err
	}
	var ops []kmsg.AlterClientQuotasRequestEntryOp
	both := !c.Bool("produce") && !c.Bool("fetch")
	for kind, key := range quota.Keys {
		if (both || c.Bool(rateFlags[kind])) && slices.ContainsFunc(all, func(q quota.Change) bool { return q.Entity == entity && q.Rates[key] > 0 }) {
			ops = append(ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true})
		}
	}
	if ops == nil {
		return notFoundf("%s has no such quota; 'millrace quota list' shows those that there are", entity)
	}
	if err := cl.alterQuota(c.Context, entity, ops); err != nil {
		return err
	}
	if !both && len(ops) == 1 {
		return report("Deleted the %s quota of %s.", rateFlags[slices.Index(quota.Keys[:], ops[0].Key)], entity)
	}
	return report("Deleted the quota of %s.", entity)
}

func listQuotas(c *cli.Context) error {
	entity, err := entityFromFlags(c, false)
	if err != nil {
		return err
	}
	cl, err := connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	all, err := cl.quotas(c.Context, entity)
	if err != nil {
		return err
	}
	summaries, rows := []quotaSummary{}, table{{"USER", "CLIENT-ID", "PRODUCE", "FETCH"}}
	for _, q := range all {
		s := quotaSummary{q.User.Text, q.User.Default, q.Client.Text, q.Client.Default, q.Rates[quota.Keys[quota.Produce]], q.Rates[quota.Keys[quota.Fetch]]}
		summaries, rows = append(summaries, s), append(rows, []any{quotaNameCell(q.User), quotaNameCell(q.Client), rateCell(s.Produce), rateCell(s.Fetch)})
	}
	if c.Bool("json") {
		return writeJSON(os.Stdout, summaries)
	}
	return rows.write(os.Stdout)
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

// namesWithQuotas completes a USER or a CLIENT.
func (cl *client) namesWithQuotas(ctx context.Context, users bool) (names []string) {
	all, _ := cl.quotas(ctx, quota.Entity{})
	for _, q := range all {
		name := q.Client.Text
		if users {
			name = q.User.Text
		}
		if name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
