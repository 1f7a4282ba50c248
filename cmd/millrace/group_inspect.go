package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/urfave/cli/v2"
)

// Scripts rely on the JSON of these types: add fields, and never rename or remove one.
type (
	groupSummary struct {
		Name        string `json:"name"`
		Type        string `json:"type"`
		State       string `json:"state"`
		Coordinator int32  `json:"coordinator"`
	}
	groupDescription struct {
		groupSummary
		Assignor   string           `json:"assignor"`
		Members    []groupMember    `json:"members"`
		Partitions []groupPartition `json:"partitions"`
	}
	groupMember struct {
		ID         string  `json:"id"`
		InstanceID *string `json:"instance_id"`
		ClientID   string  `json:"client_id"`
		Host       string  `json:"host"`

		assigned kadm.TopicsSet
	}
	groupPartition struct {
		Topic     string  `json:"topic"`
		Partition int32   `json:"partition"`
		Committed *int64  `json:"committed_offset"`
		End       *int64  `json:"end_offset"` // nil while the partition is out of reach
		Lag       *int64  `json:"lag"`
		Member    *string `json:"member"`
	}
)

func groupListCommand() *cli.Command {
	return &cli.Command{
		Name:        "list",
		Usage:       "list the groups",
		Description: examples("millrace group list", "millrace group list --json | jq -r '.[].name'"),
		Flags:       []cli.Flag{brokersFlag(), jsonFlag("print JSON")},
		Before:      noArguments,
		Action:      listGroups,
	}
}

func listGroups(c *cli.Context) error {
	cl, err := connect(c)
	if err != nil {
		return err
	}
	defer cl.Close()
	groups, err := cl.admin.ListGroups(c.Context)
	if err != nil {
		return fmt.Errorf("list the groups: %w", err)
	}
	summaries := []groupSummary{}
	rows := table{{"GROUP", "TYPE", "STATE", "COORDINATOR"}}
	for _, g := range groups.Sorted() {
		s := groupSummary{g.Group, cmp.Or(g.GroupType, "classic"), g.State, g.Coordinator}
		summaries, rows = append(summaries, s), append(rows, []any{s.Name, s.Type, s.State, s.Coordinator})
	}
	if c.Bool("json") {
		return writeJSON(os.Stdout, summaries)
	}
	return rows.write(os.Stdout)
}

func groupDescribeCommand() *cli.Command {
	return &cli.Command{
		Name:        "describe",
		Usage:       "show a group's members, and its lag in each partition",
		ArgsUsage:   "GROUP",
		Description: examples("millrace group describe billing", "millrace group describe billing --json | jq '[.partitions[].lag] | add'"),
		Flags:       []cli.Flag{brokersFlag(), jsonFlag("print JSON")},
		Action:      describeGroup,
	}
}

// describeGroup prints what it can learn of the partitions, and then fails if that was not everything.
func describeGroup(c *cli.Context) error {
	return withGroup(c, func(cl *client, name string) error {
		d, err := cl.membership(c.Context, name)
		if err != nil {
			return groupRefusal(name, err)
		}
		committed, err := cl.committed(c.Context, name)
		if err != nil {
			return err
		}
		failure := cl.measureLag(c.Context, &d, committed)
		if c.Bool("json") {
			return cmp.Or(writeJSON(os.Stdout, d), failure)
		}
		return cmp.Or(d.print(), failure)
	})
}

// membership asks in both protocols, since each knows only its own groups.
func (cl *client) membership(ctx context.Context, name string) (groupDescription, error) {
	d := groupDescription{Members: []groupMember{}, Partitions: []groupPartition{}}
	classics, err := cl.admin.DescribeGroups(ctx, name)
	classic := classics[name]
	if err = cmp.Or(err, classic.Err); !errors.Is(err, kerr.GroupIDNotFound) && classic.State != "Dead" {
		d.groupSummary, d.Assignor = groupSummary{name, "classic", classic.State, classic.Coordinator.NodeID}, classic.Protocol
		for _, m := range classic.Members {
			alone := kadm.DescribedGroup{Members: []kadm.DescribedGroupMember{m}}
			d.Members = append(d.Members, groupMember{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, alone.AssignedPartitions()})
		}
		return d, err
	}
	groups, err := cl.admin.DescribeConsumerGroups(ctx, name)
	g := groups[name]
	d.groupSummary, d.Assignor = groupSummary{name, "consumer", g.State, g.Coordinator.NodeID}, g.AssignorName
	for _, m := range g.Members {
		d.Members = append(d.Members, groupMember{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, m.Assignment})
	}
	return d, cmp.Or(err, g.Err)
}

// measureLag adds the partitions that have an offset or a member.
func (cl *client) measureLag(ctx context.Context, d *groupDescription, committed kadm.OffsetResponses) (failure error) {
	all := committed.Partitions()
	for _, m := range d.Members {
		m.assigned.Each(func(topic string, partition int32) { all.Add(topic, partition) })
	}
	for _, topic := range slices.Sorted(maps.Keys(all)) {
		for _, e := range cl.extents(ctx, topic, slices.Sorted(maps.Keys(all[topic]))) {
			p := groupPartition{Topic: topic, Partition: e.partition, Committed: offsetIn(committed, topic, e.partition)}
			if failure = cmp.Or(failure, e.err); e.err == nil {
				p.End = &e.end
			}
			if p.End != nil && p.Committed != nil {
				p.Lag = new(max(e.end-max(*p.Committed, e.start), 0))
			}
			if i := slices.IndexFunc(d.Members, func(m groupMember) bool { return m.assigned.Lookup(topic, e.partition) }); i >= 0 {
				p.Member = &d.Members[i].ID
			}
			d.Partitions = append(d.Partitions, p)
		}
	}
	return failure
}

func (d groupDescription) print() error {
	if err := report("Group %s (%s) is %s, with %s. Node %d coordinates it.", d.Name, d.Type, d.State, plural(len(d.Members), "member"), d.Coordinator); err != nil {
		return err
	}
	members := table{{"MEMBER", "INSTANCE", "CLIENT", "HOST"}}
	for _, m := range d.Members {
		members = append(members, []any{m.ID, textCell(m.InstanceID), m.ClientID, m.Host})
	}
	partitions := table{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"}}
	for _, p := range d.Partitions {
		partitions = append(partitions, []any{p.Topic, p.Partition, offsetCell(p.Committed), offsetCell(p.End), offsetCell(p.Lag), textCell(p.Member)})
	}
	for _, rows := range []table{members, partitions} {
		if len(rows) == 1 {
			continue
		}
		if err := cmp.Or(report(""), rows.write(os.Stdout)); err != nil {
			return err
		}
	}
	return nil
}

func textCell(text *string) string {
	if text == nil {
		return "-"
	}
	return *text
}
