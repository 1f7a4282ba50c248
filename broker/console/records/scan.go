package records

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/broker/console/client"
	"millrace/broker/console/stats"
	"millrace/broker/registry/framing"
)

const (
	// fetchBytes is small because a relayed reply shares its connection with votes.
	fetchBytes = 256 << 10
	// A backward scan reads windows of offsets, which grow until one holds about windowBytes.
	firstWindow = 16
	windowBytes = 4 << 20

	previewBytes = 512
	wholeBytes   = 1 << 20
	maxHeaders   = 200
)

// field is the start of a key or value. In JSON it is base64, so no bytes are lost or interpreted.
type field struct {
	Bytes []byte `json:"bytes"`
	Size  int    `json:"size"` // of the whole

	Schema *decoding `json:"schema,omitempty"`
}

// clip returns the first bytes of data, or nil for null.
func clip(data []byte, most int) *field {
	if data == nil {
		return nil
	}
	return &field{Bytes: append([]byte{}, data[:min(len(data), most)]...), Size: len(data)}
}

type header struct {
	Key   *field `json:"key"`
	Value *field `json:"value"`
}

// clipHeaders lets the headers share wholeBytes. Once those are used up, each has only a preview.
func clipHeaders(all []kgo.RecordHeader) (shown []header) {
	left := wholeBytes
	take := func(data []byte) *field {
		f := clip(data, max(left, previewBytes))
		left -= len(data)
		return f
	}
	for _, h := range all[:min(len(all), maxHeaders)] {
		shown = append(shown, header{take([]byte(h.Key)), take(h.Value)})
	}
	return shown
}

type record struct {
	Partition   int32    `json:"partition"`
	Offset      int64    `json:"offset"`
	Timestamp   int64    `json:"timestamp"`
	Key         *field   `json:"key"`
	Value       *field   `json:"value"`
	HeaderCount int      `json:"headerCount"`
	Headers     []header `json:"headers,omitempty"`
}

func (b browse) show(ctx context.Context, r *kgo.Record) record {
	shown := record{Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), HeaderCount: len(r.Headers)}
	most := previewBytes
	if b.whole {
		most = wholeBytes
		shown.Headers = clipHeaders(r.Headers)
	}
	shown.Key, shown.Value = clip(r.Key, most), clip(r.Value, most)
	r.Topic = b.topic
	if shown.Key != nil {
		shown.Key.Schema = b.decoder.decode(ctx, framing.Key, r, len(r.Key), most)
	}
	if shown.Value != nil {
		shown.Value.Schema = b.decoder.decode(ctx, framing.Value, r, len(r.Value), most)
	}
	return shown
}

// scan reads one partition as a read_committed consumer would, in either direction.
type scan struct {
	client     client.Client
	browse     browse
	place      client.Partition
	leader     int32
	start, end int64 // of the log; a tail starts at its cursor instead
	origin     int64 // where it begins
	reached    int64 // every match between origin and this is in found
	found      []record
	read       int // bytes so far
	err        error
}

// firstOffset returns where the scan should begin, which may lie outside the log.
func (sc *scan) firstOffset(atTime int64) int64 {
	switch asked := sc.browse.cursor.seek; {
	case sc.origin != stats.Unknown:
		return sc.origin
	case asked.from == "oldest":
		return sc.start
	case asked.from == "offset":
		return asked.at
	case sc.browse.byTime() && atTime != stats.Unknown:
		return atTime
	}
	return sc.end
}

// begin puts the origin inside the log. It returns a notice if that is not where the user would expect it.
func (sc *scan) begin(atTime int64) (jumps []string) {
	wanted, rejoins := sc.firstOffset(atTime), sc.origin == stats.Unknown && sc.browse.cursor.offsets != nil
	sc.origin = min(max(wanted, sc.start), sc.end)
	switch {
	case wanted < sc.start:
		return []string{fmt.Sprintf("%s now starts at offset %d: offset %d has been deleted", sc.place, sc.start, wanted)}
	case wanted > sc.end:
		return []string{fmt.Sprintf("%s can be read up to offset %d: offset %d is not written yet, or is behind an open transaction",
			sc.place, sc.end, wanted)}
	case rejoins:
		return []string{fmt.Sprintf("%s can be read again, and joins in at offset %d", sc.place, sc.origin)}
	}
	return nil
}

