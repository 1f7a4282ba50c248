package txn

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/coordinator/machine"
)

const offsetsTopic = "__consumer_offsets"

type (
	addition   = kmsg.AddPartitionsToTxnRequestTransaction
	addedTopic = kmsg.AddPartitionsToTxnResponseTransactionTopic
	addedCode  = kmsg.AddPartitionsToTxnResponseTransactionTopicPartition

	// decideFunc serves one transaction of a request, and returns a function that gives each partition's error code.
	decideFunc func(addition, []Partition) func(Partition) int16
)

// findOwn returns the transaction if the producer id and epoch will be its own once any markers are written.
func (s *State) findOwn(id string, producerID int64, epoch int16) (*transaction, int16) {
	t, code := s.find(id)
	if t == nil {
		return nil, code
	}
	switch final := t.afterMarkers(); {
	case final.producerID != producerID:
		return nil, kerr.InvalidProducerIDMapping.Code
	case final.epoch != epoch:
		return nil, kerr.ProducerFenced.Code
	}
	return t, 0
}

func (s *State) find(id string) (*transaction, int16) {
	switch t := s.byID[id]; {
	case id == "":
		return nil, kerr.InvalidRequest.Code
	case t == nil:
		return nil, kerr.InvalidProducerIDMapping.Code
	default:
		return t, 0
	}
}

// add adds partitions to a transaction, and starts it if need be. For checked, see changedEpochs.
func (s *State) add(t *transaction, partitions []Partition, version int16, checked map[Partition]Epochs) int16 {
	if t.inFlight() != nil {
		return kerr.ConcurrentTransactions.Code
	}
	epochs := s.changedEpochs(t, partitions, checked)
	missing := slices.ContainsFunc(partitions, func(p Partition) bool { return !t.includes(p) })
	if t.state == ongoing && !missing && len(epochs) == 0 {
		return 0
	}
	next := t.inState(ongoing, s.now)
	next.partitions, next.version = sortedSet(slices.Concat(t.partitions, partitions)), version
	next.leaderEpochs = t.leaderEpochs.with(epochs, s.topics)
	if t.state != ongoing {
		next.started, t.refusedCommit = s.now, false
	}
	s.save(t, next)
	return 0
}

// verify answers a Check of transaction version 1. A write that arrives during the syncs or markers is refused:
// if it waited, it could end up in the next transaction.
func (s *State) verify(t *transaction, partitions []Partition, checked map[Partition]Epochs) func(Partition) int16 {
	refused := func(p Partition) bool { return t.state != ongoing || t.syncing != nil || !t.includes(p) }
	if accepted := slices.DeleteFunc(slices.Clone(partitions), refused); len(accepted) > 0 {
		s.add(t, accepted, t.version, checked) // it stores nothing unless a leader has changed
	}
	return func(p Partition) int16 {
		if refused(p) {
			return kerr.TransactionAbortable.Code
		}
		return 0
	}
}

func (s *State) addOffsets(r *kmsg.AddOffsetsToTxnRequest) int16 {
	t, code := s.findOwn(r.TransactionalID, r.ProducerID, r.ProducerEpoch)
	if t == nil {
		return code
	}
	count := s.config.OffsetsPartitions
	if topic, ok := s.topics.ByName(offsetsTopic); ok {
		count = topic.Partitions
	}
	return s.add(t, []Partition{{offsetsTopic, machine.PartitionOf(r.Group, count)}}, txnV1, nil)
}

func (s *State) addPartitions(r *kmsg.AddPartitionsToTxnRequest) (response kmsg.Response, blocker *transaction) {
	version := int16(txnV1)
	if r.Version >= 4 {
		version = txnV2
	}
	response = answerAdd(r, s.topics, func(a addition, partitions []Partition) func(Partition) int16 {
		t, code := s.findOwn(a.TransactionalID, a.ProducerID, a.ProducerEpoch)
		var checked map[Partition]Epochs
		if r.Version >= 4 {
			checked = checkedEpochs(a)
		}
		if t != nil && a.VerifyOnly {
			return s.verify(t, partitions, checked)
		}
		if t != nil {
			code = s.add(t, partitions, version, checked)
		}
		if len(r.Transactions) <= 1 { // a request is served again after its wait, so it must have done nothing
			blocker = blocking(t, code)
		}
		return func(Partition) int16 { return forVersion(code, r.Version < 2) }
	})
	return response, blocker
}

// answerAdd handles both layouts of the request. It calls decide for each transaction whose partitions are all usable.
func answerAdd(r *kmsg.AddPartitionsToTxnRequest, topics Topics, decide decideFunc) kmsg.Response {
	response := new(kmsg.AddPartitionsToTxnResponse)
	if r.Version >= 4 {
		for _, a := range r.Transactions {
			response.Transactions = append(response.Transactions,
				kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: a.TransactionalID, Topics: answerAddition(a, false, topics, decide)})
		}
		return response
	}
	a := addition{TransactionalID: r.TransactionalID, ProducerID: r.ProducerID, ProducerEpoch: r.ProducerEpoch}
	for _, t := range r.Topics {
		a.Topics = append(a.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}
	for _, t := range answerAddition(a, true, topics, decide) {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

func answerAddition(a addition, client bool, topics Topics, decide decideFunc) (answer []addedTopic) {
	var partitions []Partition
	for _, t := range a.Topics {
		for _, number := range t.Partitions {
			partitions = append(partitions, Partition{t.Topic, number})
		}
	}
	partitions = sortedSet(partitions)
	codeOf := func(p Partition) int16 {
		if client && (p.Topic == offsetsTopic || p.Topic == "__transaction_state" || p.Topic == "__share_group_state") {
			return kerr.TopicAuthorizationFailed.Code
		}
		if t, ok := topics.ByName(p.Topic); !ok || p.Number < 0 || p.Number >= t.Partitions {
			return kerr.UnknownTopicOrPartition.Code
		}
		return kerr.OperationNotAttempted.Code
	}
	usable := !slices.ContainsFunc(partitions, func(p Partition) bool { return codeOf(p) != kerr.OperationNotAttempted.Code })
	if usable {
		codeOf = decide(a, partitions)
	}
	add := func(topic string, numbers []int32) {
		t := addedTopic{Topic: topic}
		for _, number := range numbers {
			t.Partitions = append(t.Partitions, addedCode{Partition: number, ErrorCode: codeOf(Partition{topic, number})})
		}
		answer = append(answer, t)
	}
	// Kafka echoes the request, repeats and all, only where one code stands for every partition.
	if usable && !a.VerifyOnly {
		for _, t := range a.Topics {
			add(t.Topic, t.Partitions)
		}
		return answer
	}
	for topic, numbers := range byTopic(partitions) {
		add(topic, numbers)
	}
	return answer
}
