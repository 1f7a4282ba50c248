package replication

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"millrace/internal/vfs"
	"millrace/protocol/batch"
)

func proposals(values ...string) (all []*Proposal) {
	for _, value := range values {
		p := new(Proposal)
		p.Data, p.Header = newBatch(value)
		all = append(all, p)
	}
	return all
}

// watchWrites counts the writes to segments, and fails the one with the given number.
func watchWrites(t *testing.T, failing int32) *atomic.Int32 {
	var count atomic.Int32
	t.Cleanup(vfs.Interpose(func(c vfs.Change, do func() error) error {
		if c.Verb == vfs.OpWrite && strings.HasSuffix(c.Path, ".log") && count.Add(1) == failing {
			return syscall.ENOSPC
		}
		return do()
	}))
	return &count
}

func wantStoredAt(t *testing.T, p *Proposal, offset batch.Offset) {
	t.Helper()
	must(t, p.Err)
	must(t, p.Receipt.Wait(bounded(t)))
	if got := p.Receipt.Header.BaseOffset; got != offset {
		t.Fatalf("stored at offset %d, want %d", got, offset)
	}
}

func TestNeighboursShareAWriteInEachSegment(t *testing.T) {
	n := openNode(t, t.TempDir(), loneMember)
	r, values := lead(t, n), numbered("v", 10) // four fit a segment
	all, writes := proposals(values...), watchWrites(t, 0)
	r.AppendAll(all)
	for i, p := range all {
		wantStoredAt(t, p, batch.Offset(i))
	}
	if writes.Load() != 3 {
		t.Fatalf("got %d writes, want 3", writes.Load())
	}
	r = lead(t, openNode(t, crash(t, n), loneMember))
	if got := committed(t, r); !slices.Equal(got, values) || counted(r) != len(values) {
		t.Fatalf("got %q, of which %d are applied", got, counted(r))
	}
}

func TestFailedSharedWriteRefusesJustWhatIsNotInTheLog(t *testing.T) {
	for failing, kept := range map[int32]int{1: 0, 2: 4, 3: 8} {
		r, values := lead(t, openNode(t, t.TempDir(), loneMember)), numbered("v", 10)
		all := proposals(values...)
		watchWrites(t, failing)
		r.AppendAll(all)
		for i, p := range all[:kept] {
			wantStoredAt(t, p, batch.Offset(i))
		}
		for _, p := range all[kept:] {
			wantError(t, p.Err, ErrStorage)
		}
		eventually(t, "it takes a batch again", func() bool {
			_, err := r.Append(newBatch("next"))
			return !errors.Is(err, ErrStorage)
		})
		awaitTail(t, r)
		if got, want := committed(t, r), slices.Concat(values[:kept], []string{"next"}); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}
