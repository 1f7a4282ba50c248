package log

import (
	"errors"
	"flag"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"millrace/protocol/batch"
	"millrace/test/rig"
)

// Flags on the command line override these, as in -rapid.seed=0 -rapid.checks=5000.
func TestMain(m *testing.M) {
	rig.IsolateMounts()
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// stored is a batch as the model remembers it.
type stored struct {
	at, next   Point
	epoch      int32
	timestamps []int64
	data       []byte
}

// model is a log kept as a slice. Where segments begin is the one thing that it asks the real one.
type model struct {
	l       *Log
	options Options
	batches []stored // by ordinal, the deleted ones too
	start   Ordinal
	now     int64
}

func TestLogAgreesWithModel(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		m := &model{options: Options{Dir: filepath.Join(root, "partition"), Logger: zerolog.Nop()}}
		must(t, os.RemoveAll(m.options.Dir))
		cache := NewCache(drawTuning(t), zerolog.Nop())
		disk, err := OpenDisk(root, cache, zerolog.Nop())
		must(t, err)
		m.options.Disk = disk
		m.open(t)
		defer func() {
			must(t, errors.Join(m.l.Close(), disk.Close()))
			equal(t, "the open segments", cache.OpenSegments(), 0)
			equal(t, "the backlog", disk.mu.backlog, 0)
		}()
		t.Repeat(map[string]func(*rapid.T){
			"":            m.check,
			"append":      func(t *rapid.T) { m.append(t, 1) },
			"append few":  func(t *rapid.T) { m.append(t, 3) },
			"append many": func(t *rapid.T) { m.append(t, 12) },
			"prepare":     m.prepare,
			"sync":        m.sync,
			"truncate":    m.truncate,
			"retain":      m.retain,
			"release":     func(t *rapid.T) { must(t, m.l.ReleaseIdle()); must(t, m.l.ReleaseIdle()) },
			"reopen":      func(t *rapid.T) { must(t, m.l.Close()); m.open(t) },
			"crash":       m.crash,
			"span":        m.span,
			"time":        m.findTime,
			"headers":     m.eachHeader,
		})
		m.checkContent(t)
	})
}

func drawTuning(t *rapid.T) Tuning {
	size := rapid.SampledFrom([]int64{0, 1, 1 << 20})
	return Tuning{
		Preallocate: rapid.IntRange(0, 3).Draw(t, "preallocate") < 3, WarmIndexes: rapid.Bool().Draw(t, "warm"), LockBytes: size.Draw(t, "lock"),
		WriteBehindBytes: size.Draw(t, "write behind"), MaxBacklogBytes: size.Draw(t, "backlog"), ReadAheadBytes: size.Draw(t, "read ahead"),
		MaxOpenSegments: rapid.IntRange(0, 3).Draw(t, "open segments"), HoldEntries: rapid.Bool().Draw(t, "hold"),
	}
}

// prepare does what the disk would for a log that writes much more than the model's, or has stopped.
func (m *model) prepare(t *rapid.T) {
	m.l.prepareAt(rapid.SampledFrom([]float64{4 << 20, 0}).Draw(t, "rate"))
}

// prepareAt runs one pass of the preparer, as if the log wrote so many bytes a second.
func (l *Log) prepareAt(rate float64) {
	l.preparer.mu.Lock()
	l.preparer.forecast = forecast{rate: rate, updatedAt: time.Now().Add(-time.Hour)}
	l.preparer.mu.Unlock()
	l.preparer.pass(math.MaxInt64)
}

func (m *model) open(t *rapid.T) {
	m.options.Limits = Limits{
		SegmentBytes:       rapid.SampledFrom([]int64{1000, 300, 20_000, 1, 1 << 30}).Draw(t, "segment bytes"),
		SegmentMillis:      rapid.SampledFrom([]int64{math.MaxInt64, 50}).Draw(t, "segment millis"),
		IndexBytes:         rapid.SampledFrom([]int64{1 << 20, 64}).Draw(t, "index bytes"),
		IndexIntervalBytes: rapid.SampledFrom([]int64{200, 0, 4096}).Draw(t, "index interval"),
	}
	l, err := Open(m.options)
	must(t, err)
	m.l = l
}

func (m *model) point(ordinal Ordinal) Point {
	if ordinal == 0 {
		return Point{}
	}
	return m.batches[ordinal-1].next
}

func (m *model) end() Point { return m.point(Ordinal(len(m.batches))) }

func (m *model) live() []stored { return m.batches[m.start:] }

func (m *model) in(e Extent) []stored { return m.batches[e.Start.Ordinal:e.End.Ordinal] }

