package offsets

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/base"
)

// topic is a topic of an OffsetCommit, TxnOffsetCommit or OffsetDelete, and then of its response.
type topic struct {
	name       string
	id         [16]byte
	partitions []partition
}

type partition struct {
	index       int32
	offset      int64
	leaderEpoch int32
	metadata    string
	code        int16
}

// limited is the topics as one client may use them.
type limited struct {
	machine.Topics
	may func(topic string) bool
}

// Limit returns a view in which commits and deletions of offsets are refused for the topics that may
// rejects, whether or not they exist. A nil may allows all.
func Limit(topics machine.Topics, may func(topic string) bool) machine.Topics {
	if may == nil {
		return topics
	}
	return limited{topics, may}
}

// RefuseCommit answers a commit with an error code for the partitions that exist and may be used.
func RefuseCommit(request kmsg.Request, view machine.Topics, code int16) kmsg.Response {
	return answer(request, view, func([]topic) int16 { return code })
}

// DenyCommit answers a commit with an error code for every partition, which hides whether they exist.
func DenyCommit(request kmsg.Request, code int16) kmsg.Response {
	topics, _ := topicsOf(request)
	setCodes(topics, code)
	return responseOf(request, topics)
}

// NamesPartition reports whether any partition in the request exists and may be used.
func NamesPartition(r *kmsg.TxnOffsetCommitRequest, view machine.Topics) (exists bool) {
	answer(r, view, func(valid []topic) int16 {
		exists = len(valid) > 0
		return 0
	})
	return exists
}

// answer passes a request's valid partitions to act, which sets their codes or returns one for all.
// The invalid ones come first in the response, as they do in Kafka's.
func answer(request kmsg.Request, view machine.Topics, act func([]topic) int16) kmsg.Response {
	var answered, valid []topic
	positions := map[machine.Topic]int{}
	merge := func(t topic) {
		key := machine.Topic{Name: t.name, ID: t.id}
		if i, seen := positions[key]; seen {
			answered[i].partitions = append(answered[i].partitions, t.partitions...)
		} else {
			positions[key], answered = len(answered), append(answered, t)
		}
	}
	requested, byID := topicsOf(request)
	for _, t := range requested {
		good, bad, exists := t.validate(view, byID)
		if !exists || len(bad.partitions) > 0 {
			merge(bad)
		}
		if len(good.partitions) > 0 {
			valid = append(valid, good)
		}
	}
	if code := act(valid); code != 0 {
		setCodes(valid, code)
	}
	if len(answered) == 0 {
		return responseOf(request, valid)
	}
	for _, t := range valid {
		merge(t)
	}
	return responseOf(request, answered)
}

func setCodes(topics []topic, code int16) {
	for _, t := range topics {
		for i := range t.partitions {
			t.partitions[i].code = code
		}
	}
}

// validate separates the partitions that exist and may be used from the rest, which get their error codes.
func (t topic) validate(view machine.Topics, byID bool) (good, bad topic, exists bool) {
	var actual machine.Topic
	if byID {
		actual, exists = view.ByID(t.id)
	} else {
		actual, exists = view.ByName(t.name)
	}
	if exists {
		t.name, t.id = actual.Name, actual.ID
	}
	code := kerr.UnknownTopicOrPartition.Code
	if byID && !exists {
		code = kerr.UnknownTopicID.Code
	} else if l, ok := view.(limited); ok && !l.may(t.name) {
		exists, code = false, kerr.TopicAuthorizationFailed.Code
	}
	good, bad = topic{name: t.name, id: t.id}, topic{name: t.name, id: t.id}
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

// topicsOf returns a request's topics, and whether it names them by id.
func topicsOf(request kmsg.Request) (topics []topic, byID bool) {
	switch r := request.(type) {
	case *kmsg.OffsetCommitRequest:
		return base.Map(r.Topics, func(t kmsg.OffsetCommitRequestTopic) topic {
			return topic{t.Topic, t.TopicID, base.Map(t.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) partition {
				return partition{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: base.Text(p.Metadata)}
			})}
		}), r.Version >= 10
	case *kmsg.TxnOffsetCommitRequest:
		return base.Map(r.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) topic {
			return topic{t.Topic, t.TopicID, base.Map(t.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) partition {
				return partition{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: base.Text(p.Metadata)}
			})}
		}), r.Version >= 6
	}
	return base.Map(request.(*kmsg.OffsetDeleteRequest).Topics, func(t kmsg.OffsetDeleteRequestTopic) topic {
		return topic{name: t.Topic, partitions: base.Map(t.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) partition {
			return partition{index: p.Partition}
		})}
	}), false
}

func responseOf(request kmsg.Request, topics []topic) kmsg.Response {
	response := request.ResponseKind()
	for _, t := range topics {
		switch r := response.(type) {
		case *kmsg.OffsetCommitResponse:
			partitions := codesOf[kmsg.OffsetCommitResponseTopicPartition](t)
			r.Topics = append(r.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.name, TopicID: t.id, Partitions: partitions})
		case *kmsg.TxnOffsetCommitResponse:
			partitions := codesOf[kmsg.TxnOffsetCommitResponseTopicPartition](t)
			r.Topics = append(r.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.name, TopicID: t.id, Partitions: partitions})
		case *kmsg.OffsetDeleteResponse:
			partitions := base.Map(t.partitions, func(p partition) kmsg.OffsetDeleteResponseTopicPartition {
				return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.index, ErrorCode: p.code}
			})
			r.Topics = append(r.Topics, kmsg.OffsetDeleteResponseTopic{Topic: t.name, Partitions: partitions})
		}
	}
	return response
}

func codesOf[P kmsg.OffsetCommitResponseTopicPartition | kmsg.TxnOffsetCommitResponseTopicPartition](t topic) []P {
	return base.Map(t.partitions, func(p partition) P {
		return P(kmsg.OffsetCommitResponseTopicPartition{Partition: p.index, ErrorCode: p.code})
	})
}
