package groups

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/console/client"
	"millrace/broker/lag"
)

const shareType = "share"

func isShare(g groupRow) bool { return g.Type == shareType }

// backlogsOf gives share groups' start offsets as commits, and their backlogs as lag. It leaves out a group whose
// coordinator does not answer, and the topics that the user may not describe.
func (a API) backlogsOf(ctx context.Context, groups []groupRow) (map[string][]lag.Row, []string) {
	type answer = []kmsg.DescribeShareGroupOffsetsResponseGroup
	nodes, byNode := byCoordinator(groups)
	answers, warnings := client.FromEach(ctx, nodes, func(ctx context.Context, node int32) (all answer, _ error) {
		for chunk := range slices.Chunk(byNode[node], groupsPerRequest) {
			request := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
			for _, g := range chunk {
				request.Groups = append(request.Groups, kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: g.Name})
			}
			response, err := client.Ask[*kmsg.DescribeShareGroupOffsetsResponse](ctx, a.Client, node, request)
			if err != nil {
				return nil, err
			}
			all = append(all, response.Groups...)
		}
		return all, nil
	})
	backlogs := map[string][]lag.Row{}
	for _, g := range slices.Concat(slices.Collect(maps.Values(answers))...) {
		var rows []lag.Row
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					p.StartOffset, p.Lag = lag.NoCommit, lag.Unknown
				}
				rows = append(rows, lag.Row{
					Partition: lag.Partition{Topic: t.Topic, Number: p.Partition}, Log: lag.Log{Start: lag.Unknown, End: lag.Unknown},
					Committed: p.StartOffset, Lag: p.Lag,
				})
			}
		}
		slices.SortFunc(rows, func(a, b lag.Row) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Number, b.Number)) })
		if g.ErrorCode == 0 {
			backlogs[g.GroupID] = rows
		}
	}
	return backlogs, warnings
}

func (a API) countsOf(ctx context.Context, backlogs map[string][]lag.Row) map[admin.SharePartition]admin.ShareCounts {
	var partitions []admin.SharePartition
	for group, rows := range backlogs {
		for _, row := range rows {
			partitions = append(partitions, admin.SharePartition{Group: group, Topic: row.Topic, Partition: row.Number})
		}
	}
	counts := map[admin.SharePartition]admin.ShareCounts{}
	for i, c := range a.ShareCounts(ctx, partitions) {
		counts[partitions[i]] = c
	}
	return counts
}

// sumOf adds up the counts of some rows of a share group. Like its lag, they are unknown if there are no rows.
func (p progress) sumOf(group string, rows []lag.Row) (sum admin.ShareCounts) {
	if len(rows) == 0 {
		return admin.UnknownShareCounts
	}
	for _, row := range rows {
		sum.Add(p.counts[admin.SharePartition{Group: group, Topic: row.Topic, Partition: row.Number}])
	}
	return sum
}

// ownSettings returns the settings that a group overrides, or nil if they cannot be had.
func (a API) ownSettings(ctx context.Context, group string) []client.Setting {
	if !a.Allows(ctx, acl.DescribeConfigs, acl.Group, group) {
		return nil
	}
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}}
	response, err := client.Ask[*kmsg.DescribeConfigsResponse](ctx, a.Client, a.Self(), request)
	if err != nil || response.Resources[0].ErrorCode != 0 {
		return nil
	}
	rows := []client.Setting{}
	for _, setting := range response.Resources[0].Configs {
		if setting.Source == kmsg.ConfigSourceGroupConfig {
			rows = append(rows, client.Setting{Name: setting.Name, Value: setting.Value, Own: true})
		}
	}
	return rows
}
