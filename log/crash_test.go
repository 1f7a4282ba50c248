package log

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"millrace/internal/vfs"
	"millrace/internal/vfs/vfstest"
	"millrace/log/journal"
	"millrace/protocol/batch"
)

// promise is what a log's owner knows. Every batch has one record.
type promise struct {
	synced  Extent       // as stored
	start   batch.Offset // likewise
	written [][]byte     // by offset
	cached  batch.Offset // what lies below outlives the process
	durable batch.Offset // and the power
	// Compaction removes the even offsets. It has below compacted, and is doing so below compacting.
	compacted, compacting batch.Offset
	removing              bool // the directory is being deleted
}

// owner uses a log as a replica does, and keeps its promise up to date.
type owner struct {
	promise
	run    *vfstest.Run[promise]
	layout layout
	disk   *Disk
	l      *Log
	serial int64
}

// layout is how a log is set up.
type layout struct {
	segmentBytes, intervalBytes int64
	hold                        bool
	journal                     journal.Sizes // zero for none
}

var (
	short = layout{segmentBytes: 3*plainSize + 10, intervalBytes: 2 * plainSize}
	// Only in a long segment do held entries gather until they are stored.
	shortHeld = layout{segmentBytes: short.segmentBytes, intervalBytes: short.intervalBytes, hold: true}
	longHeld  = layout{segmentBytes: 1 << 20, intervalBytes: 1, hold: true}
)

func (y layout) open(run *vfstest.Run[promise], p promise) (o *owner, err error) {
	cache := &Cache{tuning: Tuning{HoldEntries: y.hold}}
	o = &owner{promise: p, run: run, layout: y, disk: newDisk(cache)}
	if y.journal.First > 0 {
		if o.disk, err = openDiskWith(run.Dir, cache, y.journal, zerolog.Nop()); err != nil {
			return nil, err
		}
	}
	if p.removing { // an owner repeats a removal until it has seen it succeed
		err = o.remove()
	}
	if err == nil {
		err = o.openLog()
	}
	if err != nil {
		o.close()
	}
	return o, err
}

func (o *owner) dir() string { return filepath.Join(o.run.Dir, "partition") }

func (o *owner) openLog() (err error) {
	y := o.layout
	o.l, err = Open(Options{
		Dir: o.dir(), Disk: o.disk, Synced: o.synced, Start: o.start,
		Limits: Limits{SegmentBytes: y.segmentBytes, SegmentMillis: math.MaxInt64, IndexBytes: 1 << 20, IndexIntervalBytes: y.intervalBytes},
	})
	return err
}

// close may be what fails.
func (o *owner) close() {
	if o.l != nil {
		_ = o.l.Close()
	}
	if o.disk.journal != nil {
		_ = o.disk.Close()
	}
}

func (o *owner) remove() error {
	o.removing = true
	o.tell()
	if err := errors.Join(vfs.RemoveAll(o.dir()), vfs.SyncDir(o.run.Dir)); err != nil {
		return err
	}
	o.promise = promise{}
	o.tell()
	return nil
}

func (o *owner) tell() { o.run.Promise(o.promise) }

func (o *owner) append(count int) error {
	from := len(o.written)
	for range count {
		o.serial++ // so that no batch is like one that had its offset before, and an old index entry seldom fits it
		o.written = append(slices.Clip(o.written), makeBatch(batch.Offset(len(o.written)), plainEpoch, 32+int(o.serial%4), o.serial))
	}
	o.tell()
	err := o.l.Append(slices.Concat(o.written[from:]...), 0)
	o.cached = o.l.End().Offset
	if !errors.Is(err, ErrFailed) {
		o.written = o.written[:o.cached]
	}
	o.tell()
	return err
}

func (o *owner) sync() error {
	synced, err := o.l.Sync()
	if err == nil {
		o.durable = synced.End.Offset
		o.tell()
		err = o.store(synced)
	}
	return err
}

func (o *owner) store(synced Extent) error {
	o.synced = synced
	o.tell()
	return nil
}

func (o *owner) truncate(count batch.Offset) error {
	end := o.l.End()
	o.cached, o.durable = end.Offset-count, min(o.durable, end.Offset-count)
	o.tell()
	err := o.l.Truncate(end.Ordinal-Ordinal(count), o.store)
	if err == nil {
		o.written = o.written[:o.cached]
		o.tell()
	}
	return err
}

func (o *owner) deleteBefore(offset batch.Offset) error {
	o.l.RollBelow(offset)
	if err := o.sync(); err != nil {
		return err
	}
	o.start = offset
	o.tell()
	return o.l.DeleteBefore(offset)
}

// compact merges the two oldest segments.
func (o *owner) compact() error {
	segments := o.l.Segments()[:2]
	end := segments[1].End.Offset
	o.compacting = end - 1
	o.tell()
	w, err := o.l.BeginRewrite(segments[0])
	if err != nil {
		return err
	}
	defer w.Close()
	for _, from := range segments {
		err = errors.Join(err, o.l.EachBatch(from, func(b batch.Batch, h batch.Header) error {
			if h.BaseOffset%2 == 0 && h.BaseOffset < o.compacting {
				return nil
			}
			return w.Write(b, h, from)
		}))
	}
	if err == nil {
		err = w.Sync()
	}
	if err == nil {
		err = w.Commit(segments[1])
	}
	if err == nil {
		o.compacted = o.compacting
		o.tell()
	}
	return err
}

