package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/quota"
	"millrace/broker/txn"
	"millrace/protocol"
	"millrace/protocol/batch"
	"millrace/replication"
)

const acksAll = -1

var errUnacknowledged = errors.New("a write with acks=0 failed, and closing is the only way to say so")

// offered is one partition's batch on its way to the log.
type offered struct {
	topic   *partition.Topic
	reply   *kmsg.ProduceResponseTopicPartition
	replica *replication.Replica
	replication.Proposal
	pass partition.Pass
}

// awaited is a stored batch whose reply waits for its commit.
type awaited struct {
	receipt replication.Receipt
	topic   *partition.Topic
	reply   *kmsg.ProduceResponseTopicPartition
}

// production is a Produce in progress.
type production struct {
	request  *kmsg.ProduceRequest
	response *kmsg.ProduceResponse
	pending  []awaited
	failure  error

	correlationID int32
	deadline      time.Time
}

// produce stores each batch, at once or with those of the next requests, and leaves the reply to wait for the commits.
func (c *conn) produce(request *kmsg.ProduceRequest) error {
	more, err := c.beginGathering(request)
	if err != nil {
		return err
	}
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	response.Topics = make([]kmsg.ProduceResponseTopic, len(request.Topics))
	view, now := c.partitions.View(), time.Now()
	p := production{request: request, response: response, correlationID: c.request.CorrelationID, deadline: now.Add(timeout(request.TimeoutMillis))}
	var opening []offered
	denied := c.deniesTransaction(request)
	for i, asked := range request.Topics {
		t, topicErr := c.findToWrite(view, request, &asked, denied)
		replies := make([]kmsg.ProduceResponseTopicPartition, len(asked.Partitions))
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: replies}
		for j, sent := range asked.Partitions {
			o := offered{topic: t, reply: &replies[j], Proposal: replication.Proposal{Data: sent.Records, Err: topicErr}}
			o.reply.Default()
			if o.reply.Partition = sent.Partition; o.Err == nil {
				o.Err = c.prepare(request, &o, now.UnixMilli())
			}
			switch {
			case o.Err == nil && c.gathered != nil && needsRecompression(&t.Config, o.Header):
				c.gathered.appendOffers() // which come first
				c.store(&p, &o)
			case o.Err == nil && c.gathered != nil:
				c.gathered.offer(o)
			case o.Err == nil && c.mustCheck(o.pass, kmsg.Produce, request.Version):
				opening = append(opening, o)
			default:
				c.store(&p, &o)
			}
		}
	}
	if c.metered() {
		response.ThrottleMillis = c.charge(quota.Produce, int64(c.request.Size), now)
	}
	if c.gathered != nil {
		if c.gather(p); more && c.mute.under == nil {
			return nil
		}
		return c.storeGathered()
	}
	c.turn.End()
	c.storeOpening(&p, opening)
	if request.Acks == 0 {
		if p.failure != nil {
			return fmt.Errorf("%w: %w", errUnacknowledged, p.failure)
		}
		return nil
	}
	return c.inOrder(len(p.pending) > 0, c.replyTo(&p))
}

// replyTo keeps nothing of the request alive.
func (c *conn) replyTo(p *production) func() error {
	pending, response, correlationID, deadline := p.pending, p.response, p.correlationID, p.deadline
	return func() error {
		c.awaitCommits(pending, deadline, response)
		return c.hold(correlationID, response)
	}
}

// prepare does all that comes before the append, but for asking a coordinator.
func (c *conn) prepare(request *kmsg.ProduceRequest, o *offered, now int64) error {
	t := o.topic
	if err := checkFirst(request, o); err != nil {
		return err
	}
	if metadata.IsInternal(t.Name) {
		return protocol.Errorf(kerr.InvalidTopicException, "only brokers may write to the internal topic %s", t.Name)
	}
	if c.ctx.Err() != nil {
		return replication.ErrNotLeader
	}
	r, status, err := t.Leader(o.reply.Partition, -1)
	if err != nil {
		return err
	}
	h, err := c.check(request, t, o.Data, now)
	refused, forRecords := errors.AsType[*batch.RecordsError](err)
	if err == nil || errors.Is(err, batch.ErrTimestamp) || errors.Is(err, batch.ErrInvalid) && h.Size > 0 && h.Size == int64(len(o.Data)) {
		o.reply.LogStartOffset = int64(status.Start)
	}
	for i := 0; forRecords && i < len(refused.Records); i++ {
		_, message := describe(refused.Records[i].Err)
		o.reply.ErrorRecords = append(o.reply.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: refused.Records[i].Index, ErrorMessage: message})
	}
	if err != nil {
		return err
	}
	o.Header = h
	if needed := o.minInSync(); request.Acks == acksAll && needed > 1 {
		if inSync := r.InSync(); inSync > 0 && inSync < needed {
			return protocol.Errorf(kerr.NotEnoughReplicas, "min.insync.replicas is %d, and the partition has %d in sync",
				t.Config.MinInSyncReplicas, inSync)
		}
	}
	if o.replica = r; h.Transactional() {
		if o.pass, err = partition.Verify(r, o.Header, txn.Bumps(kmsg.Produce, request.Version), now); err != nil {
			o.reply.LogStartOffset = -1
		}
	}
	return err
}

func (o *offered) minInSync() int {
	return o.topic.Partitions[o.reply.Partition].MinInSync(o.topic.Config.MinInSyncReplicas)
}

