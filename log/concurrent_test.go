package log

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"millrace/protocol/batch"
)

// alongside repeats each of others until work is done.
func alongside(work func() error, others ...func() error) error {
	var done atomic.Bool
	var g errgroup.Group
	for _, other := range others {
		g.Go(func() (err error) {
			for err == nil && !done.Load() {
				err = other()
				runtime.Gosched()
			}
			return err
		})
	}
	err := work()
	done.Store(true)
	return errors.Join(err, g.Wait())
}

// readPlain reads at some offset below limit in every way. Only retention excuses a miss.
func readPlain(l *Log, limit batch.Offset) error {
	start := l.Start().Offset
	if start >= limit {
		return nil
	}
	from := start + rand.N(limit-start)
	span, err := l.Span(from, Bounds{Limit: limit, MaxBytes: rand.Int64N(1000), AtLeastOne: true})
	if errors.Is(err, ErrOutOfRange) && l.Start().Offset > from {
		return nil
	}
	if err != nil {
		return err
	}
	defer span.Release()
	if span.Length == 0 {
		return fmt.Errorf("the span from %d is empty", from)
	}
	match, err := l.FindTime(int64(from), 0, limit)
	if err != nil || match.Offset != from && l.Start().Offset <= from {
		return errors.Join(err, fmt.Errorf("time %d is found at %+v", from, match))
	}
	data := make([]byte, span.Length)
	if err := span.Read(data); err != nil || !bytes.Equal(data, plain(from, span.End.Offset)) {
		return errors.Join(err, fmt.Errorf("the span from %d holds other bytes than were appended", from))
	}
	return nil
}

func TestReadersAppendsSyncsAndRetentionRunTogether(t *testing.T) {
	const total = 1500
	f := newFixture(t)
	f.options.Limits.SegmentBytes, f.options.Limits.IndexIntervalBytes = 50*plainSize, 3*plainSize
	f.reopen()
	read := func() error { return readPlain(f.Log, f.End().Offset) }
	retain := func() error {
		start := f.Expired(Retention{Millis: -1, Bytes: 100 * plainSize}, 0, f.End().Offset)
		f.RollBelow(start)
		synced, err := f.Sync()
		return errors.Join(err, f.store(synced), f.DeleteBefore(start))
	}
	must(t, alongside(func() (err error) {
		for offset := batch.Offset(0); offset < total && err == nil; offset += 2 {
			err = errors.Join(f.Append(plain(offset, offset+2), 0), read())
			if offset%100 == 0 {
				_, syncErr := f.Sync()
				err = errors.Join(err, syncErr)
			}
		}
		return err
	}, read, read, retain, f.ReleaseIdle))
	must(t, retain())
	f.reopen()
	f.holds(total-100, total)
}

func TestTruncateDoesNotDisturbReadersBelowIt(t *testing.T) {
	f := newFixture(t)
	f.options.Limits.SegmentBytes, f.options.Limits.IndexIntervalBytes = 1<<20, 5*plainSize
	f.reopen()
	f.fill(20)

	// A reader that pinned the segment first goes on believing in its old size.
	v, err := f.segments.pinOffset(0)
	must(t, err)
	must(t, f.Truncate(10, f.store))
	stop, err := v.walk(Extent{}, func(_ Extent, h batch.Header) bool { return h.BaseOffset < 9 })
	v.release()
	must(t, err)
	equal(t, "the walk's end", stop.End.Offset, 9)

	read := func() error { return readPlain(f.Log, 10) }
	must(t, alongside(func() (err error) {
		for range 30 {
			err = errors.Join(err, f.Append(plain(10, 20), 0), f.Truncate(10, f.store))
		}
		return err
	}, read, read))
}
