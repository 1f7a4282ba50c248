package console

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
	"millrace/broker/lag"
)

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
func (s *server) listGroups(ctx context.Context, nodes []int32) ([]groupRow, []string) {
	answers, warnings := fromEach(ctx, nodes, func(ctx context.Context, node int32) (*kmsg.ListGroupsResponse, error) {
		response, err := ask[*kmsg.ListGroupsResponse](ctx, s, node, kmsg.NewPtrListGroupsRequest())
		if err != nil {
			return nil, err
		}
		return response, kafkaError(response.ErrorCode, nil, fmt.Sprintf("the groups of node %d", node))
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
func (s *server) listAllGroups(ctx context.Context, nodes []int32) ([]groupRow, []string) {
	rows, warnings := s.listGroups(ctx, nodes)
	topic, partitions := s.OffsetsTopic()
	switch {
	case len(warnings) > 0:
		return rows, append(warnings, "groups may be missing, since not every node has listed its own")
	case partitions == 0:
		return rows, warnings
	}
	found, _ := s.statsOfNodes(ctx, nodes, StatsQuery{Topics: []string{topic}}) // a silent node counts as leading none
	if missing := partitions - ledPartitions(found, topic); missing > 0 {
		warnings = []string{fmt.Sprintf("groups may be missing: %d of the %d partitions of %s have no known leader", missing, partitions, topic)}
	}
	return rows, warnings
}

// describable keeps the groups that the user may describe. ListGroups also returns others to a user who may describe
// the cluster, and asking about those would fill the audit log with denials that the user never caused.
func (s *server) describable(ctx context.Context, groups []groupRow) []groupRow {
	return slices.DeleteFunc(slices.Clone(groups), func(g groupRow) bool { return !s.Allows(ctx, acl.Describe, acl.Group, g.Name) })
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
	page[groupRow]
	Warnings []string `json:"warnings"`
	Partial  bool     `json:"partial"` // groups may be missing
}

func (s *server) groups(ctx context.Context, r *http.Request) (reply groupsReply, err error) {
	nodes, err := s.liveNodes(ctx)
	if err != nil {
		return reply, err
	}
	rows, warnings := s.listAllGroups(ctx, nodes)
	reply.Partial = len(warnings) > 0
	wanted, byLag := searchFilter(r), r.URL.Query().Get("sort") == "lag"
	rows = slices.DeleteFunc(rows, func(g groupRow) bool { return !wanted(g.Name) })
	if byLag {
		warnings = append(warnings, s.addProgress(ctx, rows)...)
		slices.SortStableFunc(rows, func(a, b groupRow) int { return worstFirst(a.Lag, b.Lag) })
	}
	reverseIfAsked(r, rows)
	if reply.page, err = pageOf(r, rows); err != nil {
		return reply, err
	}
	if !byLag {
		warnings = append(warnings, s.addProgress(ctx, reply.Rows)...)
	}
	reply.Warnings = slices.Compact(warnings)
	return reply, nil
}

func (s *server) addProgress(ctx context.Context, groups []groupRow) (warnings []string) {
	found := s.progressOf(ctx, s.describable(ctx, groups))
	for i := range groups {
		groups[i].addUp(found)
	}
	return found.warnings
}

func (g *groupRow) addUp(found progress) {
	g.Lag, g.Members = lag.Total(found.rows[g.Name]), Unknown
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

type member struct {
	ID         string `json:"id"`
	Client     string `json:"client"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
	owns       []lag.Partition
}

func (m *member) assign(topic string, partitions []int32) {
	for _, p := range partitions {
		m.owns = append(m.owns, lag.Partition{Topic: topic, Number: p})
	}
	m.Partitions = len(m.owns)
}

type membership struct {
	members []member
	hidden  bool // from a user who may not describe all of the group's topics
}

// membersOf leaves out a group whose coordinator does not describe it.
func (s *server) membersOf(ctx context.Context, groups []groupRow) (map[string]membership, []string) {
	nodes, shares := byCoordinator(groups)
	answers, warnings := fromEach(ctx, nodes, func(ctx context.Context, node int32) (map[string]membership, error) {
		members := map[string]membership{}
		var classic, consumer, share, streams []string
		for _, g := range shares[node] {
			switch {
			case g.State == "Empty":
				members[g.Name] = membership{}
			case g.Type == "consumer":
				consumer = append(consumer, g.Name)
			case g.Type == shareType:
				share = append(share, g.Name)
			case g.Type == streamsType:
				streams = append(streams, g.Name)
			default:
				classic = append(classic, g.Name)
			}
		}
		for chunk := range slices.Chunk(classic, groupsPerRequest) {
			if err := s.describeClassicGroups(ctx, node, chunk, members); err != nil {
				return nil, err
			}
		}
		for chunk := range slices.Chunk(consumer, groupsPerRequest) {
			if err := s.describeConsumerGroups(ctx, node, chunk, members); err != nil {
				return nil, err
			}
		}
		for chunk := range slices.Chunk(share, groupsPerRequest) {
			if err := s.describeShareGroups(ctx, node, chunk, members); err != nil {
				return nil, err
			}
		}
		for chunk := range slices.Chunk(streams, groupsPerRequest) {
			if err := s.describeStreamsGroups(ctx, node, chunk, members); err != nil {
				return nil, err
			}
		}
		return members, nil
	})
	all := map[string]membership{}
	for _, members := range answers {
		maps.Copy(all, members)
	}
	return all, warnings
}

func (s *server) describeClassicGroups(ctx context.Context, node int32, groups []string, into map[string]membership) error {
	response, err := ask[*kmsg.DescribeGroupsResponse](ctx, s, node, &kmsg.DescribeGroupsRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		var members []member
		for _, described := range g.Members {
			m := member{ID: described.MemberID, Client: described.ClientID, Host: described.ClientHost}
			var assignment kmsg.ConsumerMemberAssignment
			if g.ProtocolType == "consumer" && assignment.ReadFrom(described.MemberAssignment) == nil {
				for _, t := range assignment.Topics {
					m.assign(t.Topic, t.Partitions)
				}
			}
			members = append(members, m)
		}
		if g.ErrorCode == 0 {
			into[g.Group] = membership{members: members}
		}
	}
	return nil
}

func (s *server) describeConsumerGroups(ctx context.Context, node int32, groups []string, into map[string]membership) error {
	response, err := ask[*kmsg.ConsumerGroupDescribeResponse](ctx, s, node, &kmsg.ConsumerGroupDescribeRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		var members []member
		for _, described := range g.Members {
			m := member{ID: described.MemberID, Client: described.ClientID, Host: described.ClientHost}
			for _, t := range described.Assignment.TopicPartitions {
				m.assign(t.Topic, t.Partitions)
			}
			members = append(members, m)
		}
		if hidden := g.ErrorCode == kerr.TopicAuthorizationFailed.Code; g.ErrorCode == 0 || hidden {
			into[g.Group] = membership{members, hidden}
		}
	}
	return nil
}

const streamsType = "streams"

func (s *server) describeStreamsGroups(ctx context.Context, node int32, groups []string, into map[string]membership) error {
	response, err := ask[*kmsg.StreamsGroupDescribeResponse](ctx, s, node, &kmsg.StreamsGroupDescribeRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		var members []member
		for _, m := range g.Members {
			owns := lag.ReadBy(m.Assignment.ActiveTasks, g.Topology)
			members = append(members, member{m.MemberID, m.ClientID, m.ClientHost, len(owns), owns})
		}
		if hidden := g.ErrorCode == kerr.TopicAuthorizationFailed.Code; g.ErrorCode == 0 || hidden {
			into[g.Group] = membership{members, hidden}
		}
	}
	return nil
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
	MemberRows  []member        `json:"memberRows"`
	Uncommitted int             `json:"uncommitted"` // partitions that count from their start
	PastEnd     int             `json:"pastEnd"`     // partitions whose commit lies past their end
	Offsets     page[offsetRow] `json:"offsets"`
	Settings    []settingRow    `json:"settings"` // the group's own; nil if the user may not see them
	Warnings    []string        `json:"warnings"`
}

// findGroup finds the coordinator with ListGroups, since FindCoordinator may create __consumer_offsets.
func (s *server) findGroup(ctx context.Context, name string) (g groupRow, err error) {
	nodes, err := s.liveNodes(ctx)
	if err != nil {
		return g, err
	}
	rows, warnings := s.listAllGroups(ctx, nodes)
	rows = slices.DeleteFunc(rows, func(g groupRow) bool { return g.Name != name })
	if len(rows) == 0 && len(warnings) > 0 {
		return g, failf(http.StatusServiceUnavailable, "cannot find group %q: %s", name, warnings[0])
	}
	if len(rows) == 0 {
		return g, failf(http.StatusNotFound, "group %q does not exist", name)
	}
	return rows[0], nil
}

func (s *server) group(ctx context.Context, r *http.Request) (reply groupReply, err error) {
	name := r.URL.Query().Get("group")
	if allowed, err := s.May(ctx, acl.Describe, acl.Group, name); !allowed {
		return reply, cmp.Or(err, kafkaError(kerr.GroupAuthorizationFailed.Code, nil, fmt.Sprintf("group %q", name)))
	}
	g, err := s.findGroup(ctx, name)
	if err != nil {
		return reply, err
	}
	found := s.progressOf(ctx, []groupRow{g})
	members := found.members[name].members
	reply = groupReply{groupRow: g, Warnings: found.warnings}
	reply.MemberRows = append([]member{}, members[:min(len(members), maxMembers)]...)
	reply.addUp(found)
	reply.Settings = s.ownSettings(ctx, name)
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
		slices.SortStableFunc(offsets, func(a, b offsetRow) int { return worstFirst(a.Lag, b.Lag) })
	}
	reverseIfAsked(r, offsets)
	reply.Offsets, err = pageOf(r, offsets)
	return reply, err
}
