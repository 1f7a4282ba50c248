package broker

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/metadata"
	"millrace/broker/partition"
	"millrace/broker/txn"
	"millrace/protocol/batch"
	"millrace/replication"
)

// deliver has a node write markers, and returns what became of each.
func (b *Broker) deliver(node metadata.NodeID, markers []txn.Marker) []txn.Outcome {
	outcomes := make([]txn.Outcome, len(markers))
	if node == replication.NoNode {
		b.findGone(markers, outcomes)
		return outcomes
	}
	request := &kmsg.WriteTxnMarkersRequest{Version: 2, Markers: make([]kmsg.WriteTxnMarkersRequestMarker, len(markers))}
	for i, m := range markers {
		request.Markers[i] = kmsg.WriteTxnMarkersRequestMarker{
			ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, Committed: m.Commit, CoordinatorEpoch: m.CoordinatorEpoch,
			TransactionVersion: m.TransactionVersion,
			Topics:             []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: m.Partition.Topic, Partitions: []int32{m.Partition.Number}}},
		}
	}
	if response, ok := b.askKafka(node, request).(*kmsg.WriteTxnMarkersResponse); ok && len(response.Markers) == len(markers) {
		for i, m := range response.Markers {
			if len(m.Topics) == 1 && len(m.Topics[0].Partitions) == 1 {
				outcomes[i] = txn.OutcomeOf(m.Topics[0].Partitions[0].ErrorCode)
			}
		}
	}
	return outcomes
}

// findGone tells the partitions that have been deleted from those that this node has yet to hear of.
func (b *Broker) findGone(markers []txn.Marker, outcomes []txn.Outcome) {
	absent := func(m txn.Marker) bool {
		t := b.controller.State().Topics[m.Partition.Topic]
		return t == nil || int(m.Partition.Number) >= len(t.Partitions)
	}
	if !slices.ContainsFunc(markers, absent) {
		return
	}
	ctx, cancel := context.WithTimeout(b.ctx, txnCommitTimeout)
	defer cancel()
	if b.controller.Propose(ctx, metadata.Command{Barrier: true}) != nil {
		return
	}
	for i, m := range markers {
		if absent(m) {
			outcomes[i] = txn.Gone
		}
	}
}

// writeMarkers appends all the markers before it waits for any.
func (b *Broker) writeMarkers(ctx context.Context, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	ctx, cancel := context.WithTimeout(ctx, txnCommitTimeout)
	defer cancel()
	type awaitedMarker struct {
		wait func() error
		code *int16
	}
	view, pending := b.partitions.View(), make([]awaitedMarker, 0, len(request.Markers))
	response := &kmsg.WriteTxnMarkersResponse{Version: request.Version, Markers: make([]kmsg.WriteTxnMarkersResponseMarker, len(request.Markers))}
	for i, m := range request.Markers {
		marker := partition.Marker{
			Marker:     batch.Marker{Commit: m.Committed, CoordinatorEpoch: m.CoordinatorEpoch},
			ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, Bumps: m.TransactionVersion >= kip890,
		}
		answer := &response.Markers[i]
		answer.ProducerID = m.ProducerID
		for _, asked := range m.Topics {
			replies := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(asked.Partitions))
			for j, number := range asked.Partitions {
				replies[j].Partition = number
				pending = append(pending, awaitedMarker{b.mark(ctx, view.Topic(asked.Topic), number, marker), &replies[j].ErrorCode})
			}
			answer.Topics = append(answer.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: asked.Topic, Partitions: replies})
		}
	}
	for _, p := range pending {
		*p.code = codeOf(p.wait())
	}
	return response
}

// mark appends a marker, and returns what waits for its commit. The topic may be nil.
func (b *Broker) mark(ctx context.Context, t *partition.Topic, number int32, m partition.Marker) (wait func() error) {
	r, err := t.Replica(number)
	var receipt replication.Receipt
	switch {
	case err != nil:
	case t.Name == metadata.TransactionsTopic:
		err = kerr.InvalidTopicException
	case t.Name == metadata.OffsetsTopic:
		return b.groups.mark(r, number, m)
	default:
		data, h := m.Batch(m.ProducerID, m.ProducerEpoch, time.Now().UnixMilli(), t.Config.LogAppendTime)
		receipt, err = r.AppendIn(replication.AnyEpoch, data, h, m.Admit)
	}
	if err != nil {
		return func() error { return err }
	}
	return func() error { return receipt.Wait(ctx) }
}