func (m *model) drawOffset(t *rapid.T, label string) batch.Offset {
	return batch.Offset(rapid.Int64Range(int64(m.point(m.start).Offset)-1, int64(m.end().Offset)+1).Draw(t, label))
}

func (m *model) drawOrdinal(t *rapid.T) Ordinal {
	return Ordinal(len(m.batches) - rapid.IntRange(0, len(m.live())).Draw(t, "batches from the end"))
}

func (m *model) append(t *rapid.T, count int) {
	var data []byte
	for range count {
		b := stored{at: m.end(), timestamps: rapid.SliceOfN(rapid.Int64Range(0, 300), 1, 4).Draw(t, "timestamps")}
		if n := len(m.batches); n > 0 {
			b.epoch = m.batches[n-1].epoch
		}
		b.epoch += rapid.Int32Range(0, 1).Draw(t, "new epoch")
		b.next = Point{b.at.Offset + batch.Offset(len(b.timestamps)), b.at.Ordinal + 1}
		size := rapid.SampledFrom([]int{0, 7, 50, 130, 400, headerWindow / 2, headerWindow + 1}).Draw(t, "value bytes")
		b.data = makeBatch(b.at.Offset, b.epoch, size, b.timestamps...)
		m.batches, data = append(m.batches, b), append(data, b.data...)
	}
	m.now += rapid.Int64Range(0, 40).Draw(t, "millis")
	must(t, m.l.Append(data, m.now))
}

// sync sometimes loses the result, as an owner does that dies before storing it.
func (m *model) sync(t *rapid.T) {
	synced, err := m.l.Sync()
	must(t, err)
	equal(t, "the synced end", synced.End, m.end())
	if rapid.IntRange(0, 3).Draw(t, "forget") < 3 {
		m.options.Synced = synced
	}
}

func (m *model) truncate(t *rapid.T) {
	from := m.drawOrdinal(t)
	must(t, m.l.Truncate(from, func(synced Extent) error {
		equal(t, "the lowered synced end", synced.End, m.point(from))
		m.options.Synced = synced
		return nil
	}))
	m.batches = m.batches[:from]
	if m.options.Synced.End.Ordinal > from {
		t.Fatalf("the stored synced point %+v lies past the end", m.options.Synced)
	}
}

func (m *model) retain(t *rapid.T) {
	keep := Retention{Millis: -1, Bytes: rapid.Int64Range(-1, 30_000).Draw(t, "retention bytes")}
	limit := m.drawOffset(t, "limit")
	want := m.start
	for _, e := range m.l.Segments() {
		if keep.Bytes >= 0 && e.End.Offset <= limit && int64(len(join(m.batches[e.End.Ordinal:]))) >= keep.Bytes {
			want = e.End.Ordinal
		}
	}
	start := m.l.Expired(keep, m.now, limit)
	equal(t, "the expired offset", start, m.point(want).Offset)
	m.l.RollBelow(start)
	synced, err := m.l.Sync()
	must(t, err)
	equal(t, "the boundary", m.l.SegmentStart(start), m.point(want))
	m.options.Synced, m.options.Start, m.start = synced, start, want
	if rapid.Bool().Draw(t, "die before deleting") {
		must(t, m.l.Close())
		m.open(t)
	} else {
		must(t, m.l.DeleteBefore(start))
	}
}

// crash spoils one batch after the stored synced point, which must take all later ones with it.
func (m *model) crash(t *rapid.T) {
	unsynced := m.batches[m.options.Synced.End.Ordinal:]
	if len(unsynced) == 0 {
		t.Skip("all is synced")
	}
	victim := unsynced[rapid.IntRange(0, len(unsynced)-1).Draw(t, "victim")]
	at := rapid.IntRange(0, len(victim.data)-1).Draw(t, "byte")
	segment := m.segmentOf(victim)
	path := m.l.dir.prefix(segment.Start.Offset) + logSuffix
	position := int64(len(join(m.batches[segment.Start.Ordinal:victim.at.Ordinal])))
	must(t, m.l.Close())
	if rapid.Bool().Draw(t, "cut") {
		must(t, os.Truncate(path, position+int64(at)))
	} else {
		if at > 12 && at < 16 {
			at = 12 // no checksum covers the leader epoch, so only one that falls can be told
		}
		overwrite(t, path, position+int64(at), ^victim.data[at])
	}
	m.batches = m.batches[:victim.at.Ordinal]
	m.open(t)
	m.checkContent(t)
}

func (m *model) segmentOf(b stored) Extent {
	extents := m.l.Segments()
	return extents[slices.IndexFunc(extents, func(e Extent) bool { return e.End.Ordinal > b.at.Ordinal })]
}

func join(batches []stored) (data []byte) {
	for _, b := range batches {
		data = append(data, b.data...)
	}
	return data
}
