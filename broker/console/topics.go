package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/acl"
	"millrace/broker/admin"
	"millrace/broker/console/client"
	"millrace/broker/console/stats"
	"millrace/broker/console/webapi"
)

type topicRow struct {
	stats.Usage
	Name            string   `json:"name"`
	Internal        bool     `json:"internal"`
	Partitions      int      `json:"partitions"`
	Replicas        int      `json:"replicas"`
	Leaderless      int      `json:"leaderless"`
	UnderReplicated int      `json:"underReplicated"`
	Traffic         readings `json:"traffic"` // nil if unknown

	placement []kmsg.MetadataResponseTopicPartition
}

type topicsReply struct {
	webapi.List[topicRow]
	Warnings []string `json:"warnings"`
}

// topicOrders put the largest, or the worst, first.
var topicOrders = map[string]func(topicRow) int64{
	"partitions": func(t topicRow) int64 { return int64(t.Partitions) },
	"records":    func(t topicRow) int64 { return t.Records },
	"size":       func(t topicRow) int64 { return t.Bytes },
	"health":     func(t topicRow) int64 { return int64(t.Leaderless)<<32 + int64(t.UnderReplicated) },
}

// topics lists a page of topics. It gets sizes only for that page, unless the list is sorted by them.
func (s *server) topics(ctx context.Context, r *http.Request) (reply topicsReply, err error) {
	l, err := s.FetchMetadata(ctx, nil)
	if err != nil {
		return reply, err
	}
	var rows []topicRow
	wanted := webapi.SearchFilter(r)
	for _, t := range l.Topics {
		if t.ErrorCode == 0 && wanted(*t.Topic) {
			rows = append(rows, summarise(t))
		}
	}
	order := r.URL.Query().Get("sort")
	if order == "records" || order == "size" {
		s.measure(ctx, l.Nodes, rows, false)
	}
	rank := topicOrders[order]
	if rank == nil {
		rank = func(t topicRow) int64 { // brokers' own topics come last
			if t.Internal {
				return 0
			}
			return 1
		}
	}
	slices.SortFunc(rows, func(a, b topicRow) int {
		return cmp.Or(webapi.WorstFirst(rank(a), rank(b)), cmp.Compare(a.Name, b.Name))
	})
	webapi.ReverseIfAsked(r, rows)
	if reply.List, err = webapi.PageOf(r, rows); err == nil {
		reply.Warnings = s.measure(ctx, l.Nodes, reply.Rows, r.URL.Query().Has("cache"))
	}
	return reply, err
}

func summarise(t kmsg.MetadataResponseTopic) topicRow {
	row := topicRow{Name: *t.Topic, Internal: t.IsInternal, Partitions: len(t.Partitions), placement: t.Partitions}
	for _, p := range t.Partitions {
		row.Replicas = max(row.Replicas, len(p.Replicas))
		if p.Leader == client.NoLeader {
			row.Leaderless++
		} else if len(p.ISR) < len(p.Replicas) {
			row.UnderReplicated++
		}
	}
	return row
}

// measure fills in the rows' usage and traffic. Sizes and traffic need DESCRIBE on the cluster, as DescribeLogDirs and /metrics do.
func (s *server) measure(ctx context.Context, nodes []int32, rows []topicRow, cache bool) (warnings []string) {
	sized := s.AllowsOnCluster(ctx, acl.Describe)
	request := stats.Query{Cache: cache && sized, TopicTraffic: sized}
	for _, row := range rows {
		request.Topics = append(request.Topics, row.Name)
	}
	found, warnings := s.StatsOfNodes(ctx, nodes, request)
	answered := func(node int32) bool {
		_, ok := found[node]
		return ok
	}
	silent := func(node int32) bool { return slices.Contains(nodes, node) && !answered(node) }
	for i := range rows {
		var sum stats.Usage
		for _, f := range found {
			sum.Add(f.Topics[rows[i].Name])
		}
		// The sum over some of the partitions would pass for the topic's.
		if client.LedPartitions(found, rows[i].Name) != rows[i].Partitions {
			sum.Records, sum.Lag = stats.Unknown, stats.Unknown
		} else {
			rows[i].Traffic = topicTraffic(found, nodes, rows[i])
		}
		for _, p := range rows[i].placement {
			if !slices.ContainsFunc(p.Replicas, answered) || slices.ContainsFunc(p.Replicas, silent) {
				sum.Bytes, sum.Cached = stats.Unknown, stats.Unknown
			}
		}
		if !sized {
			sum.Bytes, sum.Cached, sum.Lag = stats.Unknown, stats.Unknown, stats.Unknown
		}
		sum.Remote = sum.Remote.Covering(rows[i].Partitions, sized)
		rows[i].Usage = sum
	}
	return warnings
}

