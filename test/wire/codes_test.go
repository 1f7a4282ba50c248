package wire

import "github.com/twmb/franz-go/pkg/kerr"

// code is a Kafka error code that prints with its name.
type code int16

const (
	unknownServerError          code = -1
	none                        code = 0
	offsetOutOfRange            code = 1
	corruptMessage              code = 2
	unknownTopicOrPartition     code = 3
	notLeaderOrFollower         code = 6
	messageTooLarge             code = 10
	coordinatorLoadInProgress   code = 14
	coordinatorNotAvailable     code = 15
	notCoordinator              code = 16
	invalidTopic                code = 17
	recordListTooLarge          code = 18
	notEnoughReplicas           code = 19
	invalidRequiredAcks         code = 21
	invalidTimestamp            code = 32
	unsupportedVersion          code = 35
	topicAlreadyExists          code = 36
	invalidPartitions           code = 37
	invalidReplicationFactor    code = 38
	invalidReplicaAssignment    code = 39
	invalidConfig               code = 40
	invalidRequest              code = 42
	policyViolation             code = 44
	outOfOrderSequenceNumber    code = 45
	invalidProducerEpoch        code = 47
	invalidTxnState             code = 48
	invalidTransactionTimeout   code = 50
	concurrentTransactions      code = 51
	transactionalIDNotAllowed   code = 53
	fetchSessionIDNotFound      code = 70
	invalidFetchSessionEpoch    code = 71
	topicDeletionDisabled       code = 73
	fencedLeaderEpoch           code = 74
	unknownLeaderEpoch          code = 75
	unsupportedCompressionType  code = 76
	preferredLeaderNotAvailable code = 80
	eligibleLeadersNotAvailable code = 83
	electionNotNeeded           code = 84
	noReassignmentInProgress    code = 85
	invalidRecord               code = 87
	unstableOffsetCommit        code = 88
	producerFenced              code = 90
	unknownTopicID              code = 100
	fetchSessionTopicIDError    code = 106
	mismatchedEndpointType      code = 114
	unsupportedEndpointType     code = 115
	transactionAbortable        code = 120
	rebootstrapRequired         code = 129
)

func (c code) String() string {
	if c == none {
		return "NONE"
	}
	return kerr.TypedErrorForCode(int16(c)).Message
}
