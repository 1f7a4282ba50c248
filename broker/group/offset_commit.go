package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/assignor"
	"millrace/broker/group/record"
)

// commitRequest is what plain and transactional commits have in common.
type commitRequest struct {
	group, memberID string
	instanceID      *string
	generation      int32
	topics          []offsetTopic
	transactional   bool
	producerID      int64
	modern          bool // its version knows the error codes of KIP-848
	retentionMillis int64
}

func (c commitRequest) anonymous() bool {
	return c.generation < 0 && c.memberID == "" && c.instanceID == nil
}

// codeFor gives an older client the nearest error that it knows.
func (c commitRequest) codeFor(modern *kerr.Error) int16 {
	if c.modern {
		return modern.Code
	}
	return kerr.IllegalGeneration.Code
}

func (s *State) commit(r *kmsg.OffsetCommitRequest, topics []offsetTopic) int16 {
	return s.commitOffsets(commitRequest{
		group: r.Group, memberID: r.MemberID, instanceID: r.InstanceID, generation: r.Generation, topics: topics,
		producerID: NoProducer, modern: r.Version >= 9, retentionMillis: r.RetentionTimeMillis,
	})
}

func (s *State) txnCommit(r *kmsg.TxnOffsetCommitRequest, topics []offsetTopic) int16 {
	switch {
	case r.Group == "":
		return kerr.InvalidGroupID.Code
	case r.ProducerID < 0:
		return kerr.InvalidProducerIDMapping.Code
	}
	return s.commitOffsets(commitRequest{
		group: r.Group, memberID: r.MemberID, instanceID: r.InstanceID, generation: r.Generation, topics: topics,
		transactional: true, producerID: r.ProducerID, modern: r.Version >= 6, retentionMillis: -1,
	})
}

func (s *State) commitOffsets(c commitRequest) (code int16) {
	if len(c.topics) == 0 {
		return 0
	}
	if s.groups[c.group] == nil && c.generation >= 0 {
		return c.codeFor(kerr.GroupIDNotFound)
	}
	if s.refusesGroup(c.group) {
		return kerr.PolicyViolation.Code
	}
	if c.size() > int64(s.config.MaxBytes) {
		return kerr.InvalidCommitOffsetSize.Code
	}
	g := s.ensureGroup(c.group)
	switch {
	case c.generation < 0 && g.empty(): // the group only stores offsets
	case g.consumer != nil:
		code = s.checkConsumerCommit(g.consumer, c)
	default:
		code = s.checkClassicCommit(g.classic, c)
	}
	if code != 0 {
		return code
	}
	for _, t := range c.topics {
		for i, p := range t.partitions {
			if s.oversized(p.metadata) {
				t.partitions[i].code = kerr.OffsetMetadataTooLarge.Code
				continue
			}
			value := &kmsg.OffsetCommitValue{
				Version: 4, Offset: p.offset, LeaderEpoch: p.leaderEpoch, Metadata: p.metadata, CommitTimestamp: s.now.UnixMilli(), TopicID: t.id,
			}
			if c.retentionMillis != -1 {
				value.Version, value.ExpireTimestamp = record.ExpiringVersion, value.CommitTimestamp+c.retentionMillis
			}
			tp := topicPartition{t.name, p.index}
			s.storeOffset(g, tp, value, c.producerID)
			s.write(g.offsetKey(tp), record.Offset{OffsetCommitValue: value})
		}
	}
	return 0
}

// oversized counts as Kafka does: in characters, whatever the setting's name says.
func (s *State) oversized(metadata string) bool {
	return len(metadata) > record.MaxStringBytes || javaLength(metadata) > s.config.OffsetMetadataMaxBytes
}

func (s *State) checkClassicCommit(g *classicGroup, c commitRequest) int16 {
	if c.transactional && c.anonymous() {
		return 0
	}
	m, code := g.findAt(c.memberID, c.instanceID, c.generation)
	switch {
	case code != 0 || c.transactional:
		return code
	case g.phase == completing:
		return kerr.RebalanceInProgress.Code
	}
	s.keepClassicAlive(g, m)
	return 0
}

// checkConsumerCommit accepts an old epoch for partitions that the member has owned ever since.
func (s *State) checkConsumerCommit(g *consumerGroup, c commitRequest) int16 {
	m := g.members[c.memberID]
	switch {
	case c.transactional && c.anonymous() && c.generation == -1:
		return 0
	case m == nil:
		return kerr.UnknownMemberID.Code
	case !c.transactional && !c.modern && !m.Classic:
		return kerr.UnsupportedVersion.Code
	case c.generation == m.Epoch || c.generation < m.Epoch && s.ownedSince(m, c):
		return 0
	case m.Classic:
		return kerr.IllegalGeneration.Code
	}
	return c.codeFor(kerr.StaleMemberEpoch)
}

func (s *State) ownedSince(m *consumer, c commitRequest) bool {
	for _, t := range c.topics {
		for _, p := range t.partitions {
			key := assignor.Partition{Topic: t.id, Index: p.index}
			since, owned := m.Assigned[key]
			if !owned {
				since, owned = m.Revoking[key]
			}
			if (!owned || c.generation < since) && !s.oversized(p.metadata) {
				return false
			}
		}
	}
	return true
}
