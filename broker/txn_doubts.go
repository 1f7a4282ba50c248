package broker

import (
	"context"
	"slices"
	"time"

	"millrace/broker/coordinator"
	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/producer"
	"millrace/broker/txn"
)

// doubtInterval is how long a transaction is open, at least, before its coordinator is asked about it.
const doubtInterval = 2 * time.Second

// doubt is a transaction that is open in a partition.
type doubt struct {
	Partition txn.Partition
	Open      producer.Transaction
}

// doubts asks partitions of __transaction_state whether they will end transactions.
type doubts struct {
	Coordinators []int32 `json:"coordinators"`
	Doubts       []doubt `json:"doubts"`
	Prove        bool    `json:"prove"` // that each coordinator still leads, by a write
}

// abortLostTransactions ends the transactions that no coordinator knows of, as after an import, a repair, a
// write that was not verified, or a power cut that took a marker before the cluster had metadata.DurableVersion.
func (b *Broker) abortLostTransactions() {
	var before map[doubt]bool
	for {
		select {
		case <-time.After(doubtInterval):
		case <-b.ctx.Done():
			return
		}
		open := b.openTransactions()
		var old []doubt
		for d := range open {
			if before[d] {
				old = append(old, d)
			}
		}
		if before = open; len(old) > 0 {
			b.settle(old)
		}
	}
}

func (b *Broker) openTransactions() map[doubt]bool {
	if !b.partitions.HasOpenTransactions() {
		return nil
	}
	open := map[doubt]bool{}
	for t := range b.partitions.View().Topics() {
		for i, p := range t.Local {
			if p.Replica == nil {
				continue
			}
			for _, transaction := range partition.OpenTransactions(p.Replica) {
				open[doubt{txn.Partition{Topic: t.Name, Number: int32(i)}, transaction}] = true
			}
		}
	}
	return open
}

func (b *Broker) settle(old []doubt) {
	ctx, cancel := context.WithTimeout(b.ctx, 2*txnCommitTimeout)
	defer cancel()
	if old = b.unexpected(ctx, old, false); len(old) == 0 {
		return
	}
	open, view := b.openTransactions(), b.partitions.View()
	old = slices.DeleteFunc(old, func(d doubt) bool { return !open[d] }) // most have just ended
	for _, d := range b.unexpected(ctx, old, true) {
		abort := partition.Abort(d.Open)
		abort.OnDisk = b.transactions.durable()
		if b.mark(ctx, view.Topic(d.Partition.Topic), d.Partition.Number, abort)() == nil {
			b.logger.Warn().Str("topic", d.Partition.Topic).Int32("partition", d.Partition.Number).Int64("producerId", d.Open.ProducerID).
				Int64("firstOffset", int64(d.Open.First)).Msg("aborted a transaction that no coordinator knows of")
		}
	}
}

// unexpected returns the transactions that every coordinator disowns: none, if any does not answer.
func (b *Broker) unexpected(ctx context.Context, open []doubt, prove bool) []doubt {
	if len(open) == 0 {
		return nil
	}
	t, err := b.internalTopic(ctx, metadata.TransactionsTopic)
	if err != nil {
		return nil
	}
	led := map[metadata.NodeID][]int32{}
	for number := range int32(len(t.Local)) {
		node := b.leadingNode(t, number)
		led[node] = append(led[node], number)
	}
	for node, numbers := range led {
		reply, err := b.askPeer(ctx, node, peerRequest{Doubts: &doubts{numbers, open, prove}})
		if err != nil || len(reply.Expected) != len(open) {
			return nil
		}
		var rest []doubt
		for i, d := range open {
			if !reply.Expected[i] {
				rest = append(rest, d)
			}
		}
		if open = rest; len(open) == 0 {
			break
		}
	}
	return open
}

func (c *txnCoordinator) expects(asked doubts) ([]bool, error) {
	c.follow()
	expected, arrived := make([]bool, len(asked.Doubts)), time.Now()
	pending := make([]*coordinator.Pending, len(asked.Coordinators))
	for i, number := range asked.Coordinators {
		pending[i] = c.Do(number, arrived, func(m *txnMachine, token coordinator.Token, out *coordinator.Outbox) {
			for j, d := range asked.Doubts {
				expected[j] = expected[j] || m.Expects(d.Open.ProducerID, d.Open.ProducerEpoch, d.Partition)
			}
			if asked.Prove {
				post([]txn.Record{txn.Barrier()}, nil, out)
			}
			out.Reply(token, nil)
		})
	}
	for _, p := range pending {
		if _, refusal := p.Wait(); refusal != nil {
			return nil, refusal
		}
	}
	return expected, nil
}
