package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// limited is the topics as one client may use them.
type limited struct {
	Topics
	may func(topic string) bool
}

// Limit makes the requests that commit, fetch and delete offsets refuse the topics that may does not
// pass, whether or not they exist. Nil passes all.
func Limit(topics Topics, may func(topic string) bool) Topics {
	if may == nil {
		return topics
	}
	return limited{topics, may}
}

func denies(topics Topics, name string) bool {
	l, ok := topics.(limited)
	return ok && !l.may(name)
}

// usable is the topics for the call in progress.
func (s *State) usable() Topics { return Limit(&s.topics, s.call.MayUse) }

// Admit divides a request by its groups into what is to be served and a reply to the rest. Either may be nil.
func Admit(request kmsg.Request, may func(group string) bool) (admitted kmsg.Request, denied kmsg.Response) {
	self := func(id string) string { return id }
	switch r := request.(type) {
	case *kmsg.ListGroupsRequest:
		return r, nil
	case *kmsg.SyncGroupRequest:
		if lacksProtocol(r) { // Kafka finds this fault before it looks at the group
			return nil, Refuse(r, nil, kerr.InconsistentGroupProtocol.Code)
		}
	case *kmsg.DescribeGroupsRequest:
		return admitSome(r.Groups, self, may, func(ids []string) kmsg.Request { part := *r; part.Groups = ids; return &part })
	case *kmsg.ConsumerGroupDescribeRequest:
		return admitSome(r.Groups, self, may, func(ids []string) kmsg.Request { part := *r; part.Groups = ids; return &part })
	case *kmsg.DeleteGroupsRequest:
		return admitSome(r.Groups, self, may, func(ids []string) kmsg.Request { part := *r; part.Groups = ids; return &part })
	case *kmsg.OffsetFetchRequest:
		if r.Version >= 8 {
			return admitSome(r.Groups, func(g fetchGroup) string { return g.Group }, may,
				func(groups []fetchGroup) kmsg.Request { part := *r; part.Groups = groups; return &part })
		}
	}
	if may(IDOf(request)) {
		return request, nil
	}
	return nil, Deny(request, kerr.GroupAuthorizationFailed.Code)
}

func admitSome[G any](groups []G, id func(G) string, may func(string) bool, build func([]G) kmsg.Request) (kmsg.Request, kmsg.Response) {
	var admitted, denied []G
	for _, g := range groups {
		if may(id(g)) {
			admitted = append(admitted, g)
		} else {
			denied = append(denied, g)
		}
	}
	if denied == nil {
		return build(admitted), nil
	}
	return build(admitted), Deny(build(denied), kerr.GroupAuthorizationFailed.Code)
}

// Deny is Refuse for a client that must learn nothing, not even which of its topics exist.
func Deny(request kmsg.Request, code int16) kmsg.Response {
	switch r := request.(type) {
	case *kmsg.OffsetCommitRequest:
		return &kmsg.OffsetCommitResponse{Version: r.Version, Topics: each(r.Topics, func(t kmsg.OffsetCommitRequestTopic) kmsg.OffsetCommitResponseTopic {
			partitions := each(t.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) kmsg.OffsetCommitResponseTopicPartition {
				return kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			})
			return kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
		})}
	case *kmsg.TxnOffsetCommitRequest:
		return &kmsg.TxnOffsetCommitResponse{Version: r.Version, Topics: each(r.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) kmsg.TxnOffsetCommitResponseTopic {
			partitions := each(t.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
				return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			})
			return kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions}
		})}
	}
	return Refuse(request, nil, code)
}

// HideAssignments replaces the description of a group that has been assigned a topic which may does not pass.
func HideAssignments(described *kmsg.ConsumerGroupDescribeResponseGroup, may func(topic string) bool) {
	hidden := func(t kmsg.AssignmentTopicPartition) bool { return !may(t.Topic) }
	if slices.ContainsFunc(described.Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
		return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) || slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
	}) {
		*described = kmsg.ConsumerGroupDescribeResponseGroup{
			Group: described.Group, AuthorizedOperations: operationsOmitted,
			ErrorCode: kerr.TopicAuthorizationFailed.Code, ErrorMessage: new("the group reads a topic that you may not describe"),
		}
	}
}
