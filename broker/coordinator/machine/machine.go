// Package machine holds what the coordinators' state machines, in packages group and txn, have in common:
// their inputs, their outputs and their timers. It has no I/O, goroutines or clock.
package machine

import (
	"iter"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Token identifies a request until it is answered.
type Token uint64

// Call says who sent a request, and when.
type Call struct {
	Token      Token
	Now        time.Time
	ClientID   string
	ClientHost string                  // as Kafka shows it: "/192.0.2.1"
	MaySee     func(topic string) bool // limits what a regular expression matches and a fetch of all offsets shows; nil allows all
	MayUse     func(topic string) bool // limits the topics whose offsets a request names; nil allows all
}

// Record is a record of a coordinator's topic. A nil Value is a tombstone.
type Record struct{ Key, Value []byte }

// Reply is the response to the request with that Token.
type Reply struct {
	Token    Token
	Response kmsg.Response
}

// Result is what an operation asks its caller to do: append the records, then send the replies.
type Result struct {
	Records []Record
	Replies []Reply
	bytes   int
}

// Write adds a record.
func (r *Result) Write(key, value []byte) {
	r.Records = append(r.Records, Record{key, value})
	r.bytes += len(key) + len(value)
}

// Reply adds a response, in the version of its request.
func (r *Result) Reply(token Token, version int16, response kmsg.Response) {
	response.SetVersion(version)
	r.Replies = append(r.Replies, Reply{token, response})
}

// FullBatchBytes is the size at which a batch of a coordinator's records takes no more.
const FullBatchBytes = 256 << 10

// Full reports whether the records fill a batch.
func (r *Result) Full() bool { return r.bytes >= FullBatchBytes }

// Topic is what a coordinator needs to know of a topic.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
}

// Topics is an immutable view of the cluster's topics. Its look-ups should take constant time.
type Topics interface {
	ByName(name string) (Topic, bool)
	ByID(id [16]byte) (Topic, bool)
	All() iter.Seq[Topic]
	Held(name string) bool // whether committed offsets in the topic are exempt from expiry
}

// Part is the part of a request that one partition of a coordinator's topic serves.
type Part struct {
	Partition int32
	Request   kmsg.Request
}

// PartitionOf returns the partition that holds a group id or a transactional id, the same as in Kafka.
func PartitionOf(id string, partitions int32) int32 {
	hash := int32(JavaHash(id))
	return max(hash, -hash, 0) % partitions
}

// JavaHash is Java's String.hashCode.
func JavaHash(s string) (hash uint32) {
	for _, unit := range utf16.Encode([]rune(s)) {
		hash = 31*hash + uint32(unit)
	}
	return hash
}
