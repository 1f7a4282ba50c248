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
)

type groupRow struct {
	Name        string   `json:"name"`
	State       string   `json:"state"`
	Type        string   `json:"type"` // its rebalance protocol
	Coordinator int32    `json:"coordinator"`
	Members     int      `json:"members"`
	Topics      []string `json:"topics"`
	Lag         int64    `json:"lag"` // Unknown if that of any partition is
}

// listGroups lists those that some nodes coordinate, by name.
func (s *server) listGroups(ctx context.Context, nodes []int32) ([]groupRow, []string) {
	answers, warnings := fromEach(ctx, nodes, func(ctx context.Context, node int32) (*kmsg.ListGroupsResponse, error) {
		response, err := ask[*kmsg.ListGroupsResponse](ctx, s, node, kmsg.NewPtrListGroupsRequest())
		if err != nil {
			return nil, err
		}
		return response, refusal(response.ErrorCode, nil, fmt.Sprintf("the groups of node %d", node))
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

// describable leaves out the groups that are listed only by a right on the cluster. To ask about those
// would fill the audit log with denials of what the user never asked for.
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
}

func (s *server) groups(ctx context.Context, r *http.Request) (reply groupsReply, err error) {
	nodes, err := s.liveNodes(ctx)
	if err != nil {
		return reply, err
	}
	rows, warnings := s.listGroups(ctx, nodes)
	wanted, byLag := searched(r), r.URL.Query().Get("sort") == "lag"
	rows = slices.DeleteFunc(rows, func(g groupRow) bool { return !wanted(g.Name) })
	if byLag {
		warnings = append(warnings, s.addLag(ctx, rows)...)
		slices.SortStableFunc(rows, func(a, b groupRow) int { return cmp.Compare(b.Lag, a.Lag) })
	}
	if reply.page, err = pageOf(r, rows); err != nil {
		return reply, err
	}
	if !byLag {
		warnings = append(warnings, s.addLag(ctx, reply.Rows)...)
	}
	members, more := s.membersOf(ctx, s.describable(ctx, reply.Rows))
	for i := range reply.Rows {
		reply.Rows[i].Members = len(members[reply.Rows[i].Name])
	}
	reply.Warnings = slices.Compact(append(warnings, more...))
	return reply, nil
}

func (s *server) addLag(ctx context.Context, groups []groupRow) (warnings []string) {
	all, warnings := s.progressOf(ctx, s.describable(ctx, groups))
	for i := range groups {
		offsets, known := all[groups[i].Name]
		groups[i].addUp(offsets, known)
	}
	return warnings
}

func (g *groupRow) addUp(offsets []progress, known bool) {
	for _, p := range offsets {
		g.Lag, g.Topics, known = g.Lag+p.Lag, append(g.Topics, p.Topic), known && p.Lag != Unknown
	}
	if g.Topics = slices.Compact(g.Topics); !known {
		g.Lag = Unknown
	}
}

type member struct {
	ID         string `json:"id"`
	Client     string `json:"client"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
	owns       []place
}

func (m *member) assign(topic string, partitions []int32) {
	for _, p := range partitions {
		m.owns = append(m.owns, place{topic, p})
	}
	m.Partitions = len(m.owns)
}

func (s *server) membersOf(ctx context.Context, groups []groupRow) (map[string][]member, []string) {
	nodes, shares := byCoordinator(groups)
	answers, warnings := fromEach(ctx, nodes, func(ctx context.Context, node int32) (map[string][]member, error) {
		var classic, modern []string
		for _, g := range shares[node] {
			if g.Type == "consumer" {
				modern = append(modern, g.Name)
			} else {
				classic = append(classic, g.Name)
			}
		}
		members := map[string][]member{}
		return members, cmp.Or(s.describeClassic(ctx, node, classic, members), s.describeModern(ctx, node, modern, members))
	})
	all := map[string][]member{}
	for _, members := range answers {
		maps.Copy(all, members)
	}
	return all, warnings
}

func (s *server) describeClassic(ctx context.Context, node int32, groups []string, into map[string][]member) error {
	if groups == nil {
		return nil
	}
	response, err := ask[*kmsg.DescribeGroupsResponse](ctx, s, node, &kmsg.DescribeGroupsRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		for _, described := range g.Members {
			m := member{ID: described.MemberID, Client: described.ClientID, Host: described.ClientHost}
			var assignment kmsg.ConsumerMemberAssignment
			if g.ProtocolType == "consumer" && assignment.ReadFrom(described.MemberAssignment) == nil {
				for _, t := range assignment.Topics {
					m.assign(t.Topic, t.Partitions)
				}
			}
			into[g.Group] = append(into[g.Group], m)
		}
	}
	return nil
}

func (s *server) describeModern(ctx context.Context, node int32, groups []string, into map[string][]member) error {
	if groups == nil {
		return nil
	}
	response, err := ask[*kmsg.ConsumerGroupDescribeResponse](ctx, s, node, &kmsg.ConsumerGroupDescribeRequest{Groups: groups})
	if err != nil {
		return err
	}
	for _, g := range response.Groups {
		for _, described := range g.Members {
			m := member{ID: described.MemberID, Client: described.ClientID, Host: described.ClientHost}
			for _, t := range described.Assignment.TopicPartitions {
				m.assign(t.Topic, t.Partitions)
			}
			into[g.Group] = append(into[g.Group], m)
		}
	}
	return nil
}

// maxMembers is how many a group's page lists.
const maxMembers = 500

type groupReply struct {
	groupRow
	MemberRows  []member       `json:"memberRows"`
	Uncommitted int            `json:"uncommitted"` // assigned partitions that have no offset
	Offsets     page[progress] `json:"offsets"`
	Warnings    []string       `json:"warnings"`
}

// group finds the coordinator from the lists, since FindCoordinator may create a topic.
func (s *server) group(ctx context.Context, r *http.Request) (reply groupReply, err error) {
	name := r.URL.Query().Get("group")
	if allowed, err := s.May(ctx, acl.Describe, acl.Group, name); !allowed {
		return reply, cmp.Or(err, refusal(kerr.GroupAuthorizationFailed.Code, nil, fmt.Sprintf("group %q", name)))
	}
	nodes, err := s.liveNodes(ctx)
	if err != nil {
		return reply, err
	}
	rows, warnings := s.listGroups(ctx, nodes)
	if rows = slices.DeleteFunc(rows, func(g groupRow) bool { return g.Name != name }); len(rows) == 0 && len(warnings) > 0 {
		return reply, failf(http.StatusServiceUnavailable, "cannot find group %q: %s", name, warnings[0])
	} else if len(rows) == 0 {
		return reply, failf(http.StatusNotFound, "group %q does not exist", name)
	}
	all, offsetWarnings := s.progressOf(ctx, rows)
	described, memberWarnings := s.membersOf(ctx, rows)
	offsets, known := all[name]
	members := described[name]
	owners := map[place]string{}
	for _, m := range members {
		for _, p := range m.owns {
			owners[p] = m.ID
		}
	}
	for i, p := range offsets {
		at := place{p.Topic, p.Partition}
		offsets[i].Member = owners[at]
		delete(owners, at)
	}
	reply = groupReply{groupRow: rows[0], MemberRows: append([]member{}, members[:min(len(members), maxMembers)]...)}
	reply.Members, reply.Warnings = len(members), slices.Compact(append(offsetWarnings, memberWarnings...))
	if reply.addUp(offsets, known); known {
		reply.Uncommitted = len(owners)
	}
	if r.URL.Query().Get("sort") == "lag" {
		slices.SortStableFunc(offsets, func(a, b progress) int { return cmp.Compare(b.Lag, a.Lag) })
	}
	reply.Offsets, err = pageOf(r, offsets)
	return reply, err
}
