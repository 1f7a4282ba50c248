package txn

import (
	"encoding/binary"
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Epochs is a partition's leader epoch and loss epoch, as its leader reports them.
type Epochs struct {
	Leader int32 `json:"leader"`
	Loss   int32 `json:"loss"` // the last leader epoch that may have begun without some committed records, or 0
}

// LeaderEpoch returns the epoch of a partition's leader, if this node knows of one that serves.
// It may be out of date.
type LeaderEpoch func(Partition) (epoch int32, known bool)

const (
	// noLeader stands for a partition that was added while no leader was known, and has not been checked.
	noLeader = -1

	// epochsTag is the tagged field of a topic, in a Check and in a record, that holds its partitions' epochs.
	// Kafka counts its own tags up from 0, and readers skip those that they do not know.
	epochsTag = 10_000
)

// leaderEpochs records in which leader epoch an open transaction began to write to each partition. A loss in a later
// epoch may have taken its batches, and a leader of an earlier one does not have them. The maps are never
// changed in place. A partition that is missing has epoch 0, so that any loss counts.
type leaderEpochs struct {
	epochs   map[Partition]int32
	topicIDs map[string][16]byte // a topic that is created again counts its epochs anew
}

// epochOf is the leader epoch in which the transaction began to write to a partition, or 0.
func (l leaderEpochs) epochOf(p Partition, topics Topics) int32 {
	if topic, _ := topics.ByName(p.Topic); topic.ID != l.topicIDs[p.Topic] {
		return 0
	}
	return max(l.epochs[p], 0)
}

func (l leaderEpochs) with(epochs map[Partition]int32, topics Topics) leaderEpochs {
	if len(epochs) == 0 {
		return l
	}
	next := leaderEpochs{make(map[Partition]int32, len(l.epochs)+len(epochs)), map[string][16]byte{}}
	maps.Copy(next.epochs, l.epochs)
	for p, epoch := range epochs {
		topic, _ := topics.ByName(p.Topic)
		next.epochs[p], next.topicIDs[p.Topic] = epoch, topic.ID
	}
	maps.Copy(next.topicIDs, l.topicIDs)
	return next
}

// changedEpochs returns the epochs to store for partitions that a request names. For a Check, checked holds
// the leader's epochs. For a client's request it is nil, and this node's view is used instead, so that
// the Check which follows seldom costs a second record.
func (s *State) changedEpochs(t *transaction, partitions []Partition, checked map[Partition]Epochs) map[Partition]int32 {
	if s.leaderEpoch == nil {
		return nil
	}
	changed := map[Partition]int32{}
	for _, p := range partitions {
		stored, reported, included := t.leaderEpochs.epochs[p], checked[p], t.includes(p)
		switch {
		case checked == nil && !included:
			epoch, known := s.leaderEpoch(p)
			if !known {
				epoch = noLeader
			}
			changed[p] = epoch
		case checked == nil:
		case !included || stored == noLeader:
			changed[p] = reported.Leader
		case reported.Leader > stored && reported.Loss <= stored: // after a loss the old epoch stays, and stops the commit
			changed[p] = reported.Leader
		}
	}
	return changed
}

// encode adds a topic's id and its partitions' epochs to its part of a record.
func (l leaderEpochs) encode(topic *kmsg.TxnMetadataValueTopic) {
	id, known := l.topicIDs[topic.Topic]
	if !known {
		return
	}
	data := append(make([]byte, 0, len(id)+4*len(topic.Partitions)), id[:]...)
	for _, number := range topic.Partitions {
		data = binary.BigEndian.AppendUint32(data, uint32(l.epochs[Partition{topic.Topic, number}]))
	}
	topic.UnknownTags.Set(epochsTag, data)
}

func decodeLeaderEpochs(topics []kmsg.TxnMetadataValueTopic) (l leaderEpochs) {
	const idBytes = 16
	for _, topic := range topics {
		data := tagged(&topic.UnknownTags, epochsTag)
		if len(data) != idBytes+4*len(topic.Partitions) {
			continue
		}
		if l.epochs == nil {
			l = leaderEpochs{map[Partition]int32{}, map[string][16]byte{}}
		}
		l.topicIDs[topic.Topic] = [idBytes]byte(data)
		for i, number := range topic.Partitions {
			l.epochs[Partition{topic.Topic, number}] = int32(binary.BigEndian.Uint32(data[idBytes+4*i:]))
		}
	}
	return l
}

func (e Epochs) appendTo(data []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(data, uint32(e.Leader)), uint32(e.Loss))
}

// checkedEpochs reads the epochs in a Check. A leader of an older release sends none.
func checkedEpochs(a addition) map[Partition]Epochs {
	checked := map[Partition]Epochs{}
	for _, topic := range a.Topics {
		data := tagged(&topic.UnknownTags, epochsTag)
		if len(data) != 8*len(topic.Partitions) {
			continue
		}
		for i, number := range topic.Partitions {
			both := binary.BigEndian.Uint64(data[8*i:])
			checked[Partition{topic.Topic, number}] = Epochs{Leader: int32(both >> 32), Loss: int32(both)}
		}
	}
	return checked
}

func tagged(tags *kmsg.Tags, wanted uint32) (value []byte) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == wanted {
			value = data
		}
	})
	return value
}
