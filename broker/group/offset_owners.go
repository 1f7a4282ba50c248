package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

// An offset belongs to the topic whose id it was committed with, and never to a later one of the same name.

// noTopicID is in offsets from Kafka before 4.1, and in those that earlier releases stored with an expiry time.
var noTopicID [16]byte

// AwaitsConfirmation reports whether the load found offsets that match no topic's id. Their topic may have been
// deleted with no coordinator there to see it, or the view of the topics may lag.
func (s *State) AwaitsConfirmation() bool { return s.unconfirmed }

func (s *State) hasUnmatchedOffsets() bool {
	for _, g := range s.groups {
		if len(g.partitionsWhere(s.unmatched)) > 0 {
			return true
		}
	}
	return false
}

func (s *State) unmatched(tp topicPartition, o offset) bool {
	t, exists := s.topics.ByName(tp.topic)
	return !exists || t.ID != o.topicID
}

// inDispute reports whether a fetch names an offset that was committed for a namesake of the topic in the view.
// Until ConfirmTopics it is unknown which of the two is the deleted one, so neither answer is safe.
func (s *State) inDispute(g *group, t fetchTopic) bool {
	actual, exists := s.topics.ByName(t.Topic)
	return s.unconfirmed && exists && slices.ContainsFunc(t.Partitions, func(p int32) bool {
		id := g.offsets[topicPartition{t.Topic, p}].topicID
		return id != noTopicID && id != actual.ID
	})
}

// ConfirmTopics takes the caller's word that the view has every topic that existed when the load ended, unless
// it has been deleted since. It drops the offsets of all other topics, and stores those that name no id again
// with their topic's. The results are to be appended in order.
func (s *State) ConfirmTopics() []Result {
	s.unconfirmed = false
	results := s.dropOffsets(func(tp topicPartition, o offset) bool {
		t, exists := s.topics.ByName(tp.topic)
		return !exists || o.topicID != noTopicID && o.topicID != t.ID
	})
	for _, g := range s.groups {
		for tp, o := range g.offsets {
			if o.topicID != noTopicID || g.pending[tp] != nil { // a new record would overtake the pending offset
				continue
			}
			t, _ := s.topics.ByName(tp.topic)
			o.topicID = t.ID
			g.offsets[tp] = o
			s.write(g.offsetKey(tp), o.record())
			results = s.takeResultOver(maxBatchBytes, results)
		}
	}
	return s.takeResultOver(0, results)
}

// dropOffsets drops the committed and pending offsets that are gone. The results are to be appended in order.
func (s *State) dropOffsets(gone func(topicPartition, offset) bool) (results []Result) {
	for _, g := range s.groups {
		for _, tp := range g.partitionsWhere(gone) {
			if o, committed := g.offsets[tp]; committed && gone(tp, o) {
				delete(g.offsets, tp)
			}
			maps.DeleteFunc(g.pending[tp], func(_ int64, o offset) bool { return gone(tp, o) })
			if len(g.pending[tp]) == 0 {
				delete(g.pending, tp)
			}
			// A tombstone would also void a namesake's offsets. Without one, the next load drops the old ones again.
			if _, committed := g.offsets[tp]; !committed && g.pending[tp] == nil {
				s.eraseOffset(g, tp)
				results = s.takeResultOver(maxBatchBytes, results)
			}
		}
	}
	return s.takeResultOver(0, results)
}

// takeResultOver adds the result so far to results, if its records have more than so many bytes.
func (s *State) takeResultOver(bytes int, results []Result) []Result {
	if s.resultBytes > bytes {
		return append(results, s.takeResult())
	}
	return results
}

func (o offset) record() record.Offset {
	value := &kmsg.OffsetCommitValue{
		Version: 4, Offset: o.offset, LeaderEpoch: o.leaderEpoch, Metadata: o.metadata,
		CommitTimestamp: o.committedAt, TopicID: o.topicID,
	}
	if o.expiresAt != -1 {
		value.Version, value.ExpireTimestamp = record.ExpiringVersion, o.expiresAt
	}
	return record.Offset{OffsetCommitValue: value}
}
