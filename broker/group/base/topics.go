package base

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"millrace/broker/coordinator/machine"
)

// TopicView is one version of the cluster's topics.
type TopicView struct {
	machine.Topics
	Version uint64 // rises from 1, so that a group can tell whether the topics have changed
	hashes  map[string]uint64
}

// Hash is Kafka's metadata hash of the named topics on brokers without racks, so an imported group keeps its epoch.
func (v *TopicView) Hash(names Counts[string]) int64 {
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(names)) {
		t, exists := v.ByName(name)
		if !exists {
			continue
		}
		if _, known := v.hashes[name]; !known {
			Put(&v.hashes, name, hashTopic(t))
		}
		data = binary.LittleEndian.AppendUint64(data, v.hashes[name])
	}
	if data == nil {
		return 0
	}
	return int64(xxh3.Hash(data))
}

func hashTopic(t machine.Topic) uint64 {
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
