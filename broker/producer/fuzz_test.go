package producer

import (
	"testing"

	"millrace/protocol/batch"
)

// FuzzRestore takes any snapshot. One that is accepted can be used.
func FuzzRestore(f *testing.F) {
	h, seed := batch.Header{ProducerID: 1, RecordCount: 1}, NewTable(1000)
	seed.Apply(h, 0)
	f.Add([]byte(seed.Snapshot()()))
	f.Fuzz(func(t *testing.T, data []byte) {
		table := NewTable(1000)
		if table.Restore(data) != nil {
			return
		}
		_, _, _ = table.Admit(h, nil)
		table.Expire(0)
		table.Apply(h, 0)
		if err := table.Restore(table.Snapshot()()); err != nil {
			t.Fatal(err)
		}
	})
}
