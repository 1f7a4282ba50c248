package group

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// PartitionOf is the partition of __consumer_offsets that holds a group: the same as in Kafka.
func PartitionOf(groupID string, partitions int32) int32 {
	hash := int32(javaHash(groupID))
	return max(hash, -hash, 0) % partitions
}

// Part is the share of a request that falls to one partition.
type Part struct {
	Partition int32
	Request   kmsg.Request
}

// Split divides a request among the partitions that hold its groups. ListGroups goes to all.
func Split(request kmsg.Request, partitions int32) []Part {
	self := func(id string) string { return id }
	switch r := request.(type) {
	case *kmsg.ListGroupsRequest:
		parts := make([]Part, partitions)
		for p := range partitions {
			parts[p] = Part{p, r}
		}
		return parts
	case *kmsg.DescribeGroupsRequest:
		return divide(r.Groups, self, partitions, func(ids []string) kmsg.Request { part := *r; part.Groups = ids; return &part })
	case *kmsg.ConsumerGroupDescribeRequest:
		return divide(r.Groups, self, partitions, func(ids []string) kmsg.Request { part := *r; part.Groups = ids; return &part })
	case *kmsg.DeleteGroupsRequest:
		return divide(r.Groups, self, partitions, func(ids []string) kmsg.Request { part := *r; part.Groups = ids; return &part })
	case *kmsg.OffsetFetchRequest:
		if r.Version >= 8 {
			return divide(r.Groups, func(g fetchGroup) string { return g.Group }, partitions,
				func(groups []fetchGroup) kmsg.Request { part := *r; part.Groups = groups; return &part })
		}
	}
	return []Part{{PartitionOf(IDOf(request), partitions), request}}
}

// IDOf is the group that a request is about, or empty for a request that can name several.
func IDOf(request kmsg.Request) string {
	switch r := request.(type) {
	case *kmsg.OffsetFetchRequest:
		return r.Group
	case *kmsg.JoinGroupRequest:
		return r.Group
	case *kmsg.SyncGroupRequest:
		return r.Group
	case *kmsg.HeartbeatRequest:
		return r.Group
	case *kmsg.LeaveGroupRequest:
		return r.Group
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return r.Group
	case *kmsg.OffsetCommitRequest:
		return r.Group
	case *kmsg.TxnOffsetCommitRequest:
		return r.Group
	case *kmsg.OffsetDeleteRequest:
		return r.Group
	}
	return ""
}

func divide[G any](groups []G, idOf func(G) string, partitions int32, build func([]G) kmsg.Request) []Part {
	shares := map[int32][]G{}
	for _, g := range groups {
		p := PartitionOf(idOf(g), partitions)
		shares[p] = append(shares[p], g)
	}
	return each(slices.Sorted(maps.Keys(shares)), func(p int32) Part { return Part{p, build(shares[p])} })
}

// Merge joins the responses to a request's parts.
func Merge(request kmsg.Request, responses []kmsg.Response) kmsg.Response {
	if _, list := request.(*kmsg.ListGroupsRequest); len(responses) == 1 && !list {
		return responses[0]
	}
	merged := request.ResponseKind()
	for _, response := range responses {
		switch m := merged.(type) {
		case *kmsg.ListGroupsResponse:
			part := response.(*kmsg.ListGroupsResponse)
			if part.ErrorCode != 0 && part.ErrorCode != kerr.NotCoordinator.Code {
				return part // a list with groups missing must not pass for whole
			}
			m.Groups = append(m.Groups, part.Groups...)
		case *kmsg.DescribeGroupsResponse:
			m.Groups = append(m.Groups, response.(*kmsg.DescribeGroupsResponse).Groups...)
		case *kmsg.ConsumerGroupDescribeResponse:
			m.Groups = append(m.Groups, response.(*kmsg.ConsumerGroupDescribeResponse).Groups...)
		case *kmsg.DeleteGroupsResponse:
			m.Groups = append(m.Groups, response.(*kmsg.DeleteGroupsResponse).Groups...)
		case *kmsg.OffsetFetchResponse:
			m.Groups = append(m.Groups, response.(*kmsg.OffsetFetchResponse).Groups...)
		}
	}
	// Kafka answers a fetch in the order of its request.
	if m, fetch := merged.(*kmsg.OffsetFetchResponse); fetch {
		places := map[string]int{}
		for i, g := range request.(*kmsg.OffsetFetchRequest).Groups {
			places[g.Group] = i
		}
		slices.SortStableFunc(m.Groups, func(a, b fetchedGroup) int { return places[a.Group] - places[b.Group] })
	}
	return merged
}

// Refuse answers a request that no State can serve, such as with NOT_COORDINATOR, putting the code
// where the request's version has room for it.
func Refuse(request kmsg.Request, topics Topics, code int16) kmsg.Response {
	response := refusalOf(request, topics, code)
	response.SetVersion(request.GetVersion())
	return response
}

func refusalOf(request kmsg.Request, topics Topics, code int16) kmsg.Response {
	loading := code == kerr.CoordinatorLoadInProgress.Code
	switch r := request.(type) {
	case *kmsg.JoinGroupRequest:
		return joinError("", code)
	case *kmsg.SyncGroupRequest:
		return syncError(code)
	case *kmsg.HeartbeatRequest:
		if loading { // sessions start afresh after the load, so the member need not know
			code = 0
		}
		return &kmsg.HeartbeatResponse{ErrorCode: code}
	case *kmsg.LeaveGroupRequest:
		return &kmsg.LeaveGroupResponse{ErrorCode: code}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return &heartbeatResponse{ErrorCode: code}
	case *kmsg.OffsetCommitRequest:
		return answerCommit(r, topics, func([]offsetTopic) int16 { return code })
	case *kmsg.TxnOffsetCommitRequest:
		if loading && r.Version < 2 { // those clients would not retry
			code = kerr.CoordinatorNotAvailable.Code
		}
		return answerTxnCommit(r, topics, func([]offsetTopic) int16 { return code })
	case *kmsg.OffsetFetchRequest:
		return answerFetch(r, func(g fetchGroup) fetchedGroup { return fetchedGroup{Group: g.Group, ErrorCode: code} })
	case *kmsg.OffsetDeleteRequest:
		return &kmsg.OffsetDeleteResponse{ErrorCode: code}
	case *kmsg.ListGroupsRequest:
		return &kmsg.ListGroupsResponse{ErrorCode: code}
	case *kmsg.DescribeGroupsRequest:
		return &kmsg.DescribeGroupsResponse{Groups: each(r.Groups, func(id string) kmsg.DescribeGroupsResponseGroup {
			return kmsg.DescribeGroupsResponseGroup{Group: id, ErrorCode: code, AuthorizedOperations: operationsOmitted}
		})}
	case *kmsg.ConsumerGroupDescribeRequest:
		return &kmsg.ConsumerGroupDescribeResponse{Groups: each(r.Groups, func(id string) kmsg.ConsumerGroupDescribeResponseGroup {
			return kmsg.ConsumerGroupDescribeResponseGroup{Group: id, ErrorCode: code, AuthorizedOperations: operationsOmitted}
		})}
	case *kmsg.DeleteGroupsRequest:
		return &kmsg.DeleteGroupsResponse{Groups: each(sortedSet(r.Groups), func(id string) kmsg.DeleteGroupsResponseGroup {
			return kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: code}
		})}
	}
	panic(fmt.Sprintf("group: cannot refuse a %T", request))
}