type replicaRow struct {
	Node   int32 `json:"node"`
	InSync bool  `json:"inSync"`
	Down   bool  `json:"down"`
	Lag    int64 `json:"lag"`
}

// partitionRow's figures are those of the leader.
type partitionRow struct {
	Partition int32              `json:"partition"`
	Leader    int32              `json:"leader"`
	Replicas  []replicaRow       `json:"replicas"`
	Start     int64              `json:"start"`
	End       int64              `json:"end"`
	Bytes     int64              `json:"bytes"`
	Cached    int64              `json:"cached"`
	Remote    *stats.RemoteUsage `json:"remote,omitempty"`
}

type partitionsReply struct {
	webapi.List[partitionRow]
	Warnings []string        `json:"warnings"`
	Topic    topicRow        `json:"topic"`              // of all its partitions
	Schedule *admin.Schedule `json:"schedule,omitempty"` // of the page's partitions
}

func (s *server) partitions(ctx context.Context, r *http.Request) (reply partitionsReply, err error) {
	topic := r.URL.Query().Get("topic")
	t, nodes, err := s.DescribeTopic(ctx, topic)
	if err != nil {
		return reply, err
	}
	shown, err := webapi.PageOf(r, t.Partitions)
	if err != nil {
		return reply, err
	}
	sized := s.AllowsOnCluster(ctx, acl.Describe)
	request := stats.Query{Topics: []string{topic}, Cache: sized}
	for _, p := range shown.Rows {
		request.Partitions = append(request.Partitions, p.Partition)
	}
	whole := []topicRow{summarise(t)}
	var measuring sync.WaitGroup // at the same time, so that a silent node is waited for once
	measuring.Go(func() { s.measure(ctx, nodes, whole, false) })
	found, warnings := s.StatsOfNodes(ctx, nodes, request)
	measuring.Wait()
	reply = partitionsReply{Warnings: warnings, Topic: whole[0]}
	reply.Page, reply.Size, reply.Total = shown.Page, shown.Size, shown.Total
	if reply.Schedule, err = s.node.Schedule(ctx, topic); err != nil { // DescribeTopic has checked the right to describe the topic
		return reply, err
	}
	if reply.Schedule != nil {
		reply.Schedule.Partitions = slices.DeleteFunc(reply.Schedule.Partitions, func(p admin.SchedulePartition) bool {
			return !slices.Contains(request.Partitions, p.Partition)
		})
	}
	for _, p := range shown.Rows {
		row := partitionRow{
			Partition: p.Partition, Leader: p.Leader, Start: stats.Unknown, End: stats.Unknown, Bytes: stats.Unknown, Cached: stats.Unknown,
		}
		leader, heard := found[p.Leader].Replicas[p.Partition]
		if leader.Leads {
			row.Start, row.End = leader.Start, leader.End
		}
		if heard && sized {
			row.Bytes, row.Cached = leader.Bytes, leader.Cached
		}
		var all stats.Usage
		for _, f := range found {
			all.Add(f.Replicas[p.Partition].Usage)
		}
		row.Remote = all.Remote.Covering(1, sized)
		for _, node := range p.Replicas {
			behind, known := leader.Behind[node]
			if !known || !sized {
				behind = stats.Unknown
			}
			row.Replicas = append(row.Replicas, replicaRow{node, slices.Contains(p.ISR, node), slices.Contains(p.OfflineReplicas, node), behind})
		}
		reply.Rows = append(reply.Rows, row)
	}
	return reply, nil
}

func (s *server) topicSettings(ctx context.Context, r *http.Request) ([]client.Setting, error) {
	topic := r.URL.Query().Get("topic")
	if err := client.CheckTopicName(topic); err != nil {
		return nil, err
	}
	resource := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	request := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{resource}}
	response, err := client.Ask[*kmsg.DescribeConfigsResponse](ctx, s.Client, s.Self(), request)
	if err != nil {
		return nil, err
	}
	rows, described := []client.Setting{}, response.Resources[0]
	for _, c := range described.Configs {
		rows = append(rows, client.Setting{Name: c.Name, Value: c.Value, Own: c.Source == kmsg.ConfigSourceDynamicTopicConfig})
	}
	slices.SortFunc(rows, func(a, b client.Setting) int { return cmp.Compare(a.Name, b.Name) })
	return rows, client.KafkaError(described.ErrorCode, described.ErrorMessage, client.TopicSubject(topic))
}
