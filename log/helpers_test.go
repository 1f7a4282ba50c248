package log

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol/batch"
)

const mib = 1 << 20

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T comparable](t failer, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

func wantError(t failer, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("the error is %v, want %v", got, want)
	}
}

// makeBatch has a record for each timestamp. The first carries a value of the given size.
func makeBatch(base batch.Offset, epoch int32, valueBytes int, timestamps ...int64) []byte {
	b := kmsg.RecordBatch{
		FirstOffset: int64(base), PartitionLeaderEpoch: epoch, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: timestamps[0], MaxTimestamp: slices.Max(timestamps),
		NumRecords: int32(len(timestamps)), LastOffsetDelta: int32(len(timestamps) - 1),
	}
	for i, timestamp := range timestamps {
		r := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: timestamp - timestamps[0]}
		if i == 0 {
			r.Value = bytes.Repeat([]byte{'a' + byte(base%26)}, valueBytes)
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	b.Length = int32(batch.HeaderSize - 12 + len(b.Records))
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[batch.ChecksumStart-4:], batch.UpdateChecksum(0, data[batch.ChecksumStart:]))
	return data
}

const (
	plainSize  = 100
	plainEpoch = 3
)

// plain is a run of batches of plainSize bytes, each with one record whose timestamp is its offset.
func plain(from, to batch.Offset) (data []byte) {
	for offset := from; offset < to; offset++ {
		data = append(data, makeBatch(offset, plainEpoch, 32, int64(offset))...)
	}
	return data
}

var everything = Bounds{Limit: math.MaxInt64, MaxBytes: math.MaxInt64}

// fixture is a log with what its owner would store about it.
type fixture struct {
	*Log
	t       *testing.T
	dir     string
	options Options
	damaged bool // the last Open has called OnDamage
}

// newFixture opens a log whose segments hold four plain batches, all of them indexed.
func newFixture(t *testing.T) *fixture {
	return openFixture(t, Options{
		Dir:    filepath.Join(t.TempDir(), "partition"),
		Limits: Limits{SegmentBytes: 4 * plainSize, SegmentMillis: math.MaxInt64, IndexBytes: 1 << 20, IndexIntervalBytes: 1},
	})
}

func openFixture(t *testing.T, options Options) *fixture {
	t.Helper()
	options.Logger = zerolog.Nop()
	f := &fixture{t: t, dir: options.Dir, options: options}
	f.open()
	t.Cleanup(func() { must(t, f.Close()) })
	return f
}

func (f *fixture) open() {
	f.t.Helper()
	f.damaged = false
	f.options.OnDamage = func() error { f.damaged = true; return nil }
	l, err := Open(f.options)
	must(f.t, err)
	f.Log = l
}

func (f *fixture) reopen() {
	f.t.Helper()
	must(f.t, f.Close())
	f.open()
}

func (f *fixture) fill(to batch.Offset) {
	f.t.Helper()
	must(f.t, f.Append(plain(f.End().Offset, to), 0))
}

func (f *fixture) store(synced Extent) error {
	f.options.Synced = synced
	return nil
}

func (f *fixture) sync() {
	f.t.Helper()
	synced, err := f.Sync()
	must(f.t, err)
	f.options.Synced = synced
}

func (f *fixture) path(base batch.Offset, suffix string) string {
	return f.Log.dir.prefix(base) + suffix
}

// holds checks that the log is exactly the plain batches of a range, whichever one a read starts at.
func (f *fixture) holds(from, to batch.Offset) {
	f.t.Helper()
	equal(f.t, "the start", f.Start(), Point{from, Ordinal(from)})
	equal(f.t, "the end", f.End(), Point{to, Ordinal(to)})
	for offset := from; offset < to; offset++ {
		if !bytes.Equal(readFrom(f.t, f.Log, offset), plain(offset, to)) {
			f.t.Fatalf("a read from offset %d returns other bytes than were appended", offset)
		}
	}
}

func content(t failer, span Span) []byte {
	t.Helper()
	data := make([]byte, span.Length)
	if span.Length > 0 {
		must(t, span.Read(data))
	}
	return data
}

func readFrom(t failer, l *Log, offset batch.Offset) (data []byte) {
	t.Helper()
	for offset < l.End().Offset {
		span, err := l.Span(offset, everything)
		must(t, err)
		data, offset = append(data, content(t, span)...), span.End.Offset
		span.Release()
	}
	return data
}

// files maps the names in a directory, which may be missing, to their content.
func files(t failer, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	found := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		found[entry.Name()] = string(data)
	}
	return found
}

func overwrite(t failer, path string, position int64, data ...byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = f.WriteAt(data, position)
	must(t, errors.Join(err, f.Close()))
}
