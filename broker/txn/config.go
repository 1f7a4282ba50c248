package txn

import "time"

// Config holds the coordinator's settings.
type Config struct {
	MaxTimeout        time.Duration // transaction.max.timeout.ms
	IDExpiration      time.Duration // transactional.id.expiration.ms
	OffsetsPartitions int32         // offsets.topic.num.partitions, for use until that topic exists
	MaxIDs            int           // this partition's share of max.transactional.ids; 0 sets no limit

	// MaxWait is how long a request waits for markers before it gets CONCURRENT_TRANSACTIONS. It must
	// be well below clients' request timeouts, or a request could take effect after its sender gave up.
	MaxWait time.Duration
}

// DefaultConfig has Kafka's defaults.
func DefaultConfig() Config {
	return Config{MaxTimeout: 15 * time.Minute, IDExpiration: 7 * 24 * time.Hour, OffsetsPartitions: 50, MaxWait: time.Second}
}
