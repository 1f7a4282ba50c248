//go:build compat

package differential

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// records writes, reads and trims partitions.
type records struct {
	*sequence
	topics    []topic
	producers map[place]*kmsg.RecordBatch // the last batch that was accepted from the idempotent producer
	trimmed   map[place]bool
	session   struct{ id, epoch int32 }
}

type place struct {
	topic
	partition int32
}

func recordSteps(s *sequence) []func() {
	// Kafka's cleaner and Millrace's first check apply retention on clocks of their own.
	const forEver = "retention.ms=-1"
	r := &records{sequence: s, trimmed: map[place]bool{}, producers: map[place]*kmsg.RecordBatch{}, topics: s.create(
		newTopic("plain", 2, forEver),
		newTopic("packed", 2, "compression.type="+pick(s, codecs[1:6]...), "max.message.bytes=1500", forEver),
		newTopic("keyed", 2, "cleanup.policy="+pick(s, "compact", "compact,delete"), "max.decompressed.message.bytes=1000", forEver),
		newTopic("stamped", 2, "message.timestamp.type=LogAppendTime"),
	)}
	return []func(){
		r.produce, r.produce, r.produce, r.produce, r.fetch, r.fetch, r.fetchInSession, r.listOffsets, r.listOffsets, r.trim,
		r.findEpoch,
	}
}

func (r *records) place() place {
	return place{r.among(r.topics), rarely(r.sequence, pick[int32](r.sequence, 0, 0, 1), 2, -1)}
}

// places are in distinct topics, so that each is one entry of a request.
func (r *records) places() []place {
	return distinct(r.sequence, r.place, func(p place) string { return p.name })
}

func (r *records) leaderEpoch() int32 { return rarely(r.sequence, pick[int32](r.sequence, -1, 0), 1) }

func (r *records) offset() int64 {
	return rarely(r.sequence, r.random.Int64N(6)*r.random.Int64N(4), -1, -2, 1000)
}

func (r *records) produce() {
	s := r.sequence
	request := &kmsg.ProduceRequest{
		Version: s.version(kmsg.Produce), Acks: rarely(s, pick[int16](s, -1, -1, 1), 0, 0, 2),
		TimeoutMillis: timeoutMillis,
	}
	places, batches := r.places(), map[place]*kmsg.RecordBatch{}
	for _, p := range places {
		b := r.nextBatch(p)
		data := encode(b)
		batches[p] = &b
		if s.oneIn(10) && len(places) == 1 && b.ProducerID < 0 && p.name == "plain" {
			data = s.spoil(b)
		}
		request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{
			Topic: p.name, TopicID: p.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.partition, Records: data}},
		})
	}
	for _, t := range s.do(request).(*kmsg.ProduceResponse).Topics {
		p := places[slices.IndexFunc(places, func(p place) bool { return p.name == t.Topic || p.id == t.TopicID })]
		if t.Partitions[0].ErrorCode == 0 && batches[p].ProducerID >= 0 {
			r.producers[p] = batches[p]
		}
	}
	if request.Acks != -1 && !s.diverged {
		r.awaitCommits(places)
	}
}

func (r *records) nextBatch(p place) kmsg.RecordBatch {
	s, last := r.sequence, r.producers[p]
	b := s.newBatch()
	switch {
	case s.oneIn(2):
	case last == nil:
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = 1_000_000, 1, 0
	case s.oneIn(5):
		return *last
	default:
		b.ProducerID, b.ProducerEpoch = last.ProducerID, rarely(s, last.ProducerEpoch, 0, last.ProducerEpoch+1)
		b.FirstSequence = rarely(s, last.FirstSequence+last.NumRecords, 0, 500)
	}
	return b
}

