package groups

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/console/client"
	"millrace/broker/lag"
)

// groupsPerRequest keeps a request about groups within its frame, even with names of the greatest length.
const groupsPerRequest = 50

// progress is what the nodes said of some groups. Each map leaves out a group for which they did not say.
type progress struct {
	members  memberships
	rows     map[string][]lag.Row
	counts   map[admin.SharePartition]admin.ShareCounts
	warnings []string
}

// progressOf counts only the topics that the user may describe.
func (a API) progressOf(ctx context.Context, groups []groupRow) progress {
	members, memberWarnings := a.membersOf(ctx, groups)
	committed, commitWarnings := a.committedBy(ctx, slices.DeleteFunc(slices.Clone(groups), isShare))
	known, topics := map[string]lag.Group{}, map[string]bool{}
	byTask := map[string]bool{}
	for _, g := range groups {
		byTask[g.Name] = g.Type == streamsType
	}
	for name, offsets := range committed {
		described, found := members[name]
		if !found {
			continue
		}
		g := lag.Group{Committed: offsets, ByTask: byTask[name]}
		for _, m := range described.members {
			g.Assigned = append(g.Assigned, m.owns...)
		}
		g.Assigned = slices.DeleteFunc(g.Assigned, func(p lag.Partition) bool {
			return !a.Allows(ctx, acl.Describe, acl.Topic, p.Topic)
		})
		for _, topic := range g.Topics() {
			topics[topic] = true
		}
		known[name] = g
	}
	logs, logWarnings := a.logsOf(ctx, topics)
	rows := map[string][]lag.Row{}
	for name, g := range known {
		rows[name] = g.Measure(logs)
	}
	backlogs, shareWarnings := a.backlogsOf(ctx, slices.DeleteFunc(slices.Clone(groups), func(g groupRow) bool { return !isShare(g) }))
	maps.Copy(rows, backlogs)
	warnings := slices.Concat(memberWarnings, commitWarnings, logWarnings, shareWarnings)
	slices.Sort(warnings)
	return progress{members, rows, a.countsOf(ctx, backlogs), slices.Compact(warnings)}
}

// logsOf gives the start and the end of every partition of some topics.
func (a API) logsOf(ctx context.Context, topics map[string]bool) (map[string][]lag.Log, []string) {
	// A member may be assigned any name, and one that is too long would fail the request for all.
	names := slices.DeleteFunc(slices.Collect(maps.Keys(topics)), func(name string) bool { return client.CheckTopicName(name) != nil })
	if len(names) == 0 {
		return nil, nil
	}
	l, err := a.FetchMetadata(ctx, names)
	if err != nil {
		return nil, []string{err.Error()}
	}
	leaders, logs := map[client.Partition]int32{}, map[string][]lag.Log{}
	for _, t := range l.Topics {
		if !topics[*t.Topic] {
			continue
		}
		logs[*t.Topic] = make([]lag.Log, len(t.Partitions))
		for _, p := range t.Partitions {
			leaders[client.Partition{Topic: *t.Topic, Number: p.Partition}] = p.Leader
		}
	}
	starts, startWarnings := a.OffsetsAt(ctx, leaders, client.Earliest, client.ReadUncommitted)
	// A leader that was silent is not waited for a second time.
	maps.DeleteFunc(leaders, func(at client.Partition, _ int32) bool {
		_, answered := starts[at]
		return !answered
	})
	ends, endWarnings := a.OffsetsAt(ctx, leaders, client.Latest, client.ReadUncommitted)
	for topic, partitions := range logs {
		for number := range partitions {
			at := client.Partition{Topic: topic, Number: int32(number)}
			partitions[number] = lag.Log{Start: lag.Unknown, End: lag.Unknown}
			if end, answered := ends[at]; answered {
				partitions[number] = lag.Log{Start: starts[at], End: end}
			}
		}
	}
	return logs, append(startWarnings, endWarnings...)
}

// committedBy leaves out a group unless it gets all of its offsets.
func (a API) committedBy(ctx context.Context, groups []groupRow) (map[string]map[lag.Partition]int64, []string) {
	nodes, shares := byCoordinator(groups)
	answers, warnings := client.FromEach(ctx, nodes, func(ctx context.Context, node int32) (all []kmsg.OffsetFetchResponseGroup, _ error) {
		for chunk := range slices.Chunk(shares[node], groupsPerRequest) {
			request := kmsg.NewPtrOffsetFetchRequest()
			for _, g := range chunk {
				request.Groups = append(request.Groups, kmsg.OffsetFetchRequestGroup{Group: g.Name, MemberEpoch: -1})
			}
			response, err := client.Ask[*kmsg.OffsetFetchResponse](ctx, a.Client, node, request)
			if err != nil {
				return nil, err
			}
			all = append(all, response.Groups...)
		}
		return all, nil
	})
	all := map[string]map[lag.Partition]int64{}
	for _, g := range slices.Concat(slices.Collect(maps.Values(answers))...) {
		offsets, whole := map[lag.Partition]int64{}, g.ErrorCode == 0
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				whole = whole && p.ErrorCode == 0
				if p.Offset >= 0 {
					offsets[lag.Partition{Topic: t.Topic, Number: p.Partition}] = p.Offset
				}
			}
		}
		if whole {
			all[g.Group] = offsets
		}
	}
	return all, warnings
}
