package offsets

import (
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/group/record"
)

// Commit is what OffsetCommit and TxnOffsetCommit have in common.
type Commit struct {
	Group, MemberID string
	InstanceID      *string
	Generation      int32 // or the member epoch
	KIP848          bool  // its version knows the error codes of KIP-848

	producerID      int64
	retentionMillis int64
	topics          []topic
}

// Transactional reports whether the request is a TxnOffsetCommit.
func (c Commit) Transactional() bool { return c.producerID != NoProducer }

// Anonymous reports whether the request names no member.
func (c Commit) Anonymous() bool { return c.Generation < 0 && c.MemberID == "" && c.InstanceID == nil }

// Code returns an error of KIP-848, or ILLEGAL_GENERATION if the request is too old for that.
func (c Commit) Code(kind *kerr.Error) int16 {
	if c.KIP848 {
		return kind.Code
	}
	return kerr.IllegalGeneration.Code
}

// Partitions yields the topic id and the index of each partition whose offset is to be stored.
func (c Commit) Partitions(yield func([16]byte, int32) bool) {
	for _, t := range c.topics {
		for _, p := range t.partitions {
			if p.code == 0 && !yield(t.id, p.index) {
				return
			}
		}
	}
}

// Size is at least the bytes of the commit's records, each of which repeats the group's id and its topic's name.
func (c Commit) Size() (bytes int64) {
	const overheadBytes = 64
	for _, t := range c.topics {
		for _, p := range t.partitions {
			bytes += int64(overheadBytes + len(c.Group) + len(t.name) + min(len(p.metadata), record.MaxStringBytes))
		}
	}
	return bytes
}

// Commit serves an OffsetCommit or a TxnOffsetCommit. It stores the offsets if check returns no error code.
func (s *Store) Commit(request kmsg.Request, check func(Commit) int16) kmsg.Response {
	return answer(request, Limit(s.env.Topics, s.env.Call.MayUse), func(topics []topic) int16 {
		var c Commit
		switch r := request.(type) {
		case *kmsg.OffsetCommitRequest:
			c = Commit{r.Group, r.MemberID, r.InstanceID, r.Generation, r.Version >= 9, NoProducer, r.RetentionTimeMillis, topics}
		case *kmsg.TxnOffsetCommitRequest:
			if r.Group == "" {
				return kerr.InvalidGroupID.Code
			} else if r.ProducerID < 0 {
				return kerr.InvalidProducerIDMapping.Code
			}
			c = Commit{r.Group, r.MemberID, r.InstanceID, r.Generation, r.Version >= 6, r.ProducerID, -1, topics}
		}
		if len(topics) == 0 {
			return 0
		}
		s.refuseLongMetadata(topics)
		code := check(c)
		if code == 0 {
			s.write(c)
		}
		return code
	})
}

// refuseLongMetadata applies offset.metadata.max.bytes as Kafka does: to Java characters, whatever its name says.
func (s *Store) refuseLongMetadata(topics []topic) {
	for _, t := range topics {
		for i, p := range t.partitions {
			length := 0
			for _, r := range p.metadata {
				length += utf16.RuneLen(r)
			}
			if length > s.env.Config.OffsetMetadataMaxBytes || len(p.metadata) > record.MaxStringBytes {
				t.partitions[i].code = kerr.OffsetMetadataTooLarge.Code
			}
		}
	}
}

func (s *Store) write(c Commit) {
	now := s.env.Now.UnixMilli()
	for _, t := range c.topics {
		for _, p := range t.partitions {
			if p.code != 0 {
				continue
			}
			value := &kmsg.OffsetCommitValue{
				Version: 4, Offset: p.offset, LeaderEpoch: p.leaderEpoch, Metadata: p.metadata, CommitTimestamp: now, TopicID: t.id,
			}
			if c.retentionMillis != -1 {
				value.Version, value.ExpireTimestamp = record.ExpiringVersion, now+c.retentionMillis
			}
			key := record.Key{Kind: record.KindOffset, Group: c.Group, Name: t.name, Partition: p.index}
			s.Apply(key, value, c.producerID)
			s.env.Write(key, record.Offset{OffsetCommitValue: value})
		}
	}
}
