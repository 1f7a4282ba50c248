package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

// NoProducer is the producer id of a record that is not part of a transaction.
const NoProducer = -1

// sweepGroups is how many groups one timer checks for expiry.
const sweepGroups = 8

type topicPartition struct {
	topic string
	index int32
}

func (a topicPartition) compare(b topicPartition) int {
	return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.index, b.index))
}

type offset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
	topicID     [16]byte // zero if the record did not say
	committedAt int64
	expiresAt   int64  // -1 unless an old client chose its own retention
	order       uint64 // rises with the record's place in the log
}

func (g *group) offsetKey(tp topicPartition) record.Key {
	return record.Key{Kind: record.KindOffset, Group: g.id, Name: tp.topic, Partition: tp.index}
}

// storeOffset takes in an offset's record, whether it is new or being loaded.
func (s *State) storeOffset(g *group, tp topicPartition, v *kmsg.OffsetCommitValue, producerID int64) {
	o := offset{v.Offset, -1, v.Metadata, v.TopicID, v.CommitTimestamp, -1, s.next()}
	if v.Version == 1 {
		o.expiresAt = v.ExpireTimestamp
	} else if v.Version >= 3 {
		o.leaderEpoch = v.LeaderEpoch
	}
	if producerID == NoProducer {
		put(&g.offsets, tp, o)
		return
	}
	if g.pending[tp] == nil {
		put(&g.pending, tp, map[int64]offset{})
	}
	if s.transactions[producerID] == nil {
		s.transactions[producerID] = map[*group]bool{}
	}
	g.pending[tp][producerID], s.transactions[producerID][g] = o, true
}

// dropOffset takes in a tombstone, which also voids what open transactions have written.
func (g *group) dropOffset(tp topicPartition) {
	delete(g.offsets, tp)
	delete(g.pending, tp)
}

func (s *State) eraseOffset(g *group, tp topicPartition) {
	g.dropOffset(tp)
	s.write(g.offsetKey(tp), nil)
}

// EndTransaction takes in a transaction marker, whether it is new or being loaded. A commit makes
// the producer's pending offsets count, except where a later record has overtaken them.
func (s *State) EndTransaction(producerID int64, commit bool) {
	for g := range s.transactions[producerID] {
		for tp, writers := range g.pending {
			if o, wrote := writers[producerID]; wrote && commit && o.order > g.offsets[tp].order {
				put(&g.offsets, tp, o)
			}
			if delete(writers, producerID); len(writers) == 0 {
				delete(g.pending, tp)
			}
		}
	}
	delete(s.transactions, producerID)
}

// partitionsWhere lists the partitions with a committed or pending offset that passes the test.
func (g *group) partitionsWhere(test func(topicPartition, offset) bool) (list []topicPartition) {
	for tp, o := range g.offsets {
		if test(tp, o) {
			list = append(list, tp)
		}
	}
	for tp, writers := range g.pending {
		for _, o := range writers {
			if test(tp, o) {
				list = append(list, tp)
			}
		}
	}
	slices.SortFunc(list, topicPartition.compare)
	return slices.Compact(list)
}

// subscribes errs on the side of yes for consumers whose subscriptions cannot be read.
func (g *group) subscribes(topic string) bool {
	switch {
	case g.consumer != nil:
		return g.consumer.subscribed[topic] > 0
	case g.classic.subscribed != nil:
		return g.classic.subscribed[topic]
	}
	return g.classic.protocolType == consumerProtocol
}

// scheduleSweep checks all groups for expiry after the interval, a few at a time.
func (s *State) scheduleSweep() {
	s.start(&s.expiry, s.config.OffsetsRetentionCheckInterval, func() { s.sweep(slices.Sorted(maps.Keys(s.groups))) })
}

func (s *State) sweep(ids []string) {
	n := min(len(ids), sweepGroups)
	for _, id := range ids[:n] {
		if g := s.groups[id]; g != nil {
			s.expire(g)
		}
	}
	if n == len(ids) {
		s.scheduleSweep()
	} else {
		s.start(&s.expiry, 0, func() { s.sweep(ids[n:]) })
	}
}

// expire drops a group's old offsets, and then the group if nothing is left of it.
func (s *State) expire(g *group) {
	for _, tp := range g.partitionsWhere(func(tp topicPartition, o offset) bool { return s.expired(g, tp, o) }) {
		s.eraseOffset(g, tp)
	}
	if g.empty() && len(g.offsets) == 0 && len(g.pending) == 0 {
		s.eraseMembership(g)
		delete(s.groups, g.id)
	}
}

func (s *State) expired(g *group, tp topicPartition, o offset) bool {
	if g.subscribes(tp.topic) || g.pending[tp] != nil || s.topics.Held(tp.topic) {
		return false
	}
	from := o.committedAt
	if c := g.classic; c != nil && c.protocolType != "" {
		if c.phase != empty && (c.phase != stable || c.subscribed == nil) {
			return false
		}
		if c.phase == empty && c.since != -1 {
			from = c.since
		}
	}
	if o.expiresAt != -1 {
		return s.now.UnixMilli() >= o.expiresAt
	}
	return s.now.UnixMilli()-from >= s.config.OffsetsRetention.Milliseconds()
}