func (o *offered) append() (replication.Receipt, error) {
	if o.Header.Transactional() {
		return o.replica.AppendIn(o.pass.LeaderEpoch, o.Data, o.Header, o.pass.Admit)
	}
	return o.replica.Append(o.Data, o.Header)
}

// store appends a batch, or refuses it if there already is an error.
func (c *conn) store(p *production, o *offered) {
	if o.Err == nil {
		o.Data, o.Header, o.Err = c.recompress(&o.topic.Config, o.Data, o.Header)
	}
	if o.Err == nil {
		o.Receipt, o.Err = o.append()
	}
	o.Data = nil
	c.settle(p, o)
}

// settle puts what has become of a batch in its reply.
func (c *conn) settle(p *production, o *offered) {
	if o.Err != nil {
		c.refuse(p.response, o.topic, o.reply, o.Err)
		p.failure = o.Err
		return
	}
	receipt := o.Receipt
	o.reply.BaseOffset = int64(receipt.Header.BaseOffset)
	if receipt.Repeat || o.Header.LogAppendTime() {
		o.reply.LogAppendTime = receipt.Header.MaxTimestamp
	}
	if p.request.Acks == acksAll {
		receipt = receipt.Needing(o.minInSync())
	}
	waits := p.request.Acks == acksAll || o.topic.Config.Flushes()
	if o.Header.Transactional() && c.transactions.mustSync(o.replica, o.Header.ProducerID) {
		receipt, waits = receipt.OnDisk(), true
	}
	if settled, err := receipt.Outcome(); waits && (!settled || err != nil) {
		p.pending = append(p.pending, awaited{receipt, o.topic, o.reply})
	}
}

// checkFirst finds the faults that Kafka reports ahead of all others.
func checkFirst(request *kmsg.ProduceRequest, o *offered) error {
	if o.reply.Partition < 0 || int(o.reply.Partition) >= len(o.topic.Partitions) {
		return kerr.UnknownTopicOrPartition
	}
	if request.Version < 7 {
		if h, err := batch.ParseHeader(o.Data); err == nil && h.Codec() == batch.Zstd && h.Size <= int64(len(o.Data)) {
			return protocol.Errorf(kerr.UnsupportedCompressionType, "zstd needs version 7 of Produce, and this is version %d", request.Version)
		}
	}
	if request.Acks < acksAll || request.Acks > 1 {
		return protocol.Errorf(kerr.InvalidRequiredAcks, "acks is %d and must be 0, 1 or all", request.Acks)
	}
	return nil
}

func (c *conn) check(request *kmsg.ProduceRequest, t *partition.Topic, data batch.Batch, now int64) (batch.Header, error) {
	h, err := data.Accept(batch.Rules{
		MaxBytes: t.Config.MaxMessageBytes, MaxDecompressedBytes: c.config.DecompressedMaxBytes, LogAppendTime: t.Config.LogAppendTime,
		NeedKeys: t.Config.Compact, MaxMillisBefore: t.Config.TimestampBeforeMaxMillis, MaxMillisAfter: t.Config.TimestampAfterMaxMillis,
		MaxCompressedRecordBytes: t.Config.MaxDecompressedRecordBytes,
	}, now)
	switch {
	case errors.Is(err, batch.ErrOldFormat):
		c.noisy.Warn().Str("topic", t.Name).Str("clientId", c.request.ClientID()).Stringer("client", c.socket.RemoteAddr()).
			Msg("refusing records in message format 0 or 1; upgrade the client, or set its protocol version to Kafka 2.1 or later")
	case err != nil:
	case h.Size > t.Config.SegmentBytes:
		err = protocol.Errorf(kerr.RecordListTooLarge, "the batch has %d bytes and segment.bytes is %d", h.Size, t.Config.SegmentBytes)
	case h.Transactional() && request.TransactionID == nil:
		err = protocol.Errorf(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional id")
	}
	return h, err
}

func (c *conn) awaitCommits(pending []awaited, deadline time.Time, response *kmsg.ProduceResponse) {
	for _, p := range pending {
		settled, err := p.receipt.Outcome()
		if !settled {
			_ = c.flush() // a failure has closed the connection
			ctx, cancel := context.WithDeadline(c.ctx, deadline)
			err = p.receipt.Wait(ctx)
			cancel()
		}
		if err != nil {
			c.refuse(response, p.topic, p.reply, err)
		}
	}
}

// refuse also names the new leader to a client that can use that.
func (c *conn) refuse(response *kmsg.ProduceResponse, t *partition.Topic, reply *kmsg.ProduceResponseTopicPartition, err error) {
	_, reply.ErrorMessage = describe(err)
	reply.ErrorCode, reply.BaseOffset, reply.LogAppendTime = codeForOldClient(err, response.Version < 4), -1, -1
	if !errors.Is(err, replication.ErrNotLeader) {
		return
	}
	if r, err := t.Replica(reply.Partition); err == nil {
		r.AwaitSuccessor(c.ctx)
	}
	if response.Version < 10 {
		return
	}
	if e, epoch, known := c.leaderOf(t, reply.Partition); known && e.node != c.config.NodeID {
		reply.CurrentLeader.LeaderID, reply.CurrentLeader.LeaderEpoch = e.node, epoch
		if !slices.ContainsFunc(response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == e.node }) {
			response.Brokers = append(response.Brokers, kmsg.ProduceResponseBroker{NodeID: e.node, Host: e.host, Port: e.port, Rack: e.rack})
		}
	}
}
