package iobench

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// small also checks that the run leaves no files.
func small(t *testing.T) Options {
	dir := t.TempDir()
	t.Cleanup(func() {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("left %v, %v", left, err)
		}
	})
	return Options{Dir: dir, Size: Chunk, Block: Chunk / 8, Files: 3, Time: time.Hour, Progress: func(int, int, string) {}}
}

func TestEveryCaseMovesItsBytes(t *testing.T) {
	o := small(t)
	var announced []string
	o.Progress = func(_, _ int, name string) { announced = append(announced, name) }
	results, err := Run(t.Context(), o)
	must(t, err)
	if distinct := slices.Compact(slices.Sorted(slices.Values(announced))); len(distinct) != 11 || len(results) != 11 {
		t.Fatalf("%d results of %q", len(results), announced)
	}
	for i, r := range results {
		want, flushed := o.Size, !strings.HasSuffix(r.Name, "fsync")
		if strings.HasPrefix(r.Name, "socket") {
			want, flushed = o.Size*sendPasses, false
		}
		if r.Name != announced[i] || r.Bytes != want || (r.FlushSeconds > 0) != flushed || r.BytesPerSecond <= 0 ||
			r.P50Seconds > r.P99Seconds || r.P99Seconds > r.MaxSeconds || r.MaxSeconds > r.Seconds {
			t.Errorf("%+v", r)
		}
	}
}

func TestPatternsFillTheirFilesEvenly(t *testing.T) {
	o := small(t)
	for _, p := range []pattern{{files: 2}, {files: 2, random: true, sync: true}} {
		if slices.IsSorted(p.order(8)) == p.random {
			t.Errorf("%v goes in the order %v", p, p.order(8))
		}
		files := make([]*os.File, p.files)
		for i := range files {
			f, err := o.create()
			must(t, err)
			defer f.Close()
			files[i] = f
		}
		_, err := p.write(t.Context(), o, files)
		must(t, err)
		for _, f := range files {
			if got, err := io.ReadAll(f); err != nil || !bytes.Equal(got, bytes.Repeat(noise(o.Block), 4)) {
				t.Errorf("%v left %d bytes that are not four blocks: %v", p, len(got), err)
			}
		}
	}
}

func TestTimeCutsACaseShort(t *testing.T) {
	r, err := measure(t.Context(), time.Nanosecond, 1e6, 10, func(int) error { return nil })
	if err != nil || r.Calls == 1e6 || r.Bytes != int64(r.Calls)*10 {
		t.Errorf("%+v, %v", r, err)
	}
}

func TestCancellingStopsAnyCase(t *testing.T) {
	for _, at := range []int{0, 3, 10} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		o, last := small(t), 0
		o.Progress = func(done, _ int, _ string) {
			last = done
			if done == at {
				cancel()
			}
		}
		if _, err := Run(ctx, o); !errors.Is(err, context.Canceled) || last != at {
			t.Errorf("cancelled in case %d, it ended in case %d with %v", at, last, err)
		}
	}
}

func TestBytesThatDoNotArriveAreAnError(t *testing.T) {
	err := overLoopback(t.Context(), func(net.Conn) (int64, error) { return 1, nil })
	if err == nil || !strings.Contains(err.Error(), "0 arrived") {
		t.Errorf("got %v", err)
	}
}
