package log

import (
	"fmt"
	"testing"

	"github.com/rs/zerolog"
)

func TestSlowReadersCannotCollectFilesThatOthersOpen(t *testing.T) {
	const limit, excess = 4, 16
	path, cache := t.TempDir(), NewCache(Tuning{MaxOpenSegments: limit}, zerolog.Nop())
	disk, err := openDiskWith(path, cache, ample, zerolog.Nop())
	must(t, err)
	t.Cleanup(func() { must(t, disk.Close()) })
	read := func(f *fixture, atLeastOne bool) *Span {
		span, err := f.Span(0, Bounds{Limit: 1, MaxBytes: mib, AtLeastOne: atLeastOne})
		must(t, err)
		t.Cleanup(span.Release)
		return &span
	}
	var logs []*fixture
	for i := range 2 * (limit + excess) {
		f := journaledDisk{disk, t, path}.log(fmt.Sprint(i))
		must(t, f.flushEach(1))
		logs = append(logs, f)
		v, err := f.segments.pinActive() // as an append or a sync does
		must(t, err)
		read(f, false)
		v.release()
	}
	if open := cache.OpenSegments(); open > limit+excess {
		t.Errorf("%d segments are open", open)
	}
	equal(t, "the span of a file that a reader already holds", read(logs[0], false).Length, plainSize)
	equal(t, "the span that must have a batch", read(logs[len(logs)-1], true).Length, plainSize)
}
