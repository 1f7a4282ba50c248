package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// offsetTopic is a topic of a request that commits or deletes offsets, and then of its reply.
type offsetTopic struct {
	name       string
	id         [16]byte
	partitions []offsetPartition
}

type offsetPartition struct {
	index       int32
	offset      int64
	leaderEpoch int32
	metadata    string
	code        int16
}

// screen passes the partitions that exist to act, which sets their codes or returns one for all.
// The others come first in the outcome, as they do in Kafka's replies.
func screen(topics Topics, byID bool, requested []offsetTopic, act func([]offsetTopic) int16) []offsetTopic {
	type identity struct {
		name string
		id   [16]byte
	}
	var outcome, known []offsetTopic
	places := map[identity]int{}
	merge := func(t offsetTopic) {
		if i, seen := places[identity{t.name, t.id}]; seen {
			outcome[i].partitions = append(outcome[i].partitions, t.partitions...)
		} else {
			places[identity{t.name, t.id}], outcome = len(outcome), append(outcome, t)
		}
	}
	for _, t := range requested {
		good, bad, exists := t.divide(topics, byID)
		if !exists || len(bad.partitions) > 0 {
			merge(bad)
		}
		if len(good.partitions) > 0 {
			known = append(known, good)
		}
	}
	if code := act(known); code != 0 {
		for _, t := range known {
			for i := range t.partitions {
				t.partitions[i].code = code
			}
		}
	}
	if len(outcome) == 0 {
		return known
	}
	for _, t := range known {
		merge(t)
	}
	return outcome
}

func (t offsetTopic) divide(topics Topics, byID bool) (good, bad offsetTopic, exists bool) {
	var actual Topic
	code := kerr.UnknownTopicOrPartition.Code
	if !byID {
		actual, exists = topics.ByName(t.name)
	} else if actual, exists = topics.ByID(t.id); !exists {
		code = kerr.UnknownTopicID.Code
	}
	if exists {
		t.name, t.id = actual.Name, actual.ID
	}
	if (exists || !byID) && denies(topics, t.name) {
		exists, code = false, kerr.TopicAuthorizationFailed.Code
	}
	good, bad = offsetTopic{name: t.name, id: t.id}, offsetTopic{name: t.name, id: t.id}
	for _, p := range t.partitions {
		if exists && p.index >= 0 && p.index < actual.Partitions {
			good.partitions = append(good.partitions, p)
		} else {
			p.code = code
			bad.partitions = append(bad.partitions, p)
		}
	}
	return good, bad, exists
}

func each[A, B any](list []A, convert func(A) B) []B {
	converted := make([]B, len(list))
	for i, element := range list {
		converted[i] = convert(element)
	}
	return converted
}

func answerCommit(r *kmsg.OffsetCommitRequest, topics Topics, act func([]offsetTopic) int16) kmsg.Response {
	requested := each(r.Topics, func(t kmsg.OffsetCommitRequestTopic) offsetTopic {
		return offsetTopic{t.Topic, t.TopicID, each(t.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) offsetPartition {
			return offsetPartition{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: text(p.Metadata)}
		})}
	})
	outcome := screen(topics, r.Version >= 10, requested, act)
	return &kmsg.OffsetCommitResponse{Topics: each(outcome, func(t offsetTopic) kmsg.OffsetCommitResponseTopic {
		partitions := each(t.partitions, func(p offsetPartition) kmsg.OffsetCommitResponseTopicPartition {
			return kmsg.OffsetCommitResponseTopicPartition{Partition: p.index, ErrorCode: p.code}
		})
		return kmsg.OffsetCommitResponseTopic{Topic: t.name, TopicID: t.id, Partitions: partitions}
	})}
}

func answerTxnCommit(r *kmsg.TxnOffsetCommitRequest, topics Topics, act func([]offsetTopic) int16) kmsg.Response {
	requested := each(r.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) offsetTopic {
		return offsetTopic{t.Topic, t.TopicID, each(t.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) offsetPartition {
			return offsetPartition{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: text(p.Metadata)}
		})}
	})
	outcome := screen(topics, r.Version >= 6, requested, act)
	return &kmsg.TxnOffsetCommitResponse{Topics: each(outcome, func(t offsetTopic) kmsg.TxnOffsetCommitResponseTopic {
		partitions := each(t.partitions, func(p offsetPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
			return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.index, ErrorCode: p.code}
		})
		return kmsg.TxnOffsetCommitResponseTopic{Topic: t.name, TopicID: t.id, Partitions: partitions}
	})}
}

// NamesPartition reports whether any partition in the request exists and may be used.
func NamesPartition(r *kmsg.TxnOffsetCommitRequest, topics Topics) (exists bool) {
	answerTxnCommit(r, topics, func(known []offsetTopic) int16 {
		exists = len(known) > 0
		return 0
	})
	return exists
}

func (s *State) deleteOffsets(r *kmsg.OffsetDeleteRequest) kmsg.Response {
	g := s.groups[r.Group]
	switch {
	case r.Group == "":
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.InvalidGroupID.Code}
	case g == nil:
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.GroupIDNotFound.Code}
	case g.classic != nil && !g.empty() && g.classic.protocolType != consumerProtocol:
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.NonEmptyGroup.Code}
	}
	requested := each(r.Topics, func(t kmsg.OffsetDeleteRequestTopic) offsetTopic {
		return offsetTopic{name: t.Topic, partitions: each(t.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) offsetPartition {
			return offsetPartition{index: p.Partition}
		})}
	})
	outcome := screen(s.usable(), false, requested, func(topics []offsetTopic) int16 {
		for _, t := range topics {
			for i, p := range t.partitions {
				tp := topicPartition{t.name, p.index}
				if _, committed := g.offsets[tp]; g.subscribes(t.name) {
					t.partitions[i].code = kerr.GroupSubscribedToTopic.Code
				} else if committed || g.pending[tp] != nil {
					s.eraseOffset(g, tp)
				}
			}
		}
		return 0
	})
	return &kmsg.OffsetDeleteResponse{Topics: each(outcome, func(t offsetTopic) kmsg.OffsetDeleteResponseTopic {
		return kmsg.OffsetDeleteResponseTopic{Topic: t.name, Partitions: each(t.partitions, func(p offsetPartition) kmsg.OffsetDeleteResponseTopicPartition {
			return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.index, ErrorCode: p.code}
		})}
	})}
}
