package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	fetchGroup       = kmsg.OffsetFetchRequestGroup
	fetchTopic       = kmsg.OffsetFetchRequestGroupTopic
	fetchedGroup     = kmsg.OffsetFetchResponseGroup
	fetchedTopic     = kmsg.OffsetFetchResponseGroupTopic
	fetchedPartition = kmsg.OffsetFetchResponseGroupTopicPartition
)

// askedGroups gives a request of any version the shape of the newest.
func askedGroups(r *kmsg.OffsetFetchRequest) []fetchGroup {
	if r.Version >= 8 {
		return r.Groups
	}
	asked := fetchGroup{Group: r.Group, MemberEpoch: -1}
	if r.Topics != nil || r.Version < 2 {
		asked.Topics = each(r.Topics, func(t kmsg.OffsetFetchRequestTopic) fetchTopic {
			return fetchTopic{Topic: t.Topic, Partitions: t.Partitions}
		})
	}
	return []fetchGroup{asked}
}

// answerFetch lets every version be served in the shape of the newest.
func answerFetch(r *kmsg.OffsetFetchRequest, fetch func(fetchGroup) fetchedGroup) kmsg.Response {
	if r.Version >= 8 {
		return &kmsg.OffsetFetchResponse{Groups: each(r.Groups, fetch)}
	}
	asked := askedGroups(r)[0]
	got := fetch(asked)
	if got.ErrorCode != 0 && r.Version < 2 { // it has no code but those of the partitions
		got.Topics = each(asked.Topics, func(t fetchTopic) fetchedTopic { return failTopic(t, got.ErrorCode) })
	}
	return &kmsg.OffsetFetchResponse{ErrorCode: got.ErrorCode, Topics: each(got.Topics, func(t fetchedTopic) kmsg.OffsetFetchResponseTopic {
		return kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p fetchedPartition) kmsg.OffsetFetchResponseTopicPartition {
			return kmsg.OffsetFetchResponseTopicPartition(p)
		})}
	})}
}

func noOffset(partition int32, code int16) fetchedPartition {
	return fetchedPartition{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
}

func failTopic(t fetchTopic, code int16) fetchedTopic {
	return fetchedTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: each(t.Partitions, func(p int32) fetchedPartition { return noOffset(p, code) })}
}

func (s *State) fetchOffsets(r *kmsg.OffsetFetchRequest, asked fetchGroup) fetchedGroup {
	g := s.groups[asked.Group]
	if g == nil {
		g = new(group)
	}
	got := fetchedGroup{Group: asked.Group, ErrorCode: g.checkFetch(asked)}
	if got.ErrorCode != 0 {
		return got
	}
	byID, topics := r.Version >= 10, asked.Topics
	if topics == nil {
		topics = slices.DeleteFunc(s.committedTopics(g, byID), func(t fetchTopic) bool { return s.call.MaySee != nil && !s.call.MaySee(t.Topic) })
	}
	var failed []fetchedTopic
	for _, t := range topics {
		if byID {
			actual, exists := s.topics.ByID(t.TopicID)
			if !exists {
				failed = append(failed, failTopic(t, kerr.UnknownTopicID.Code))
				continue
			}
			t.Topic = actual.Name
		}
		if denies(s.usable(), t.Topic) {
			failed = append(failed, failTopic(t, kerr.TopicAuthorizationFailed.Code))
			continue
		}
		if s.inDispute(g, t) {
			return fetchedGroup{Group: asked.Group, ErrorCode: kerr.CoordinatorLoadInProgress.Code}
		}
		got.Topics = append(got.Topics, fetchedTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: each(t.Partitions, func(p int32) fetchedPartition {
			return g.fetchOffset(topicPartition{t.Topic, p}, t.TopicID, r.RequireStable)
		})})
	}
	got.Topics = append(got.Topics, failed...)
	return got
}

func (g *group) checkFetch(asked fetchGroup) int16 {
	if g.consumer == nil || asked.MemberID == nil && asked.MemberEpoch < 0 {
		return 0
	}
	switch m := g.consumer.members[text(asked.MemberID)]; {
	case asked.MemberID == nil:
		return kerr.UnknownServerError.Code
	case m == nil:
		return kerr.UnknownMemberID.Code
	case m.Epoch == asked.MemberEpoch:
		return 0
	case m.Classic:
		return kerr.IllegalGeneration.Code
	}
	return kerr.StaleMemberEpoch.Code
}

// committedTopics spells out a request for everything. By id, it can name only topics that exist.
func (s *State) committedTopics(g *group, byID bool) (topics []fetchTopic) {
	for _, tp := range slices.SortedFunc(maps.Keys(g.offsets), topicPartition.compare) {
		if len(topics) == 0 || topics[len(topics)-1].Topic != tp.topic {
			t := fetchTopic{Topic: tp.topic}
			if byID {
				actual, exists := s.topics.ByName(tp.topic)
				if !exists {
					continue
				}
				t.TopicID = actual.ID
			}
			topics = append(topics, t)
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, tp.index)
	}
	return topics
}

func (g *group) fetchOffset(tp topicPartition, topicID [16]byte, requireStable bool) fetchedPartition {
	switch o, committed := g.offsets[tp]; {
	case requireStable && g.pending[tp] != nil:
		return noOffset(tp.index, kerr.UnstableOffsetCommit.Code)
	case !committed || topicID != noTopicID && o.topicID != noTopicID && topicID != o.topicID:
		return noOffset(tp.index, 0)
	default:
		return fetchedPartition{Partition: tp.index, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: new(o.metadata)}
	}
}
