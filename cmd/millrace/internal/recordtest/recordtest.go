// Package recordtest generates awkward records for tests.
package recordtest

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

// A Content is what a copy of a record must keep. Comparing it tells null from empty.
type Content struct {
	Partition  int32
	Millis     int64
	Key, Value []byte
	Headers    []kgo.RecordHeader
}

// ContentOf returns the content of r.
func ContentOf(r *kgo.Record) Content {
	return Content{r.Partition, r.Timestamp.UnixMilli(), r.Key, r.Value, append([]kgo.RecordHeader{}, r.Headers...)}
}

var (
	anyField = rapid.OneOf(
		rapid.SampledFrom([][]byte{nil, {}}),
		rapid.SliceOfN(rapid.Byte(), 1, 40),
		rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) }),
		rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
			"\n", "\r\n", "\x00", "\ufeff", "\ufffd", "\u2028", "\u202e", "\x7f", "\xff", "\xed\xa0\x80", "😀", " ", `\`, `"`, `\ud800`, "null",
			`{"base64":"QQ=="}`,
		}), 1, 4), func(parts []string) []byte { return []byte(strings.Join(parts, "")) }),
	)
	// AnyRecord generates records whose fields are null, empty, binary or hard to quote.
	AnyRecord = rapid.Custom(func(t *rapid.T) *kgo.Record {
		r := &kgo.Record{
			Partition: rapid.Int32Range(0, 2).Draw(t, "partition"), Timestamp: time.UnixMilli(rapid.Int64Range(0, 1.7e12).Draw(t, "millis")),
			Key: anyField.Draw(t, "key"), Value: anyField.Draw(t, "value"),
		}
		for _, name := range rapid.SliceOfN(rapid.OneOf(rapid.Just([]byte("again")), anyField), 0, 4).Draw(t, "names") {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(name), Value: anyField.Draw(t, "header")})
		}
		return r
	})
)
