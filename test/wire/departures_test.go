package wire

import "millrace/test/rig"

// This file holds every expectation that depends on which broker is under test.

func differs[T any](kafka, millrace T) T {
	if rig.Target() == rig.Kafka {
		return kafka
	}
	return millrace
}

// promptSettings make each broker's background work frequent enough to wait for.
var promptSettings = differs(
	map[string]string{"log.initial.task.delay.ms": "0", "broker.heartbeat.interval.ms": "500", "broker.session.timeout.ms": "6000"},
	map[string]string{"log.sync.interval.ms": "200"},
)

// largeGroupSettings let a group have several MiB. Kafka holds a group's record to message.max.bytes.
var largeGroupSettings = differs(map[string]string{"message.max.bytes": "10000000"}, nil)

// What Millrace leaves out.
var (
	// Kafka lets __consumer_offsets grow, and loses track of its groups at the next start.
	growingOffsetsTopic = differs(none, invalidPartitions)

	// Versions 4 and 5 are between brokers, and Millrace's use their own connections.
	newestAddPartitions = differs[int16](5, 3)

	// Millrace advertises exactly the APIs under test.
	servesOtherAPIs = differs(true, false)
)

// Topics and their logs.
var (
	// Millrace's leader epoch is a Raft term.
	firstLeaderEpoch = differs[int32](0, 1)

	// Kafka cuts a record set at the byte limit. Millrace sends whole batches only.
	sendsPartialBatches = differs(true, false)

	// Kafka sets unknown partitions aside and lets a long poll wait on the rest. Millrace returns at once.
	waitsDespiteUnknownPartition = differs(true, false)

	// Kafka answers a change to topics when its controller has committed it, and the broker learns
	// of it a moment later. Millrace answers when the change is in force.
	appliesChangesLate = differs(true, false)

	// Millrace describes a topic in the very reply that creates it.
	autoCreationCode = differs(unknownTopicOrPartition, none)

	// Kafka keeps a segment, and all after it, until its largest timestamp has aged.
	futureRecordsStopRetention = differs(true, false)

	// Kafka writes a new log start offset to disk only once a minute, or at a clean stop.
	checkpointsLogStartLate = differs(true, false)

	// Kafka saves only the last batch of each producer, so it forgets the four before at a restart.
	snapshotsOnlyLastBatch = differs(true, false)
)

// Clusters.
var (
	// Kafka elects a replica that is out of sync when asked to. Millrace leaves that to "cluster recover".
	holdsUncleanElections = differs(true, false)

	// Millrace aborts a transaction that no coordinator knows of.
	abortsHangingTransactions = differs(false, true)

	// Only Millrace serves the API behind "millrace cluster".
	servesPrivateAPI = differs(false, true)
)

// Bad input.
var (
	// Kafka never answers a produce whose record set is null.
	answersNullRecords = differs(false, true)

	// Millrace has a fitting code where Kafka lets an exception escape.
	undecodableRecords = differs(unknownServerError, invalidRecord)
	lengthBelowHeader  = differs(unknownServerError, corruptMessage)

	// Kafka drops the bytes after a batch, unless they are enough to be misread as another.
	partialSecondBatch = differs(none, invalidRecord)
	zerosAfterBatch    = differs(corruptMessage, invalidRecord)

	// Kafka stores these, though consumers may then misread them.
	wrongPlainOffsetDeltas      = differs(none, invalidRecord)
	wrongCompressedRecordLength = differs(none, invalidRecord)

	// Kafka clears the LogAppendTime bit in a producer's batch.
	claimedLogAppendTime = differs(none, invalidTimestamp)

	// Millrace bounds what one batch may decompress to.
	hugeWhenDecompressed = differs(none, messageTooLarge)
)