// covered is the range whose matches have all been taken from found.
func (sc *scan) covered() (low, high int64) {
	switch backward := sc.browse.backward(); {
	case backward && len(sc.found) > 0:
		return sc.found[0].Offset + 1, sc.origin
	case backward:
		return sc.reached, sc.origin
	case len(sc.found) > 0:
		return sc.origin, sc.found[0].Offset
	}
	return sc.origin, sc.reached
}

// runTail reads backward from the end of the log to the origin. After a failure it covers nothing,
// or the tail's cursor would move past records that were neither listed nor counted.
func (sc *scan) runTail(ctx context.Context, until time.Time) error {
	sc.start, sc.origin, sc.reached = sc.origin, sc.end, sc.end
	err := sc.run(ctx, until)
	if err != nil {
		sc.found, sc.origin, sc.reached = nil, sc.start, sc.start
	}
	return err
}

// run goes on until it has a page of matches. Only a search for a key gives up when time is short,
// since records that one scan did not get to would be missing from the merged order.
func (sc *scan) run(ctx context.Context, until time.Time) error {
	more := func() bool {
		return len(sc.found) < sc.browse.limit && (len(sc.browse.key) == 0 || sc.reached == sc.origin || time.Now().Before(until))
	}
	if sc.browse.exact {
		return sc.lookUp(ctx, more)
	}
	for !sc.browse.backward() && sc.reached < sc.end && more() {
		matches, next, err := sc.fetch(ctx, sc.reached, sc.end)
		if err != nil {
			return err
		}
		sc.found, sc.reached = append(sc.found, matches...), next
	}
	for window := int64(firstWindow); sc.browse.backward() && sc.reached > sc.start && more(); {
		low, before := max(sc.reached-window, sc.start), sc.read
		var last []record
		for at := low; at < sc.reached; {
			matches, next, err := sc.fetch(ctx, at, sc.reached)
			if err != nil {
				return err
			}
			last, at = append(last, matches...), next
			last = last[max(len(last)-sc.browse.limit-1, 0):]
		}
		slices.Reverse(last)
		sc.found, sc.reached = append(sc.found, last...), low
		if sc.read-before < windowBytes/4 {
			window = min(4*window, sc.end)
		}
	}
	return nil
}

// fetch reads from offset, and returns the matching records below next, where offset < next <= limit. It keeps only a
// page and one more, those nearest to the origin: the extra record shows where the page ends.
func (sc *scan) fetch(ctx context.Context, offset, limit int64) (matches []record, next int64, err error) {
	if err := ctx.Err(); err != nil {
		return nil, 0, fmt.Errorf("%s took too long to read: %w", sc.place, err)
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = sc.place.Number, offset, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.MaxBytes, request.IsolationLevel, request.SessionEpoch = fetchBytes, client.ReadCommitted, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: sc.place.Topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	response, err := client.Ask[*kmsg.FetchResponse](ctx, sc.client, sc.leader, request)
	if err == nil {
		err = client.KafkaError(response.ErrorCode, nil, sc.place.String())
	}
	if err != nil {
		return nil, 0, err
	}
	sent := &response.Topics[0].Partitions[0]
	if err := client.KafkaError(sent.ErrorCode, nil, sc.place.String()); err != nil {
		return nil, 0, err
	}
	sc.read += len(sent.RecordBatches)
	options := kgo.ProcessFetchPartitionOpts{
		Offset: offset, IsolationLevel: kgo.ReadCommitted(), Topic: sc.place.Topic, Partition: sc.place.Number,
	}
	decoded, next := kgo.ProcessFetchPartition(options, sent, decompressor(), nil)
	if decoded.Err != nil {
		return nil, 0, fmt.Errorf("%s, at offset %d: %w", sc.place, next, decoded.Err)
	}
	if next <= offset || next > limit { // the first if compaction has left nothing up to the end
		next = limit
	}
	kept := slices.DeleteFunc(decoded.Records, func(r *kgo.Record) bool { return r.Offset >= limit || !bytes.Contains(r.Key, sc.browse.key) })
	if extra := len(kept) - sc.browse.limit - 1; extra > 0 && sc.browse.backward() {
		kept = kept[extra:]
	} else if extra > 0 {
		kept = kept[:len(kept)-extra]
	}
	for _, r := range kept {
		matches = append(matches, sc.browse.show(ctx, r))
	}
	return matches, next, nil
}

var decompressor = sync.OnceValue(func() kgo.Decompressor { return kgo.DefaultDecompressor() })
