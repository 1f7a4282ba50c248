package interop

import (
	"bytes"
	"context"
	"slices"
)

// Codec is a compression type, under the name that Kafka's clients give it.
type Codec string

// The codecs that Kafka knows.
const (
	None   Codec = "none"
	Gzip   Codec = "gzip"
	Snappy Codec = "snappy"
	LZ4    Codec = "lz4"
	Zstd   Codec = "zstd"
)

// AllCodecs lists the codecs in the order of their numbers in a batch's attributes.
var AllCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

func (c Codec) number() int { return slices.Index(AllCodecs, c) }

// Record is one Kafka record. A nil slice is Kafka's null, which differs from an empty one. The
// JSON form, with bytes in base64, is what clients in other languages are given and give back.
type Record struct {
	Key             []byte   `json:"key"`
	Value           []byte   `json:"value"`
	Headers         []Header `json:"headers,omitempty"`
	TimestampMillis int64    `json:"timestamp"`
}

// equal tells null from empty, as cmp.Equal would, but is quick on large values.
func (r Record) equal(other Record) bool {
	return sameBytes(r.Key, other.Key) && sameBytes(r.Value, other.Value) &&
		r.TimestampMillis == other.TimestampMillis &&
		slices.EqualFunc(r.Headers, other.Headers, func(a, b Header) bool {
			return a.Key == b.Key && sameBytes(a.Value, b.Value)
		})
}

func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// Header is one header of a record. Keys may repeat, and order matters.
type Header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// Partition names one partition.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

// Load is what a client is to write to one partition. Each batch is to be sent as one, and
// acknowledged before the next is begun.
type Load struct {
	Partition
	Codec   Codec      `json:"codec"`
	Batches [][]Record `json:"batches"`
}

// Fetched is a record and the place where a client found it.
type Fetched struct {
	Partition
	Offset int64 `json:"offset"`
	Record
}

// Client is one Kafka client library or program.
type Client struct {
	Name   string  // legal in a topic name
	Codecs []Codec // the ones it can write

	// Write returns once the broker at addr has acknowledged every load with acks=all.
	Write func(ctx context.Context, addr string, loads []Load) error
	// Read returns each partition from its start to the end that the broker reports, using no
	// consumer group. It is nil for a client that cannot read without one.
	Read func(ctx context.Context, addr string, partitions []Partition) ([]Fetched, error)
	// Join is one member of a group until ctx ends, and then leaves. It begins at the start where
	// nothing is committed, reports each record, and commits what it has reported.
	Join      func(ctx context.Context, m Membership, got func(partition int32, offset int64)) error
	Protocols []Protocol // in which it can join

	WriteLimits []Limit // applied to the samples before the client gets them
	ReadLimits  []Limit // applied to what the client is expected to return
}
