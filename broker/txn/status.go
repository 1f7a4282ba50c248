package txn

import (
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	empty          = kmsg.TransactionStateEmpty
	ongoing        = kmsg.TransactionStateOngoing
	prepareCommit  = kmsg.TransactionStatePrepareCommit
	prepareAbort   = kmsg.TransactionStatePrepareAbort
	completeCommit = kmsg.TransactionStateCompleteCommit
	completeAbort  = kmsg.TransactionStateCompleteAbort
)

const (
	none = -1 // for a producer id, an epoch or a time

	// lastEpoch is the highest that a producer is given. The one above is kept for its final marker.
	lastEpoch = math.MaxInt16 - 1

	// The transaction versions, as records store them. Under version 2 (KIP-890) every end bumps the producer epoch.
	txnV1 = 0
	txnV2 = 2
)

// status is the content of a transactional id's record.
type status struct {
	producerID    int64
	previousID    int64 // the producer id before the last change of state; usually the same
	nextID        int64 // the one that takes over once the markers are written
	started       int64
	updated       int64
	partitions    []Partition  // sorted, and never changed in place
	leaderEpochs  leaderEpochs // while it is ongoing
	timeoutMillis int32
	epoch         int16
	previousEpoch int16 // what a producer that missed the last bump has; not in the record
	version       int16
	state         kmsg.TransactionState
}

func (t status) prepared() bool { return t.state == prepareCommit || t.state == prepareAbort }

func (t status) includes(p Partition) bool {
	_, found := slices.BinarySearchFunc(t.partitions, p, Partition.compare)
	return found
}

// inState returns a copy in another state.
func (t status) inState(state kmsg.TransactionState, now int64) status {
	t.state, t.previousID, t.updated = state, t.producerID, now
	return t
}

// afterMarkers returns the status once any markers are written.
func (t status) afterMarkers() status {
	if !t.prepared() {
		return t
	}
	state := completeAbort
	if t.state == prepareCommit {
		state = completeCommit
	}
	t = t.inState(state, t.updated)
	if t.version >= txnV2 && t.nextID != none {
		t.producerID, t.epoch = t.nextID, 0
	}
	t.nextID, t.partitions = none, nil
	return t
}

// byTopic groups sorted partitions.
func byTopic(partitions []Partition) iter.Seq2[string, []int32] {
	return func(yield func(string, []int32) bool) {
		var numbers []int32
		for i, p := range partitions {
			numbers = append(numbers, p.Number)
			if i+1 == len(partitions) || partitions[i+1].Topic != p.Topic {
				if !yield(p.Topic, numbers) {
					return
				}
				numbers = nil
			}
		}
	}
}

func (t status) encode() []byte {
	v := kmsg.TxnMetadataValue{
		Version: 1, ProducerID: t.producerID, ProducerEpoch: t.epoch, TimeoutMillis: t.timeoutMillis, State: t.state,
		LastUpdateTimestamp: t.updated, StartTimestamp: t.started, PreviousProducerID: t.previousID, NextProducerID: t.nextID,
		ClientTransactionVersion: t.version, NextProducerEpoch: none,
	}
	if t.state != empty {
		v.Topics = []kmsg.TxnMetadataValueTopic{} // not null
	}
	for topic, numbers := range byTopic(t.partitions) {
		stored := kmsg.TxnMetadataValueTopic{Topic: topic, Partitions: numbers}
		t.leaderEpochs.encode(&stored)
		v.Topics = append(v.Topics, stored)
	}
	return v.AppendTo(make([]byte, 0, 128))
}

func decode(data []byte) (status, error) {
	var v kmsg.TxnMetadataValue
	if err := v.ReadFrom(data); err != nil {
		return status{}, err
	}
	if v.Version < 0 || v.Version > 1 || v.State < empty || v.State > completeAbort {
		return status{}, fmt.Errorf("unknown version %d or state %d", v.Version, v.State)
	}
	t := status{
		producerID: v.ProducerID, previousID: v.PreviousProducerID, nextID: v.NextProducerID, started: v.StartTimestamp,
		updated: v.LastUpdateTimestamp, timeoutMillis: v.TimeoutMillis, epoch: v.ProducerEpoch, previousEpoch: none,
		version: v.ClientTransactionVersion, state: v.State,
	}
	if t.state == ongoing || t.prepared() {
		for _, topic := range v.Topics {
			for _, number := range topic.Partitions {
				t.partitions = append(t.partitions, Partition{topic.Topic, number})
			}
		}
		t.partitions, t.leaderEpochs = sortedSet(t.partitions), decodeLeaderEpochs(v.Topics)
	}
	if t.version >= txnV2 && t.state > ongoing { // the end was a bump, or a change of id
		t.previousEpoch = t.epoch - 1
		if t.epoch == 0 {
			t.previousEpoch = lastEpoch
		}
	}
	return t, nil
}