// awaitCommits waits for what Millrace acknowledges before it is readable.
func (r *records) awaitCommits(places []place) {
	for _, p := range places {
		request := &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: p.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: p.partition, Timestamp: -1}}},
		}}
		end := r.kafka.call(r.T, request).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
		await(r.T, r.millrace, request, func(reply *kmsg.ListOffsetsResponse) bool { return reply.Topics[0].Partitions[0].Offset == end })
	}
}

func (r *records) fetchRequest(version int16) *kmsg.FetchRequest {
	s, request := r.sequence, kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.IsolationLevel, request.MaxBytes = version, -1, pick[int8](s, 0, 1), rarely[int32](s, 1<<20, 1, 0)
	for _, p := range r.places() {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.CurrentLeaderEpoch = p.partition, r.offset(), r.leaderEpoch()
		wanted.PartitionMaxBytes, wanted.LastFetchedEpoch = pick[int32](s, 1<<20, 1<<20, 1, 0), rarely[int32](s, -1, 0)
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{
			Topic: p.name, TopicID: p.id,
			Partitions: []kmsg.FetchRequestTopicPartition{wanted},
		})
	}
	return request
}

func (r *records) fetch() { r.do(r.fetchRequest(r.version(kmsg.Fetch))) }

func (r *records) fetchInSession() {
	s, request := r.sequence, r.fetchRequest(pick[int16](r.sequence, 13, 16, 18))
	request.SessionID, request.SessionEpoch = r.session.id, rarely(s, r.session.epoch, 0, -1, 77)
	if p := r.place(); r.session.id != 0 && s.oneIn(3) {
		request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: p.id, Partitions: []int32{p.partition}}}
	}
	if reply := s.do(request).(*kmsg.FetchResponse); reply.ErrorCode == 0 {
		r.session.id, r.session.epoch = reply.SessionID, request.SessionEpoch+1
		if reply.SessionID == 0 {
			r.session.epoch = 0
		}
	}
}

func (r *records) listOffsets() {
	s := r.sequence
	request := &kmsg.ListOffsetsRequest{
		Version: s.version(kmsg.ListOffsets), ReplicaID: -1, IsolationLevel: pick[int8](s, 0, 1),
		TimeoutMillis: timeoutMillis,
	}
	for _, p := range r.places() {
		wanted := kmsg.ListOffsetsRequestTopicPartition{
			Partition: p.partition, CurrentLeaderEpoch: r.leaderEpoch(),
			Timestamp: pick(s, -1, -2, -3, -4-s.random.Int64N(4), 0, longAgo+s.random.Int64N(120), longAgo+s.random.Int64N(120), 2*longAgo),
		}
		// Which batches share a millisecond is up to the clock, and Kafka may name a deleted record.
		if wanted.Timestamp == -3 && (p.name == "stamped" || r.trimmed[p]) {
			wanted.Timestamp = -1
		}
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{
			Topic: p.name, Partitions: slices.Repeat([]kmsg.ListOffsetsRequestTopicPartition{wanted}, rarely(s, 1, 2)),
		})
	}
	s.do(request)
}

func (r *records) trim() {
	request := &kmsg.DeleteRecordsRequest{Version: r.version(kmsg.DeleteRecords), TimeoutMillis: timeoutMillis}
	for _, p := range r.places() {
		r.trimmed[p] = true
		request.Topics = append(request.Topics, kmsg.DeleteRecordsRequestTopic{
			Topic: p.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.partition, Offset: r.offset()}},
		})
	}
	r.do(request)
}

func (r *records) findEpoch() {
	request := &kmsg.OffsetForLeaderEpochRequest{Version: r.version(kmsg.OffsetForLeaderEpoch), ReplicaID: -1}
	for _, p := range r.places() {
		request.Topics = append(request.Topics, kmsg.OffsetForLeaderEpochRequestTopic{
			Topic: p.name,
			Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{
				Partition: p.partition, CurrentLeaderEpoch: r.leaderEpoch(),
				LeaderEpoch: r.leaderEpoch(),
			}},
		})
	}
	r.do(request)
}
