package group

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"
)

// Topic is what groups need to know of a topic.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
}

// Topics is an unchanging view of the cluster's topics. Its look-ups should take constant time.
type Topics interface {
	ByName(name string) (Topic, bool)
	ByID(id [16]byte) (Topic, bool)
	All() iter.Seq[Topic]
	Held(name string) bool // no offset in the topic may expire
}

type topicView struct {
	Topics
	version uint64 // groups compare it with the one that they last saw
	hashes  map[string]uint64
}

// TopicsChanged replaces the view of the topics, which consumer groups notice at their next
// heartbeat, and drops the offsets of the deleted ones. The results are to be appended in order.
func (s *State) TopicsChanged(topics Topics, deleted []Topic) []Result {
	s.topics = topicView{topics, s.topics.version + 1, map[string]uint64{}}
	if len(deleted) == 0 {
		return nil
	}
	gone := map[string][][16]byte{}
	for _, t := range deleted {
		gone[t.Name] = append(gone[t.Name], t.ID, [16]byte{}) // old records name no id
	}
	return s.dropOffsets(func(tp topicPartition, o offset) bool { return slices.Contains(gone[tp.topic], o.topicID) })
}

// hash sums up the named topics as Kafka does where brokers have no racks, so that a group that
// comes from Kafka keeps its epoch.
func (v topicView) hash(names tally[string]) int64 {
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(names)) {
		t, exists := v.ByName(name)
		if !exists {
			continue
		}
		if _, known := v.hashes[name]; !known {
			v.hashes[name] = hashTopic(t)
		}
		data = binary.LittleEndian.AppendUint64(data, v.hashes[name])
	}
	if data == nil {
		return 0
	}
	return int64(xxh3.Hash(data))
}

func hashTopic(t Topic) uint64 {
	le := binary.LittleEndian
	data := le.AppendUint64([]byte{0}, binary.BigEndian.Uint64(t.ID[:8]))
	data = le.AppendUint64(data, binary.BigEndian.Uint64(t.ID[8:]))
	for _, letter := range t.Name {
		data = le.AppendUint16(data, uint16(letter))
	}
	data = le.AppendUint32(le.AppendUint32(data, uint32(len(t.Name))), uint32(t.Partitions))
	for p := range t.Partitions {
		data = le.AppendUint32(data, uint32(p))
	}
	return xxh3.Hash(data)
}
