package producer

import (
	"testing"

	"millrace/protocol/batch"
)

func TestATransactionAwaitsItsSyncOnlyUntilThatIsNoted(t *testing.T) {
	const expiryMillis = 1000
	table := NewTable(expiryMillis)
	opening := func(offset batch.Offset) batch.Header {
		h := batch.TransactionalHeader(7, 0)
		h.BaseOffset = offset
		return h
	}
	expect := func(uncommitted []batch.Header, wantFirst batch.Offset, want bool) {
		t.Helper()
		if first, awaits := table.AwaitsSync(7, uncommitted); first != wantFirst || awaits != want {
			t.Fatalf("got offset %d and %t, want %d and %t", first, awaits, wantFirst, want)
		}
	}
	expect(nil, notOpen, false)
	expect([]batch.Header{opening(3)}, 3, true)
	table.NoteSync(7, 0) // ahead of the first batch
	table.Apply(opening(3), 0)
	expect(nil, 3, false)

	marker := batch.Marker{Commit: true}
	_, h := marker.Batch(7, 0, 0, false)
	table.ApplyMarker(h, marker, 0)
	table.Apply(opening(5), 0)
	expect(nil, 5, true)

	table.NoteSync(8, 0) // no marker will follow
	table.Expire(expiryMillis + 1)
	if len(table.syncing) != 0 {
		t.Errorf("the table still holds %v", table.syncing)
	}
}
