package broker

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator"
	"millrace/broker/group"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/txn"
	"millrace/protocol/batch"
	"millrace/replication"
)

// transact serves every request that is the transaction coordinator's alone.
func (c *conn) transact(request kmsg.Request) error {
	response := c.denyTransaction(request)
	if response == nil {
		response = c.transactions.serve(request)
		c.screenTransactions(response)
	}
	return c.write(c.request.CorrelationID, response)
}

func (c *conn) txnOffsetCommit(request *kmsg.TxnOffsetCommitRequest) error {
	err := c.require(txnWrite, request.TransactionalID)
	if err == nil {
		err = c.require(groupRead, request.Group)
	}
	if err != nil {
		return c.write(c.request.CorrelationID, group.Deny(request, codeOf(err)))
	}
	c.awaitOpened(metadata.OffsetsTopic)
	all, call := c.groups.follow(), c.groupCall()
	topics := group.Limit(all, call.MayUse)
	if !group.NamesPartition(request, topics) { // it must not open a transaction
		return c.write(c.request.CorrelationID, group.Refuse(request, topics, kerr.UnknownTopicOrPartition.Code))
	}
	response, code := c.commitInTransaction(call, request, all.view.Topic(metadata.OffsetsTopic))
	if code == kerr.NotLeaderForPartition.Code || code == kerr.KafkaStorageError.Code {
		code = kerr.NotCoordinator.Code
	}
	if code != 0 {
		response = group.Refuse(request, topics, code)
	}
	c.reportGroupLimit(request.Group, response)
	return c.write(c.request.CorrelationID, response)
}

func (c *conn) commitInTransaction(call group.Call, request *kmsg.TxnOffsetCommitRequest, offsets *partition.Topic) (kmsg.Response, int16) {
	if offsets == nil {
		return nil, kerr.NotCoordinator.Code
	}
	p := txn.Partition{Topic: offsets.Name, Number: group.PartitionOf(request.Group, int32(len(offsets.Local)))}
	r, err := offsets.Replica(p.Number)
	if err != nil {
		return nil, kerr.NotCoordinator.Code
	}
	h := batch.TransactionalHeader(request.ProducerID, request.ProducerEpoch)
	pass, err := partition.Verify(r, h, txn.Bumps(kmsg.TxnOffsetCommit, request.Version), time.Now().UnixMilli())
	if err != nil {
		return nil, codeOf(err)
	}
	if c.mustCheck(pass, kmsg.TxnOffsetCommit, request.Version) {
		check := txn.Check(kmsg.TxnOffsetCommit, request.Version, request.TransactionalID, h.ProducerID, h.ProducerEpoch,
			openingOf(p, pass))
		answer := c.askCoordinator(check)
		if code := txn.Verdict(kmsg.TxnOffsetCommit, request.Version, answer, p); code != 0 {
			return nil, code
		}
	}
	response, refusal := c.groups.DoAlone(p.Number, time.Now(), func(m *groupMachine, token coordinator.Token, out *coordinator.Outbox) {
		if err = partition.Try(r, pass.LeaderEpoch, h, pass.Admit); err != nil {
			out.Reply(token, nil)
			return
		}
		call.Token, call.Now = group.Token(token), time.Now()
		m.commitInTransaction(call, request, out)
	}).Wait()
	if refusal != nil {
		return nil, refusal.Code
	}
	if err == nil && c.transactions.mustSync(r, h.ProducerID) && awaitSync(c.ctx, r) != nil {
		return nil, kerr.NotCoordinator.Code
	}
	return response, codeOf(err)
}

func (m *groupMachine) commitInTransaction(call group.Call, request *kmsg.TxnOffsetCommitRequest, out *coordinator.Outbox) {
	m.catchUp(out)
	result := m.Handle(call, request)
	if len(result.Records) > 0 {
		var records batch.Builder
		for _, r := range result.Records {
			records.Add(r.Key, r.Value)
		}
		out.Batch(records.FinishInTransaction(request.ProducerID, request.ProducerEpoch, call.Now.UnixMilli()))
	}
	post(nil, result.Replies, out)
}

// mark writes a marker to a partition of __consumer_offsets, and returns what waits for its commit.
func (g *groupCoordinator) mark(r *replication.Replica, number int32, marker partition.Marker) (wait func() error) {
	g.follow()
	var err error
	pending := g.DoAlone(number, time.Now(), func(m *groupMachine, token coordinator.Token, out *coordinator.Outbox) {
		data, h := marker.Batch(marker.ProducerID, marker.ProducerEpoch, time.Now().UnixMilli(), false)
		if err = partition.Try(r, replication.AnyEpoch, h, marker.Admit); err == nil {
			m.EndTransaction(marker.ProducerID, marker.Commit)
			out.Batch(data, h)
		}
		out.Reply(token, nil)
	})
	return func() error {
		if _, refusal := pending.Wait(); refusal != nil {
			return replication.ErrNotLeader
		}
		return err
	}
}

func (c *conn) describeProducers(request *kmsg.DescribeProducersRequest, response *kmsg.DescribeProducersResponse) {
	view := c.partitions.View()
	described := map[txn.Partition]bool{} // a short request must not make a reply of any size
	for _, asked := range request.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, number := range asked.Partitions {
			p := txn.Partition{Topic: asked.Topic, Number: number}
			if described[p] {
				continue
			}
			described[p] = true
			reply, err := kmsg.DescribeProducersResponseTopicPartition{Partition: number}, metadata.CheckName(asked.Topic)
			if err == nil {
				err = c.require(topicRead, asked.Topic)
			}
			if err == nil {
				reply.ActiveProducers, err = view.Topic(asked.Topic).Producers(number)
			}
			reply.ErrorCode, reply.ErrorMessage = describe(err)
			topic.Partitions = append(topic.Partitions, reply)
		}
		response.Topics = append(response.Topics, topic)
	}
}
