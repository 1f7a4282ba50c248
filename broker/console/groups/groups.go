// Package groups serves the console's calls that list, describe and reset groups, and collects the metrics of their lag.
package groups

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/console/client"
	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
	"millrace/broker/lag"
)

// API serves the calls about groups.
type API struct{ client.Client }

type groupRow struct {
	Name        string   `json:"name"`
	State       string   `json:"state"`
	Type        string   `json:"type"` // its rebalance protocol
	Coordinator int32    `json:"coordinator"`
	Members     int      `json:"members"` // or Unknown
	Topics      []string `json:"topics"`
	Lag         int64    `json:"lag"` // Unknown if that of any partition is
	// Counts are those of a share group, whose Lag is its backlog.
	Counts *admin.ShareCounts `json:"counts,omitempty"`
}

// listGroups lists those that some nodes coordinate, by name.
func (a API) listGroups(ctx context.Context, nodes []int32) ([]groupRow, []string) {
	answers, warnings := client.FromEach(ctx, nodes, func(ctx context.Context, node int32) (*kmsg.ListGroupsResponse, error) {
		response, err := client.Ask[*kmsg.ListGroupsResponse](ctx, a.Client, node, kmsg.NewPtrListGroupsRequest())
		if err != nil {
			return nil, err
		}
		return response, client.KafkaError(response.ErrorCode, nil, fmt.Sprintf("the groups of node %d", node))
	})
	var rows []groupRow
	for node, response := range answers {
		for _, g := range response.Groups {
			rows = append(rows, groupRow{Name: g.Group, State: g.GroupState, Type: g.GroupType, Coordinator: node, Topics: []string{}})
		}
	}
	slices.SortFunc(rows, func(a, b groupRow) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(rows, func(a, b groupRow) bool { return a.Name == b.Name }), warnings
}

// listAllGroups takes the nodes that are up, and warns if groups may be missing. ListGroups alone would not tell, since
// it says nothing of a partition without a leader.
func (a API) listAllGroups(ctx context.Context, nodes []int32) ([]groupRow, []string) {
	rows, warnings := a.listGroups(ctx, nodes)
	topic, partitions := a.OffsetsTopic()
	switch {
	case len(warnings) > 0:
		return rows, append(warnings, "groups may be missing, since not every node has listed its own")
	case partitions == 0:
		return rows, warnings
	}
	found, _ := a.StatsOfNodes(ctx, nodes, stats.Query{Topics: []string{topic}}) // a silent node counts as leading none
	if missing := partitions - client.LedPartitions(found, topic); missing > 0 {
		warnings = []string{fmt.Sprintf("groups may be missing: %d of the %d partitions of %s have no known leader", missing, partitions, topic)}
	}
	return rows, warnings
}

// describable keeps the groups that the user may describe. ListGroups also returns others to a user who may describe
// the cluster, and asking about those would fill the audit log with denials that the user never caused.
func (a API) describable(ctx context.Context, groups []groupRow) []groupRow {
	return slices.DeleteFunc(slices.Clone(groups), func(g groupRow) bool { return !a.Allows(ctx, acl.Describe, acl.Group, g.Name) })
}

// byCoordinator gives the nodes that coordinate some groups, and each one's share.
func byCoordinator(groups []groupRow) ([]int32, map[int32][]groupRow) {
	shares := map[int32][]groupRow{}
	for _, g := range groups {
		shares[g.Coordinator] = append(shares[g.Coordinator], g)
	}
	return slices.Sorted(maps.Keys(shares)), shares
}

type groupsReply struct {
	webapi.List[groupRow]
	Warnings []string `json:"warnings"`
	Partial  bool     `json:"partial"` // groups may be missing
}

// List lists a page of groups.
func (a API) List(ctx context.Context, r *http.Request) (reply groupsReply, err error) {
	nodes, err := a.LiveNodes(ctx)
	if err != nil {
		return reply, err
	}
	rows, warnings := a.listAllGroups(ctx, nodes)
	reply.Partial = len(warnings) > 0
	wanted, byLag := webapi.SearchFilter(r), r.URL.Query().Get("sort") == "lag"
	rows = slices.DeleteFunc(rows, func(g groupRow) bool { return !wanted(g.Name) })
	if byLag {
		warnings = append(warnings, a.addProgress(ctx, rows)...)
		slices.SortStableFunc(rows, func(a, b groupRow) int { return webapi.WorstFirst(a.Lag, b.Lag) })
	}
	webapi.ReverseIfAsked(r, rows)
	if reply.List, err = webapi.PageOf(r, rows); err != nil {
		return reply, err
	}
	if !byLag {
		warnings = append(warnings, a.addProgress(ctx, reply.Rows)...)
	}
	reply.Warnings = slices.Compact(warnings)
	return reply, nil
}

func (a API) addProgress(ctx context.Context, groups []groupRow) (warnings []string) {
	found := a.progressOf(ctx, a.describable(ctx, groups))
	for i := range groups {
		groups[i].addUp(found)
	}
	return found.warnings
}

func (g *groupRow) addUp(found progress) {
	g.Lag, g.Members = lag.Total(found.rows[g.Name]), stats.Unknown
	if described, known := found.members[g.Name]; known && !described.hidden {
		g.Members = len(described.members)
	}
	for _, row := range found.rows[g.Name] {
		g.Topics = append(g.Topics, row.Topic)
	}
	g.Topics = slices.Compact(g.Topics)
	if g.Type == shareType {
		g.Counts = new(found.sumOf(g.Name, found.rows[g.Name]))
	}
}

// countExisting leaves out of the members' counts those partitions which lag.ReadBy lists, and their topics lack.
func countExisting(members []member, offsets []offsetRow) {
	owned := map[string]int{}
	for _, row := range offsets {
		owned[row.Member]++
	}
	for i := range members {
		members[i].Partitions = owned[members[i].ID]
	}
}

// maxMembers is how many a group's page lists.
const maxMembers = 500

// offsetRow is how far a group has come in one partition. Each figure may be Unknown.
type offsetRow struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member"`

	// In a share group Committed is the start offset, and a partition may have several members.
	Members int                `json:"members"`
	Counts  *admin.ShareCounts `json:"counts,omitempty"`
}

