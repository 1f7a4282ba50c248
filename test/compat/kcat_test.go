//go:build compat

package compat

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"millrace/test/interop"
)

// No sample holds either of these.
const kcatKeyDelimiter, kcatRecordDelimiter = "<key-ends>", "<record-ends>"

// kcat stands for the librdkafka that distributions ship. Before 2.11.1 it turns a codec on only if
// the broker advertises one exact old version of a request.
type kcat struct{ program }

func kcatClient(t *testing.T) interop.Client {
	k := kcat{program{command: []string{installed(t, "kcat", "kcat")}}}
	return interop.Client{
		Name: "kcat", Codecs: interop.AllCodecs, Write: k.write, Read: k.read,
		Join: k.join, Protocols: []interop.Protocol{interop.Classic},
		WriteLimits: []interop.Limit{interop.NoTimestamps, interop.HeadersAsArguments},
	}
}

func (k kcat) write(ctx context.Context, addr string, loads []interop.Load) error {
	for _, load := range loads {
		for _, batch := range load.Batches {
			if err := k.writeBatch(ctx, addr, load, batch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (k kcat) writeBatch(ctx context.Context, addr string, load interop.Load, batch []interop.Record) error {
	args := []string{
		"-P", "-b", addr, "-t", load.Topic, "-p", strconv.Itoa(int(load.Index)), "-z", string(load.Codec),
		"-K", kcatKeyDelimiter, "-D", kcatRecordDelimiter,
		// The batch leaves when it is complete, and no sooner.
		"-X", "batch.num.messages=" + strconv.Itoa(len(batch)), "-X", "linger.ms=60000",
	}
	if slices.ContainsFunc(batch, func(r interop.Record) bool { return r.Key == nil || r.Value == nil }) {
		args = append(args, "-Z") // sends every empty field as null
	}
	for _, h := range batch[0].Headers {
		if h.Value == nil {
			args = append(args, "-H", h.Key)
		} else {
			args = append(args, "-H", h.Key+"="+string(h.Value))
		}
	}
	var input []byte
	for _, r := range batch {
		input = fmt.Appendf(input, "%s%s%s%s", r.Key, kcatKeyDelimiter, r.Value, kcatRecordDelimiter)
	}
	_, err := k.run(ctx, input, args...)
	return err
}

func (k kcat) join(ctx context.Context, m interop.Membership, got func(int32, int64)) error {
	return k.member(ctx, got, "-b", strings.Join(m.Seeds, ","), "-G", m.Group, "-u", "-E", "-f", `%p %o\n`,
		"-X", "auto.offset.reset=earliest", "-X", "session.timeout.ms=6000", "-X", "heartbeat.interval.ms=300",
		"-X", "topic.auto.commit.interval.ms=100", "-X", "auto.commit.interval.ms=100", m.Topic)
}

// kcatMessage is a line of kcat's JSON output. A nil string is a null field.
type kcatMessage struct {
	interop.Partition
	Offset          int64     `json:"offset"`
	TimestampMillis int64     `json:"ts"`
	Headers         []*string `json:"headers"` // keys and values in turn
	Key             *string   `json:"key"`
	Value           *string   `json:"payload"`
}

// read takes whole topics, one to a run.
func (k kcat) read(ctx context.Context, addr string, partitions []interop.Partition) ([]interop.Fetched, error) {
	var all []interop.Fetched
	sameTopic := func(a, b interop.Partition) bool { return a.Topic == b.Topic }
	for _, p := range slices.CompactFunc(slices.Clone(partitions), sameTopic) {
		printed, err := k.run(ctx, nil,
			"-C", "-b", addr, "-t", p.Topic, "-o", "beginning", "-e", "-J",
			"-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10") // it learns of the end from an empty fetch
		if err != nil {
			return nil, err
		}
		messages, err := decodeLines[kcatMessage](widen(printed.stdout))
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			record := interop.Record{Key: narrow(m.Key), Value: narrow(m.Value), TimestampMillis: m.TimestampMillis}
			for pair := range slices.Chunk(m.Headers, 2) {
				record.Headers = append(record.Headers, interop.Header{Key: string(narrow(pair[0])), Value: narrow(pair[1])})
			}
			all = append(all, interop.Fetched{Partition: m.Partition, Offset: m.Offset, Record: record})
		}
	}
	return all, nil
}

// widen makes each byte a character. kcat puts raw bytes in its JSON strings, and a decoder would
// replace those that are not UTF-8.
func widen(raw string) string {
	characters := make([]rune, len(raw))
	for i := range len(raw) {
		characters[i] = rune(raw[i])
	}
	return string(characters)
}

// narrow undoes widen for one field.
func narrow(field *string) []byte {
	if field == nil {
		return nil
	}
	raw := []byte{}
	for _, character := range *field {
		raw = append(raw, byte(character))
	}
	return raw
}
