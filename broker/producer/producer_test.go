package producer

import (
	"errors"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/protocol/batch"
)

func sent(id int64, epoch int16, sequence, records int32) batch.Header {
	return batch.Header{ProducerID: id, ProducerEpoch: epoch, BaseSequence: sequence, LastOffsetDelta: records - 1}
}

// Each case must come out the same wherever the commit point lies in its history, and after a restart.
func TestAdmit(t *testing.T) {
	const fresh = -1
	six := []batch.Header{sent(1, 2, 0, 2), sent(1, 2, 2, 2), sent(1, 2, 4, 2), sent(1, 2, 6, 2), sent(1, 2, 8, 2), sent(1, 2, 10, 2)}
	bumped := []batch.Header{sent(1, 0, 0, 1), sent(1, 0, 1, 1), sent(1, 1, 0, 1)}
	for name, c := range map[string]struct {
		history []batch.Header
		next    batch.Header
		repeats int // which batch of the history
		err     error
	}{
		"not idempotent":             {[]batch.Header{sent(-1, -1, -1, 1)}, sent(-1, -1, -1, 1), fresh, nil},
		"unknown, at any sequence":   {six, sent(2, 0, 77, 1), fresh, nil},
		"next in sequence":           {six, sent(1, 2, 12, 1), fresh, nil},
		"gap":                        {six, sent(1, 2, 13, 1), fresh, kerr.OutOfOrderSequenceNumber},
		"repeat of the last":         {six, six[5], 5, nil},
		"repeat of the fifth last":   {six, six[1], 1, nil},
		"repeat of the sixth last":   {six, six[0], fresh, kerr.OutOfOrderSequenceNumber},
		"same start, other length":   {six, sent(1, 2, 10, 3), fresh, kerr.OutOfOrderSequenceNumber},
		"older epoch":                {six, sent(1, 1, 12, 1), fresh, kerr.InvalidProducerEpoch},
		"newer epoch from zero":      {six[:1], sent(1, 3, 0, 2), fresh, nil},
		"newer epoch, not from zero": {six, sent(1, 3, 12, 1), fresh, kerr.OutOfOrderSequenceNumber},
		"old epoch's sequence again": {bumped, sent(1, 1, 1, 1), fresh, nil},
		"repeat from an old epoch":   {bumped, bumped[1], fresh, kerr.InvalidProducerEpoch},
		"another producer between":   {[]batch.Header{sent(0, 0, 0, 1), sent(1, 5, 0, 9)}, sent(0, 0, 1, 1), fresh, nil},
		"wrap after a batch":         {[]batch.Header{sent(1, 0, math.MaxInt32, 1)}, sent(1, 0, 0, 1), fresh, nil},
		"wrap inside a batch":        {[]batch.Header{sent(1, 0, math.MaxInt32, 3)}, sent(1, 0, 2, 1), fresh, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var history []batch.Header
			for i, h := range c.history {
				h.BaseOffset, h.MaxTimestamp = batch.Offset(100+10*i), int64(1000+i)
				history = append(history, h)
			}
			want := c.next
			if c.repeats != fresh {
				want = history[c.repeats]
			}
			for applied := range len(history) + 1 {
				live, restored := NewTable(0), NewTable(0)
				for _, h := range history[:applied] {
					live.Apply(h, 0)
				}
				snapshot := live.Snapshot()()
				restore(t, restored, string(snapshot))
				for _, table := range []*Table{live, restored} {
					got, repeat, err := table.Admit(c.next, history[applied:])
					if got != want || repeat != (c.repeats != fresh) || !errors.Is(err, c.err) {
						t.Errorf("with %d applied: got %+v, %t, %v", applied, got, repeat, err)
					}
					if string(table.Snapshot()()) != string(snapshot) {
						t.Errorf("with %d applied: Admit changed the table", applied)
					}
				}
			}
		})
	}
}

func restore(t *testing.T, table *Table, snapshot string) {
	t.Helper()
	if err := table.Restore([]byte(snapshot)); err != nil {
		t.Fatal(err)
	}
}

func knows(table *Table, h batch.Header) bool {
	_, repeat, _ := table.Admit(h, nil)
	return repeat
}

func TestOnlySilentProducersExpire(t *testing.T) {
	table, silent, busy := NewTable(100), sent(1, 0, 0, 1), sent(2, 0, 0, 1)
	silent.MaxTimestamp = math.MaxInt64
	table.Apply(silent, 1000)
	table.Apply(busy, 1000)
	table.Apply(sent(2, 0, 1, 1), 1050)
	if table.Expire(1100) || !knows(table, silent) {
		t.Error("a producer expired early")
	}
	if !table.Expire(1101) || knows(table, silent) || !knows(table, busy) {
		t.Errorf("left with %s", table.Snapshot()())
	}
}

func TestRestoreReplacesTheTable(t *testing.T) {
	source, table, stored := NewTable(0), NewTable(0), sent(7, 2, 3, 2)
	stored.BaseOffset, stored.MaxTimestamp = 40, 9
	source.Apply(stored, 5)
	snapshot := string(source.Snapshot()())
	table.Apply(sent(1, 0, 0, 1), 0)
	restore(t, table, snapshot)
	if table.Restore([]byte(snapshot[:len(snapshot)/2])) == nil {
		t.Error("half a snapshot was restored")
	}
	restore(t, table, string(table.Snapshot()()))
	equal(t, table.Describe()(), []Description{
		{ProducerID: 7, ProducerEpoch: 2, LastSequence: 4, LastTimestamp: 9, CoordinatorEpoch: -1, CurrentTxnStartOffset: -1},
	})
	if original, repeat, _ := table.Admit(sent(7, 2, 3, 2), nil); !repeat || original.BaseOffset != 40 || table.Expire(5) {
		t.Errorf("restored as %s", table.Snapshot()())
	}
	restore(t, table, "")
	if got := string(table.Snapshot()()); got != "{}" {
		t.Errorf("no snapshot restores as %s", got)
	}
}
