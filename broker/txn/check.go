package txn

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FirstWrite is a partition that a transaction is about to write to for the first time, with its leader's epochs.
type FirstWrite struct {
	Partition
	Epochs
}

// Check builds the request that a leader sends to the coordinator before a Produce or a TxnOffsetCommit makes first
// writes. Under transaction version 2 it adds the partitions to the transaction. Under version 1 it verifies them.
func Check(write kmsg.Key, version int16, transactionalID string, producerID int64, epoch int16,
	firsts ...FirstWrite,
) *kmsg.AddPartitionsToTxnRequest {
	a := addition{TransactionalID: transactionalID, ProducerID: producerID, ProducerEpoch: epoch, VerifyOnly: !IsV2(write, version)}
	for len(firsts) > 0 {
		topic := kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: firsts[0].Topic}
		var epochs []byte
		for ; len(firsts) > 0 && firsts[0].Topic == topic.Topic; firsts = firsts[1:] {
			topic.Partitions, epochs = append(topic.Partitions, firsts[0].Number), firsts[0].appendTo(epochs)
		}
		topic.UnknownTags.Set(epochsTag, epochs)
		a.Topics = append(a.Topics, topic)
	}
	return &kmsg.AddPartitionsToTxnRequest{Version: 5, Transactions: []addition{a}}
}

// IsV2 reports whether a Produce or a TxnOffsetCommit is of transaction version 2 (KIP-890).
func IsV2(write kmsg.Key, version int16) bool {
	return write == kmsg.Produce && version >= 12 || write == kmsg.TxnOffsetCommit && version >= 5
}

func codeFor(response *kmsg.AddPartitionsToTxnResponse, p Partition) int16 {
	if response != nil && response.ErrorCode == 0 && len(response.Transactions) == 1 {
		for _, t := range response.Transactions[0].Topics {
			for i := 0; t.Topic == p.Topic && i < len(t.Partitions); i++ {
				if t.Partitions[i].Partition == p.Number {
					return t.Partitions[i].ErrorCode
				}
			}
		}
	}
	return kerr.CoordinatorNotAvailable.Code
}

// CheckCode turns the response to a Check into the error code of the write to one partition, which is 0
// if it may go on. Pass nil if the coordinator could not be reached.
func CheckCode(write kmsg.Key, version int16, response *kmsg.AddPartitionsToTxnResponse, p Partition) int16 {
	code := codeFor(response, p)
	produce := write == kmsg.Produce
	switch code {
	case kerr.ProducerFenced.Code:
		return kerr.InvalidProducerEpoch.Code
	case kerr.TransactionAbortable.Code:
		if produce && version < 11 || !produce && version < 4 {
			return kerr.InvalidTxnState.Code
		}
	case kerr.UnknownTopicOrPartition.Code: // the coordinator has yet to hear of it
		if !produce {
			return kerr.CoordinatorNotAvailable.Code
		}
	case kerr.ConcurrentTransactions.Code:
		if IsV2(write, version) {
			break
		}
		fallthrough
	case kerr.NotCoordinator.Code, kerr.CoordinatorNotAvailable.Code, kerr.CoordinatorLoadInProgress.Code, kerr.OperationNotAttempted.Code:
		// These are codes that every client retries.
		if produce {
			return kerr.NotEnoughReplicas.Code
		}
		return kerr.CoordinatorNotAvailable.Code
	}
	return code
}

// Expects reports whether a marker is still to be written for the transaction that a producer has open, at
// that epoch, in a partition.
func (s *State) Expects(producerID int64, epoch int16, p Partition) bool {
	t := s.byProducer[producerID]
	switch {
	case t == nil:
		return false
	case t.ending == nil:
		return t.epoch == epoch && t.includes(p)
	}
	_, pending := t.ending.pending[p]
	if t.version >= txnV2 {
		return pending && epoch == t.previousEpoch
	}
	return pending && epoch <= t.epoch // a Kafka without KIP-890 bumps the epoch when it fences
}
