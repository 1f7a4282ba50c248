package broker

import (
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/partition"
	"millrace/broker/producer"
	"millrace/broker/session"
	"millrace/internal/vfs"
	"millrace/log"
	"millrace/protocol/batch"
	"millrace/replication"
)

const (
	readCommitted = 1
	// peerCheckInterval is how soon a long poll notices that its client has gone.
	peerCheckInterval = time.Second
	// maxCollect ends a fetch's round of its partitions once it has records, as its size limit does. Each
	// partition that is read from the disk may take a tenth of a second.
	maxCollect = 250 * time.Millisecond
)

// fetched is the answer for one partition.
type fetched struct {
	topic     *partition.Topic
	replica   *replication.Replica
	nearer    *int32 // a follower in the client's rack
	status    replication.Status
	span      log.Span
	aborted   producer.Aborted
	diverging *kmsg.FetchResponseTopicPartitionDivergingEpoch
	err       error
}

// fetch sends whole batches only, where Kafka cuts the last one at the size limit.
func (c *conn) fetch(request *kmsg.FetchRequest) error {
	response := request.ResponseKind().(*kmsg.FetchResponse)
	now, metered := time.Now(), c.metered()
	if metered {
		response.ThrottleMillis = c.limitFetch(request, now)
	}
	request.MaxWaitMillis = c.login.limitWait(request.MaxWaitMillis, now)
	f, refusal := c.sessions.Begin(request, session.OwnerOf(c.who, c.login.number), now)
	if refusal != nil {
		response.ErrorCode = refusal.Code
		return c.write(c.request.CorrelationID, response)
	}
	if response.SessionID = f.ID; response.ThrottleMillis > 0 {
		return c.write(c.request.CorrelationID, response)
	}
	results := make([]fetched, len(f.Partitions))
	defer releaseAll(results)
	if !c.collect(request, f.Partitions, results) && request.MaxWaitMillis > 0 {
		c.longPoll(request, f.Partitions, results)
	}
	records := c.describeFetched(request, &f, results, response)
	c.sessions.End(f)
	if metered {
		response.ThrottleMillis = c.chargeFetch(records, time.Now())
	}
	if err := c.socket.SetWriteDeadline(c.idleDeadline()); err != nil {
		return err
	}
	return c.writeFetched(response, records)
}

func releaseAll(results []fetched) {
	for i := range results {
		results[i].span.Release()
	}
}

// collect reads every partition afresh, and reports whether there is no reason to wait.
func (c *conn) collect(request *kmsg.FetchRequest, wanted []session.Partition, results []fetched) (enough bool) {
	releaseAll(results)
	view := c.partitions.View()
	maxBytes, total := int64(min(max(int(request.MaxBytes), 0), c.config.FetchMaxBytes)), int64(0)
	var t *partition.Topic
	var err error
	began, behind := time.Now(), false
	for i, w := range wanted {
		r := &results[i]
		if total > 0 && total < maxBytes && time.Since(began) > maxCollect {
			maxBytes = total
		}
		if i == 0 || w.Topic != wanted[i-1].Topic || w.TopicID != wanted[i-1].TopicID {
			t, err = c.findToRead(view, request, w.Topic, w.TopicID)
		}
		if *r = (fetched{topic: t, err: err}); err == nil {
			// The first batch is sent whatever its size, or a consumer with small limits would be stuck.
			room := max(0, min(int64(w.MaxBytes), maxBytes-total))
			r.err = c.read(request, w, log.Bounds{MaxBytes: room, AtLeastOne: total == 0, CanWait: true, Replay: &c.replay}, r)
		}
		total += r.span.Length
		// Where a limit or a segment's end held records back, waiting would bring no more.
		behind = behind || max(r.span.End.Offset, batch.Offset(w.Offset)) < readableEnd(r.status, request.IsolationLevel)
		enough = enough || r.err != nil || r.diverging != nil || r.nearer != nil
	}
	if !behind {
		c.replay = log.Replay{}
	}
	return enough || behind || len(wanted) == 0 || total >= min(int64(request.MinBytes), int64(c.config.FetchMaxBytes))
}

func readableEnd(status replication.Status, isolation int8) batch.Offset {
	if isolation == readCommitted {
		return status.Stable
	}
	return status.HighWatermark
}

func (c *conn) read(request *kmsg.FetchRequest, w session.Partition, bounds log.Bounds, r *fetched) (err error) {
	rack := request.Rack
	r.replica, r.status, r.aborted, err = r.topic.Reader(w.Partition, w.LeaderEpoch)
	follows := rack != "" && errors.Is(err, replication.ErrNotLeader) && r.status.Following && c.inSync(r.topic, w.Partition)
	if err != nil && !follows {
		return err
	}
	offset := batch.Offset(w.Offset)
	if w.LastFetchedEpoch >= 0 && !follows {
		epoch, end := r.replica.EpochEnd(w.LastFetchedEpoch)
		if end < 0 || offset < r.status.Start {
			return kerr.OffsetOutOfRange
		}
		if epoch < w.LastFetchedEpoch || end < offset {
			r.diverging = &kmsg.FetchResponseTopicPartitionDivergingEpoch{Epoch: epoch, EndOffset: int64(end)}
			return nil
		}
	}
	switch {
	case offset > r.status.End && follows:
		return kerr.OffsetNotAvailable
	case offset < r.status.Start || offset > r.status.End:
		return kerr.OffsetOutOfRange
	case !follows && rack != "" && rack != c.config.Rack:
		r.nearer = c.inRack(r.topic, w.Partition, rack)
	}
	bounds.Limit = readableEnd(r.status, request.IsolationLevel)
	if r.nearer != nil || offset >= bounds.Limit || bounds.MaxBytes == 0 && !bounds.AtLeastOne {
		return nil
	}
	r.span, err = r.replica.Read(offset, bounds)
	return c.readFailure(r.replica, err)
}

