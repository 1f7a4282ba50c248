package broker

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/txn"
	"millrace/protocol"
	"millrace/replication"
)

// mustCheck reports whether a write opens a transaction in its partition, and needs the coordinator's word.
func (b *Broker) mustCheck(pass partition.Pass, write kmsg.Key, version int16) bool {
	return pass.Needed() && (b.config.Transactions.Verify || txn.Bumps(write, version))
}

func openingOf(p txn.Partition, pass partition.Pass) txn.Opening {
	return txn.Opening{Partition: p, Epochs: txn.Epochs{Leader: pass.LeaderEpoch, Loss: pass.LossEpoch}}
}

var errTwoProducers = protocol.Errorf(kerr.InvalidProducerIDMapping, "the request's transactional batches are of more than one producer or epoch")

// storeOpening stores the batches that open a transaction, after one question to the coordinator. It holds
// the connection meanwhile, so that later batches stay behind them.
func (c *conn) storeOpening(p *production, opening []offered) {
	if len(opening) == 0 {
		return
	}
	_ = c.flushOwn() // a failure has closed the connection
	first, version := opening[0].Header, p.request.Version
	partitions := make([]txn.Opening, len(opening))
	for i, o := range opening {
		partitions[i] = openingOf(txn.Partition{Topic: o.topic.Name, Number: o.reply.Partition}, o.pass)
	}
	answer := c.askCoordinator(txn.Check(kmsg.Produce, version, *p.request.TransactionID, first.ProducerID, first.ProducerEpoch, partitions...))
	for i := range opening {
		o := &opening[i]
		if o.Header.ProducerID != first.ProducerID || o.Header.ProducerEpoch != first.ProducerEpoch {
			o.Err = errTwoProducers
		} else if code := txn.Verdict(kmsg.Produce, version, answer, partitions[i].Partition); code != 0 {
			o.reply.LogStartOffset = -1 // Kafka refuses before it looks at the log
			o.Err = protocol.Errorf(kerr.TypedErrorForCode(code), "the transaction's coordinator has not confirmed that it includes this partition")
		}
		c.store(p, o)
	}
}

// askCoordinator returns nil if the coordinator cannot be reached. One that can answers in bounded time.
func (b *Broker) askCoordinator(check *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	b.awaitOpened(metadata.TransactionsTopic)
	t := b.partitions.View().Topic(metadata.TransactionsTopic)
	if t == nil {
		return nil
	}
	node := b.leadingNode(t, txn.PartitionOf(check.Transactions[0].TransactionalID, int32(len(t.Local))))
	response, _ := b.askKafka(node, check).(*kmsg.AddPartitionsToTxnResponse)
	return response
}

// leadingNode is NoNode for a partition that has no leader, or does not exist. The topic may be nil.
func (b *Broker) leadingNode(t *partition.Topic, number int32) metadata.NodeID {
	if t != nil && int(number) < len(t.Local) {
		if node, claim := b.node.Mesh().Leader(t.Local[number].Group); claim.Serving {
			return node
		}
	}
	return replication.NoNode
}

// askKafka sends a node a check or markers, and returns nil if it gets no answer. Every transaction
// has these, so they travel in Kafka's encoding, after a byte each for the key and the version.
func (b *Broker) askKafka(node metadata.NodeID, request kmsg.Request) kmsg.Response {
	if node == b.self.Node {
		return b.serveKafka(b.ctx, request)
	}
	data, err := b.node.Ask(b.ctx, node, request.AppendTo(append(make([]byte, 0, 128), byte(request.Key()), byte(request.GetVersion()))))
	if response := request.ResponseKind(); err == nil && response.ReadFrom(data) == nil {
		return response
	}
	return nil
}

func (b *Broker) answerKafka(ctx context.Context, data []byte) ([]byte, error) {
	key := kmsg.Key(data[0])
	if len(data) < 2 || key != kmsg.AddPartitionsToTxn && key != kmsg.WriteTxnMarkers {
		return nil, errUnknownRequest
	}
	select {
	case <-b.opened:
	default:
		return nil, replication.ErrNotLeader
	}
	request := key.Request()
	request.SetVersion(int16(data[1]))
	if err := request.ReadFrom(data[2:]); err != nil {
		return nil, err
	}
	return b.serveKafka(ctx, request).AppendTo(make([]byte, 0, 128)), nil
}

func (b *Broker) serveKafka(ctx context.Context, request kmsg.Request) kmsg.Response {
	if markers, ok := request.(*kmsg.WriteTxnMarkersRequest); ok {
		return b.writeMarkers(ctx, markers)
	}
	return b.transactions.serve(request)
}
