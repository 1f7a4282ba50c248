// Package offsets holds the committed offsets of one partition's groups, and the pending ones of open transactions.
// It knows nothing of group protocols: whatever depends on a group's members, its caller decides.
// The rules in package group's comment apply.
package offsets

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/base"
	"millrace/broker/group/record"
)

// NoProducer is the producer id of a record that is not part of a transaction.
const NoProducer = -1

// Store is the offsets in one partition of __consumer_offsets.
type Store struct {
	env          *base.Env
	groups       map[string]*group
	transactions map[int64]map[*group]bool // by producer id: the groups in which it has pending offsets
	applied      uint64                    // records so far
	unconfirmed  bool                      // see AwaitsConfirmation
}

// Members is what the deletion and the expiry of offsets need to know of a group.
type Members interface {
	Subscribes(topic string) bool
	// RetentionStart returns the time from which an offset's retention counts, and false if it may not expire now.
	RetentionStart(committedAt int64) (int64, bool)
}

type group struct {
	id        string
	committed map[topicPartition]offset
	pending   map[topicPartition]map[int64]offset // by producer id
}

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
	order       uint64 // rises with the record's position in the log
}

// NewStore returns an empty Store.
func NewStore(env *base.Env) *Store {
	return &Store{env: env, groups: map[string]*group{}, transactions: map[int64]map[*group]bool{}}
}

// group returns a group's offsets, which are empty if the Store has none.
func (s *Store) group(id string) *group {
	if g := s.groups[id]; g != nil {
		return g
	}
	return &group{id: id}
}

// Apply takes an offset's record, whether it is new or being loaded. A nil value is a tombstone.
func (s *Store) Apply(key record.Key, v *kmsg.OffsetCommitValue, producerID int64) {
	g, tp := s.group(key.Group), topicPartition{key.Name, key.Partition}
	if v == nil {
		g.drop(tp)
		return
	}
	s.groups[g.id] = g
	s.applied++
	o := offset{v.Offset, -1, v.Metadata, v.TopicID, v.CommitTimestamp, -1, s.applied}
	if v.Version == record.ExpiringVersion {
		o.expiresAt = v.ExpireTimestamp
	} else if v.Version >= 3 {
		o.leaderEpoch = v.LeaderEpoch
	}
	if producerID == NoProducer {
		base.Put(&g.committed, tp, o)
		return
	}
	if g.pending[tp] == nil {
		base.Put(&g.pending, tp, map[int64]offset{})
	}
	if s.transactions[producerID] == nil {
		s.transactions[producerID] = map[*group]bool{}
	}
	g.pending[tp][producerID], s.transactions[producerID][g] = o, true
}

// EndTransaction takes a transaction marker. A commit makes the producer's pending offsets the
// committed ones, except where a later record has been committed already.
func (s *Store) EndTransaction(producerID int64, commit bool) {
	for g := range s.transactions[producerID] {
		for tp, writers := range g.pending {
			if o, wrote := writers[producerID]; wrote && commit && o.order > g.committed[tp].order {
				base.Put(&g.committed, tp, o)
			}
			delete(writers, producerID)
			if len(writers) == 0 {
				delete(g.pending, tp)
			}
		}
	}
	delete(s.transactions, producerID)
}

// Loaded ends the load, and returns the groups that have offsets.
func (s *Store) Loaded() (ids []string) {
	maps.DeleteFunc(s.groups, func(id string, _ *group) bool { return !s.Has(id) })
	for id, g := range s.groups {
		ids = append(ids, id)
		s.unconfirmed = s.unconfirmed || len(g.partitionsWhere(s.unmatched)) > 0
	}
	return ids
}

// Has reports whether a group has any offset, committed or pending.
func (s *Store) Has(id string) bool {
	g := s.group(id)
	return len(g.committed) > 0 || len(g.pending) > 0
}

// Delete serves an OffsetDelete for a group that exists.
func (s *Store) Delete(r *kmsg.OffsetDeleteRequest, members Members) kmsg.Response {
	g := s.group(r.Group)
	return answer(r, Limit(s.env.Topics, s.env.Call.MayUse), func(topics []topic) int16 {
		for _, t := range topics {
			for i, p := range t.partitions {
				if tp := (topicPartition{t.name, p.index}); members.Subscribes(t.name) {
					t.partitions[i].code = kerr.GroupSubscribedToTopic.Code
				} else if g.has(tp) {
					s.erase(g, tp)
				}
			}
		}
		return 0
	})
}

// DeleteGroup deletes all of a group's offsets.
func (s *Store) DeleteGroup(id string) {
	g := s.group(id)
	for _, tp := range g.partitionsWhere(func(topicPartition, offset) bool { return true }) {
		s.erase(g, tp)
	}
	delete(s.groups, id)
}

// Expire deletes those of a group's offsets whose retention has passed.
func (s *Store) Expire(id string, members Members) {
	g, now := s.group(id), s.env.Now.UnixMilli()
	expired := func(tp topicPartition, o offset) bool {
		start, expires := members.RetentionStart(o.committedAt)
		switch {
		case !expires || members.Subscribes(tp.topic) || g.pending[tp] != nil || s.env.Topics.Held(tp.topic):
			return false
		case o.expiresAt != -1:
			return now >= o.expiresAt
		}
		return now-start >= s.env.Config.OffsetsRetention.Milliseconds()
	}
	for _, tp := range g.partitionsWhere(expired) {
		s.erase(g, tp)
	}
}

func (s *Store) erase(g *group, tp topicPartition) {
	g.drop(tp)
	s.env.Write(g.key(tp), nil)
}

func (g *group) key(tp topicPartition) record.Key {
	return record.Key{Kind: record.KindOffset, Group: g.id, Name: tp.topic, Partition: tp.index}
}

func (g *group) has(tp topicPartition) bool {
	_, committed := g.committed[tp]
	return committed || g.pending[tp] != nil
}

// drop applies a tombstone, which also cancels what open transactions have written.
func (g *group) drop(tp topicPartition) {
	delete(g.committed, tp)
	delete(g.pending, tp)
}

// partitionsWhere lists the partitions with a committed or pending offset that passes the test.
func (g *group) partitionsWhere(test func(topicPartition, offset) bool) (list []topicPartition) {
	for tp, o := range g.committed {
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