// longPoll collects again whenever one of the partitions changes, until there is enough or time is up.
func (c *conn) longPoll(request *kmsg.FetchRequest, wanted []session.Partition, results []fetched) {
	watched := make([]*replication.Replica, len(results))
	for i, r := range results {
		watched[i] = r.replica
		r.replica.Watch(c.wake, r.status)
	}
	defer func() {
		for _, r := range watched {
			r.Unwatch(c.wake)
		}
	}()
	deadline := time.Now().Add(c.reservePoll(len(wanted), time.Duration(request.MaxWaitMillis)*time.Millisecond))
	timer := time.NewTimer(min(time.Until(deadline), peerCheckInterval))
	defer timer.Stop()
	for {
		select {
		case <-c.wake:
			if c.collect(request, wanted, results) {
				return
			}
		case <-timer.C:
			if time.Until(deadline) <= 0 || vfs.PeerClosed(c.socket) {
				return
			}
			timer.Reset(min(time.Until(deadline), peerCheckInterval))
		case <-c.ctx.Done():
			return
		}
	}
}

// The parts of Kafka's replies, in order.
const (
	knownPart = iota
	unknownIDPart
	unknownNamePart
	partCount
)

func (r *fetched) part() int {
	switch {
	case errors.Is(r.err, kerr.UnknownTopicID):
		return unknownIDPart
	case errors.Is(r.err, kerr.UnknownTopicOrPartition), errors.Is(r.err, kerr.TopicAuthorizationFailed):
		return unknownNamePart
	}
	return knownPart
}

func inReplyOrder(results []fetched) iter.Seq2[int, *fetched] {
	return func(yield func(int, *fetched) bool) {
		for part := range partCount {
			for i := range results {
				if results[i].part() == part && !yield(i, &results[i]) {
					return
				}
			}
		}
	}
}

// describeFetched fills in the response, and returns the records of each partition in it.
func (c *conn) describeFetched(request *kmsg.FetchRequest, f *session.Fetch, results []fetched, response *kmsg.FetchResponse) []vfs.Range {
	var records []vfs.Range
	for i, r := range inReplyOrder(results) {
		w := f.Partitions[i]
		marks := session.Marks{HighWatermark: int64(r.status.HighWatermark), Start: int64(r.status.Start)}
		stable := int64(r.status.Stable) // it moves only with one of the marks
		if r.err != nil {
			marks, stable = session.Marks{HighWatermark: -1, Start: -1}, -1
		}
		if !f.Tell(i, marks, r.span.Length > 0, r.err != nil || r.diverging != nil || r.nearer != nil) {
			continue
		}
		reply := kmsg.NewFetchResponseTopicPartition()
		reply.Partition, reply.ErrorCode = w.Partition, codeForOldClient(r.err, request.Version < 6)
		reply.HighWatermark, reply.LastStableOffset, reply.LogStartOffset = marks.HighWatermark, stable, marks.Start
		if request.IsolationLevel == readCommitted && r.err == nil {
			reply.AbortedTransactions = listAborted(r.aborted, batch.Offset(w.Offset), r.span.End.Offset)
		} else if r.part() != knownPart {
			reply.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
		}
		if r.diverging != nil {
			reply.DivergingEpoch = *r.diverging
		}
		if r.nearer != nil {
			reply.PreferredReadReplica = *r.nearer
		}
		if request.Version >= 16 && (errors.Is(r.err, kerr.FencedLeaderEpoch) || errors.Is(r.err, replication.ErrNotLeader)) {
			c.redirect(response, r.topic, &reply)
		}
		if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != w.Topic || response.Topics[n-1].TopicID != w.TopicID {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: w.Topic, TopicID: w.TopicID})
		}
		topic := &response.Topics[len(response.Topics)-1]
		topic.Partitions, records = append(topic.Partitions, reply), append(records, r.span.Range)
	}
	return records
}

func listAborted(aborted producer.Aborted, from, to batch.Offset) []kmsg.FetchResponseTopicPartitionAbortedTransaction {
	list := []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	for r := range aborted.Overlapping(from, to) {
		list = append(list, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: r.ProducerID, FirstOffset: int64(r.First)})
	}
	return list
}

func (c *conn) redirect(response *kmsg.FetchResponse, t *partition.Topic, reply *kmsg.FetchResponseTopicPartition) {
	e, epoch, known := c.leaderOf(t, reply.Partition)
	if !known {
		return
	}
	reply.CurrentLeader.LeaderID, reply.CurrentLeader.LeaderEpoch = e.node, epoch
	if !slices.ContainsFunc(response.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == e.node }) {
		response.Brokers = append(response.Brokers, kmsg.FetchResponseBroker{NodeID: e.node, Host: e.host, Port: e.port, Rack: e.rack})
	}
}
