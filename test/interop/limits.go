package interop

import (
	"bytes"
	"slices"
)

// A Limit is something that a client's API cannot express. It rewrites a batch, in place, into the
// nearest one that the client can. This file holds every departure from byte-for-byte equality,
// and each applies only to the clients that its comment names.
type Limit func(batch []Record)

// unstamped is the timestamp of a record that its client will date by its own clock.
const unstamped = -1

// EmptyIsNull is a limit of kafka-go's Reader, which returns nil for any field of length zero.
func EmptyIsNull(batch []Record) {
	for i := range batch {
		r := &batch[i]
		r.Key, r.Value = nilIfEmpty(r.Key), nilIfEmpty(r.Value)
		for j := range r.Headers {
			r.Headers[j].Value = nilIfEmpty(r.Headers[j].Value)
		}
	}
}

// NoNullHeaders is a limit of kafka-python's producer and of KafkaJS, which take only bytes as a
// header's value.
func NoNullHeaders(batch []Record) {
	for _, r := range batch {
		for j, h := range r.Headers {
			if h.Value == nil {
				r.Headers[j].Value = []byte{}
			}
		}
	}
}

// NoBareRecords is a limit of kafka-python's producer, which refuses a record whose key and value
// are both null.
func NoBareRecords(batch []Record) {
	for i, r := range batch {
		if r.Key == nil && r.Value == nil {
			batch[i].Value = []byte{}
		}
	}
}

// NoTimestamps is a limit of kcat's producer, which has no option for them.
func NoTimestamps(batch []Record) {
	for i := range batch {
		batch[i].TimestampMillis = unstamped
	}
}

// HeadersAsArguments is a limit of kcat's producer. Its headers come from the command line, so
// they are the same for a whole run and cannot hold a zero byte.
func HeadersAsArguments(batch []Record) {
	var all []Header
	for _, r := range batch {
		all = append(all, r.Headers...)
	}
	all = slices.DeleteFunc(all, func(h Header) bool { return bytes.IndexByte(h.Value, 0) >= 0 })
	for i := range batch {
		batch[i].Headers = all
	}
}

func nilIfEmpty(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	return b
}

// limited returns a copy of the batch with the limits applied.
func limited(batch []Record, limits []Limit) []Record {
	batch = slices.Clone(batch)
	for i := range batch {
		batch[i].Headers = slices.Clone(batch[i].Headers)
	}
	for _, limit := range limits {
		limit(batch)
	}
	return batch
}
