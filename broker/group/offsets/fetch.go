package offsets

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/base"
)

type (
	fetchGroup       = kmsg.OffsetFetchRequestGroup
	fetchTopic       = kmsg.OffsetFetchRequestGroupTopic
	fetchedGroup     = kmsg.OffsetFetchResponseGroup
	fetchedTopic     = kmsg.OffsetFetchResponseGroupTopic
	fetchedPartition = kmsg.OffsetFetchResponseGroupTopicPartition
)

// FetchGroups returns the groups in an OffsetFetch of any version, in the layout of the newest.
func FetchGroups(r *kmsg.OffsetFetchRequest) []kmsg.OffsetFetchRequestGroup {
	if r.Version >= 8 {
		return r.Groups
	}
	asked := fetchGroup{Group: r.Group, MemberEpoch: -1}
	if r.Topics != nil || r.Version < 2 {
		asked.Topics = base.Map(r.Topics, func(t kmsg.OffsetFetchRequestTopic) fetchTopic {
			return fetchTopic{Topic: t.Topic, Partitions: t.Partitions}
		})
	}
	return []fetchGroup{asked}
}

// Fetch serves an OffsetFetch, for each group for which check returns no error code.
func (s *Store) Fetch(r *kmsg.OffsetFetchRequest, check func(kmsg.OffsetFetchRequestGroup) int16) kmsg.Response {
	return answerFetch(r, func(asked fetchGroup) fetchedGroup {
		if code := check(asked); code != 0 {
			return fetchedGroup{Group: asked.Group, ErrorCode: code}
		}
		return s.fetch(r, asked)
	})
}

// RefuseFetch answers an OffsetFetch with an error code.
func RefuseFetch(r *kmsg.OffsetFetchRequest, code int16) kmsg.Response {
	return answerFetch(r, func(asked fetchGroup) fetchedGroup { return fetchedGroup{Group: asked.Group, ErrorCode: code} })
}

// answerFetch converts between the request's version and the newest layout, in which fetch works.
func answerFetch(r *kmsg.OffsetFetchRequest, fetch func(fetchGroup) fetchedGroup) kmsg.Response {
	if r.Version >= 8 {
		return &kmsg.OffsetFetchResponse{Groups: base.Map(r.Groups, fetch)}
	}
	asked := FetchGroups(r)[0]
	got := fetch(asked)
	if got.ErrorCode != 0 && r.Version < 2 { // only its partitions have error codes
		got.Topics = base.Map(asked.Topics, func(t fetchTopic) fetchedTopic { return failTopic(t, got.ErrorCode) })
	}
	type oldPartition = kmsg.OffsetFetchResponseTopicPartition
	return &kmsg.OffsetFetchResponse{ErrorCode: got.ErrorCode, Topics: base.Map(got.Topics, func(t fetchedTopic) kmsg.OffsetFetchResponseTopic {
		partitions := base.Map(t.Partitions, func(p fetchedPartition) oldPartition { return oldPartition(p) })
		return kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: partitions}
	})}
}

func noOffset(partition int32, code int16) fetchedPartition {
	return fetchedPartition{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
}

func answerTopic(t fetchTopic, fetch func(partition int32) fetchedPartition) fetchedTopic {
	return fetchedTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: base.Map(t.Partitions, fetch)}
}

func failTopic(t fetchTopic, code int16) fetchedTopic {
	return answerTopic(t, func(p int32) fetchedPartition { return noOffset(p, code) })
}

func (s *Store) fetch(r *kmsg.OffsetFetchRequest, asked fetchGroup) fetchedGroup {
	g, call, byID, topics := s.group(asked.Group), &s.env.Call, r.Version >= 10, asked.Topics
	if topics == nil {
		topics = slices.DeleteFunc(s.committedTopics(g, byID), func(t fetchTopic) bool { return call.MaySee != nil && !call.MaySee(t.Topic) })
	}
	var served, failed []fetchedTopic
	for _, t := range topics {
		if byID {
			actual, exists := s.env.Topics.ByID(t.TopicID)
			if !exists {
				failed = append(failed, failTopic(t, kerr.UnknownTopicID.Code))
				continue
			}
			t.Topic = actual.Name
		}
		if call.MayUse != nil && !call.MayUse(t.Topic) {
			failed = append(failed, failTopic(t, kerr.TopicAuthorizationFailed.Code))
			continue
		}
		if s.ambiguous(g, t) {
			return fetchedGroup{Group: asked.Group, ErrorCode: kerr.CoordinatorLoadInProgress.Code}
		}
		served = append(served, answerTopic(t, func(p int32) fetchedPartition {
			return g.fetch(topicPartition{t.Topic, p}, t.TopicID, r.RequireStable)
		}))
	}
	return fetchedGroup{Group: asked.Group, Topics: append(served, failed...)}
}

// committedTopics lists what a request for all offsets stands for. By id, it can name only topics that exist.
func (s *Store) committedTopics(g *group, byID bool) (topics []fetchTopic) {
	for _, tp := range slices.SortedFunc(maps.Keys(g.committed), topicPartition.compare) {
		if len(topics) == 0 || topics[len(topics)-1].Topic != tp.topic {
			t := fetchTopic{Topic: tp.topic}
			if byID {
				actual, exists := s.env.Topics.ByName(tp.topic)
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

func (g *group) fetch(tp topicPartition, topicID [16]byte, requireStable bool) fetchedPartition {
	switch o, committed := g.committed[tp]; {
	case requireStable && g.pending[tp] != nil:
		return noOffset(tp.index, kerr.UnstableOffsetCommit.Code)
	case !committed || topicID != noTopicID && o.topicID != noTopicID && topicID != o.topicID:
		return noOffset(tp.index, 0)
	default:
		return fetchedPartition{Partition: tp.index, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: new(o.metadata)}
	}
}
