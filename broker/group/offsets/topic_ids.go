package offsets

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
	"millrace/broker/group/record"
)

// An offset belongs to the topic whose id it was committed with, and never to a later one of the same name.

// noTopicID is in offsets from Kafka before 4.1, and in those that earlier releases stored with an expiry time.
var noTopicID [16]byte

// AwaitsConfirmation reports whether the load found offsets that match no topic's id. Either their topic was
// deleted while there was no coordinator, or the view of the topics lags.
func (s *Store) AwaitsConfirmation() bool { return s.unconfirmed }

func (s *Store) unmatched(tp topicPartition, o offset) bool {
	t, exists := s.env.Topics.ByName(tp.topic)
	return !exists || t.ID != o.topicID
}

// ambiguous reports whether a fetch names an offset of another topic with the same name as the one in the view.
// Until ConfirmTopics it is unknown which of the two has been deleted, so neither answer is safe.
func (s *Store) ambiguous(g *group, t fetchTopic) bool {
	actual, exists := s.env.Topics.ByName(t.Topic)
	return s.unconfirmed && exists && slices.ContainsFunc(t.Partitions, func(p int32) bool {
		id := g.committed[topicPartition{t.Topic, p}].topicID
		return id != noTopicID && id != actual.ID
	})
}

// ConfirmTopics deletes the offsets of topics that are not in the view, and rewrites those without a topic id
// with their topic's. The view must have every topic that existed when the load ended and exists still.
func (s *Store) ConfirmTopics() []machine.Result {
	s.unconfirmed = false
	results := s.deleteIf(func(tp topicPartition, o offset) bool {
		t, exists := s.env.Topics.ByName(tp.topic)
		return !exists || o.topicID != noTopicID && o.topicID != t.ID
	})
	for _, g := range s.groups {
		for tp, o := range g.committed {
			if o.topicID != noTopicID || g.pending[tp] != nil { // a new record would supersede the pending offset
				continue
			}
			t, _ := s.env.Topics.ByName(tp.topic)
			o.topicID = t.ID
			g.committed[tp] = o
			s.env.Write(g.key(tp), o.record())
			results = s.takeIf(s.env.Result.Full(), results)
		}
	}
	return s.takeIf(len(s.env.Result.Records) > 0, results)
}

// DeleteTopics deletes the offsets of deleted topics.
func (s *Store) DeleteTopics(deleted []machine.Topic) []machine.Result {
	if len(deleted) == 0 {
		return nil
	}
	ids := map[string][][16]byte{}
	for _, t := range deleted {
		ids[t.Name] = append(ids[t.Name], t.ID, noTopicID)
	}
	return s.deleteIf(func(tp topicPartition, o offset) bool { return slices.Contains(ids[tp.topic], o.topicID) })
}

// deleteIf deletes the committed and pending offsets that pass the test, and returns a result for each batch.
func (s *Store) deleteIf(test func(topicPartition, offset) bool) (results []machine.Result) {
	for _, g := range s.groups {
		for _, tp := range g.partitionsWhere(test) {
			if o, committed := g.committed[tp]; committed && test(tp, o) {
				delete(g.committed, tp)
			}
			maps.DeleteFunc(g.pending[tp], func(_ int64, o offset) bool { return test(tp, o) })
			if len(g.pending[tp]) == 0 {
				delete(g.pending, tp)
			}
			// A tombstone would also cancel the offsets of a new topic of that name. Without one, the next load deletes again.
			if !g.has(tp) {
				s.erase(g, tp)
				results = s.takeIf(s.env.Result.Full(), results)
			}
		}
	}
	return s.takeIf(len(s.env.Result.Records) > 0, results)
}

func (s *Store) takeIf(take bool, results []machine.Result) []machine.Result {
	if take {
		return append(results, s.env.TakeResult())
	}
	return results
}

func (o offset) record() record.Offset {
	value := &kmsg.OffsetCommitValue{
		Version: 4, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: o.metadata, CommitTimestamp: o.committedAt, TopicID: o.topicID,
	}
	if o.expiresAt != -1 {
		value.Version, value.ExpireTimestamp = record.ExpiringVersion, o.expiresAt
	}
	return record.Offset{OffsetCommitValue: value}
}