// work ends after a failure with one more append, which must succeed unless the log has given up.
func (y layout) work(run *vfstest.Run[promise], steps []func(*owner) error) error {
	o, err := y.open(run, promise{})
	if err != nil && !run.Failed() {
		return err
	} else if err != nil {
		return nil
	}
	for i := 0; i < len(steps) && !run.Failed() && err == nil; i++ {
		err = steps[i](o)
	}
	switch {
	case run.Failed() && o.l == nil:
		err = nil
	case run.Failed():
		if err = o.append(1); err == nil && y.journal.First > 0 {
			err = o.flush()
		}
		if err == nil {
			err = o.check(false)
		} else if errors.Is(err, ErrFailed) {
			err = nil
		}
	}
	o.close()
	return err
}

func (y layout) recover(run *vfstest.Run[promise], p promise) error {
	o, err := y.open(run, p)
	if err != nil {
		return err
	}
	defer o.close()
	if err := o.check(run.PowerCut); err != nil || run.Last {
		return err
	}
	// Once a sync has vouched for the end that was found, nothing beyond it may come back.
	if err := o.sync(); err != nil {
		return err
	}
	o.serial, o.cached, o.written = 1000, o.durable, o.written[:o.durable]
	o.tell()
	if o.compacting > o.compacted && len(o.l.Segments()) > 2 {
		if w, err := o.l.BeginRewrite(o.l.Segments()[0]); err == nil {
			w.Close()
		}
	}
	return nil
}

// check reads from each offset, so that the indexes are put to the test.
func (o *owner) check(powerCut bool) error {
	start, end, least := o.l.Start().Offset, o.l.End().Offset, o.cached
	if powerCut {
		least = o.durable
	}
	if start > o.start || end < least || int(end) > len(o.written) || o.l.End().Ordinal != Ordinal(end) {
		return fmt.Errorf("the log is from %d to %+v, want from %d to between %d and %d", start, o.l.End(), o.start, least, len(o.written))
	}
	var gone, pending int
	for offset := end - 1; offset >= start; offset-- {
		span, err := o.l.Span(offset, Bounds{Limit: end, AtLeastOne: true})
		if err != nil {
			return err
		}
		data := make([]byte, span.Length)
		if len(data) > 0 {
			err = span.Read(data)
		}
		span.Release()
		removable := offset%2 == 0 && offset < o.compacting
		switch kept := bytes.Equal(data, o.written[offset]); {
		case err != nil:
			return err
		case kept && removable && offset < o.compacted:
			return fmt.Errorf("offset %d is back after its compaction", offset)
		case !kept && (!removable || !bytes.Equal(data, o.written[offset+1])):
			return fmt.Errorf("offset %d holds something else than was written", offset)
		case !kept && offset >= o.compacted:
			gone++
		case removable && offset >= o.compacted:
			pending++
		}
	}
	if gone > 0 && pending > 0 {
		return errors.New("a rewrite has been carried out in part")
	}
	return nil
}

func (y layout) crashable(steps ...func(*owner) error) vfstest.Subject[promise] {
	return vfstest.Subject[promise]{Work: func(run *vfstest.Run[promise]) error { return y.work(run, steps) }, Recover: y.recover}
}

func appends(count int) func(*owner) error { return func(o *owner) error { return o.append(count) } }

func truncates(count batch.Offset) func(*owner) error {
	return func(o *owner) error { return o.truncate(count) }
}

func deletes(below batch.Offset) func(*owner) error {
	return func(o *owner) error { return o.deleteBefore(below) }
}

func prepares(o *owner) error { return o.l.preparer.makeSpare(0, 1) }

var crashables = map[string]vfstest.Subject[promise]{
	"append and roll": short.crashable(appends(2), (*owner).sync, appends(1), prepares, appends(2), (*owner).sync, appends(2)),
	"truncate": short.crashable(appends(5), (*owner).sync, appends(2), truncates(5),
		appends(2), (*owner).sync, truncates(1), appends(1)),
	"compact":           short.crashable(appends(10), (*owner).sync, (*owner).compact, (*owner).compact),
	"delete":            short.crashable(appends(7), deletes(6), deletes(7), appends(1), (*owner).sync),
	"hold and swap":     shortHeld.crashable(appends(3), prepares, appends(4), (*owner).sync, (*owner).compact),
	"hold and truncate": longHeld.crashable(appends(37), (*owner).sync, truncates(2), appends(3), truncates(9), appends(6), (*owner).sync),
}

func TestCrashAtEveryChange(t *testing.T) {
	for name, subject := range crashables {
		t.Run(name, subject.CrashEverywhere)
	}
}

func TestFailureOfEveryChange(t *testing.T) {
	for name, subject := range crashables {
		t.Run(name, subject.FailEverywhere)
	}
}

func TestCrashPointsShowAMissingSync(t *testing.T) {
	for function, name := range map[string]string{
		"(*syncer).syncSegment": "append and roll", "(*syncer).syncDir": "append and roll", "directory.truncate": "truncate",
		"(*Rewrite).Sync": "compact", "vfs.Replace": "compact",
	} {
		t.Run(function, func(t *testing.T) { crashables[name].MissesSync(t, function) })
	}
}