type groupReply struct {
	groupRow
	MemberRows  []member               `json:"memberRows"`
	Uncommitted int                    `json:"uncommitted"` // partitions that count from their start
	PastEnd     int                    `json:"pastEnd"`     // partitions whose commit lies past their end
	Offsets     webapi.List[offsetRow] `json:"offsets"`
	Settings    []client.Setting       `json:"settings"` // the group's own; nil if the user may not see them
	Warnings    []string               `json:"warnings"`
}

// findGroup finds the coordinator with ListGroups, since FindCoordinator may create __consumer_offsets.
func (a API) findGroup(ctx context.Context, name string) (g groupRow, err error) {
	nodes, err := a.LiveNodes(ctx)
	if err != nil {
		return g, err
	}
	rows, warnings := a.listAllGroups(ctx, nodes)
	rows = slices.DeleteFunc(rows, func(g groupRow) bool { return g.Name != name })
	if len(rows) == 0 && len(warnings) > 0 {
		return g, webapi.Failf(http.StatusServiceUnavailable, "cannot find group %q: %s", name, warnings[0])
	}
	if len(rows) == 0 {
		return g, webapi.Failf(http.StatusNotFound, "group %q does not exist", name)
	}
	return rows[0], nil
}

// Describe gives a group's members and offsets.
func (a API) Describe(ctx context.Context, r *http.Request) (reply groupReply, err error) {
	name := r.URL.Query().Get("group")
	if allowed, err := a.May(ctx, acl.Describe, acl.Group, name); !allowed {
		return reply, cmp.Or(err, client.KafkaError(kerr.GroupAuthorizationFailed.Code, nil, fmt.Sprintf("group %q", name)))
	}
	g, err := a.findGroup(ctx, name)
	if err != nil {
		return reply, err
	}
	found := a.progressOf(ctx, []groupRow{g})
	members := found.members[name].members
	reply = groupReply{groupRow: g, Warnings: found.warnings}
	reply.MemberRows = append([]member{}, members[:min(len(members), maxMembers)]...)
	reply.addUp(found)
	reply.Settings = a.ownSettings(ctx, name)
	owners, ownerCounts := map[lag.Partition]string{}, map[lag.Partition]int{}
	for _, m := range members {
		for _, p := range m.owns {
			owners[p] = m.ID
			ownerCounts[p]++
		}
	}
	var offsets []offsetRow
	for _, row := range found.rows[name] {
		shown := offsetRow{row.Topic, row.Number, row.Committed, row.End, row.Lag, owners[row.Partition], ownerCounts[row.Partition], nil}
		if reply.Type == shareType {
			shown.Counts = new(found.sumOf(name, []lag.Row{row}))
		}
		offsets = append(offsets, shown)
		if row.Committed == lag.NoCommit {
			reply.Uncommitted++
		}
		if row.PastEnd() {
			reply.PastEnd++
		}
	}
	if reply.Type == streamsType && offsets != nil {
		countExisting(reply.MemberRows, offsets)
	}
	if _, known := found.rows[name]; !known && len(reply.Warnings) == 0 {
		reply.Warnings = []string{"the group's coordinator did not give its members and offsets"}
	}
	if r.URL.Query().Get("sort") == "lag" {
		slices.SortStableFunc(offsets, func(a, b offsetRow) int { return webapi.WorstFirst(a.Lag, b.Lag) })
	}
	webapi.ReverseIfAsked(r, offsets)
	reply.Offsets, err = webapi.PageOf(r, offsets)
	return reply, err
}
