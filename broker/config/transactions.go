package config

import (
	"math"
	"time"
)

// Transactions holds the settings of transactions, and of the topic that stores them.
type Transactions struct {
	InternalTopic
	MaxTimeout   time.Duration
	IDExpiration time.Duration
	Verify       bool
}

var transactionSettings = []setting{
	{
		name: "transaction.max.timeout.ms", initial: "900000",
		value: millis(func(b *Broker) *time.Duration { return &b.Transactions.MaxTimeout }),
		help:  "The longest transaction.timeout.ms that a producer may ask for.",
	},
	{
		name: "transactional.id.expiration.ms", initial: "604800000",
		value: millis(func(b *Broker) *time.Duration { return &b.Transactions.IDExpiration }),
		help:  "How long a transactional id is kept after its last transaction.",
	},
	{
		name: "transaction.partition.verification.enable", initial: "true",
		value: boolean(func(b *Broker) *bool { return &b.Transactions.Verify }),
		help:  "Whether a partition asks the coordinator before the first write of a transaction. Under KIP-890's protocol it always does.",
	},
	{
		name: "transaction.state.log.num.partitions", initial: "50",
		value: integer(func(b *Broker) *int { return &b.Transactions.Partitions }, 1, 10_000),
		help:  "The partitions with which __transaction_state is created.",
	},
	{
		name: "transaction.state.log.replication.factor", initial: "3",
		value: integer(func(b *Broker) *int { return &b.Transactions.ReplicationFactor }, 1, math.MaxInt16),
		help:  "Its replicas, which grow with the cluster as those of __consumer_offsets do. Give every node the same.",
	},
	{
		name: "transaction.state.log.segment.bytes", initial: "104857600",
		value: integer(func(b *Broker) *int64 { return &b.Transactions.SegmentBytes }, 1<<20, math.MaxInt32),
		help:  "The segment.bytes with which it is created.",
	},
}
