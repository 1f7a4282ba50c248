package producer

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/protocol/batch"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(kmsg.Tags{})); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func inTxn(id int64, epoch int16, sequence int32) batch.Header {
	h := sent(id, epoch, sequence, 1)
	h.Attributes = 0x10
	return h
}

func marker(id int64, epoch int16) batch.Header {
	_, h := batch.Marker{}.Batch(id, epoch, 0, false)
	return h
}

type headers = []batch.Header

func numbered(log headers) headers {
	for i := range log {
		log[i].BaseOffset = batch.Offset(i)
	}
	return log
}

// applyAll takes every marker for an abort by coordinator 5.
func applyAll(table *Table, log headers) {
	for _, h := range log {
		if h.Control() {
			table.ApplyMarker(h, batch.Marker{CoordinatorEpoch: 5}, 0)
		} else {
			table.Apply(h, 0)
		}
	}
}

// Each case must come out the same wherever the commit point lies at the Verify and at the Admit.
func TestTransactionalWrites(t *testing.T) {
	older, ended := headers{inTxn(1, 0, 0), marker(1, 0)}, headers{inTxn(1, 0, 0), marker(1, 1)}
	for name, c := range map[string]struct {
		before, between headers
		next            batch.Header
		isTxnV2, needed bool
		err             error
	}{
		"first, at any sequence":          {nil, nil, inTxn(1, 0, 9), false, true, nil},
		"first under KIP-890":             {nil, nil, inTxn(1, 4, 0), true, true, nil},
		"first under KIP-890, not from 0": {nil, nil, inTxn(1, 4, 9), true, true, kerr.OutOfOrderSequenceNumber},
		"second":                          {older[:1], nil, inTxn(1, 0, 1), true, false, nil},
		"second, behind a marker":         {older[:1], older[1:], inTxn(1, 0, 1), false, false, kerr.InvalidTxnState},
		"second, behind a bump":           {ended[:1], ended[1:], inTxn(1, 0, 1), true, false, kerr.InvalidProducerEpoch},
		"verified beside the first":       {nil, older[:1], inTxn(1, 0, 1), false, true, nil},
		"verified, then a marker":         {nil, older[1:], inTxn(1, 0, 0), false, true, kerr.InvalidTxnState},
		"verified, then a bump":           {nil, ended[1:], inTxn(1, 0, 0), true, true, kerr.InvalidProducerEpoch},
		"verified, then another's marker": {nil, headers{marker(2, 0)}, inTxn(1, 0, 0), false, true, nil},
		"verified behind a marker":        {older, older[1:], inTxn(1, 0, 1), false, true, kerr.InvalidTxnState},
		"next goes on counting":           {older, nil, inTxn(1, 0, 1), false, true, nil},
		"next starts over":                {headers{inTxn(1, 0, 4), marker(1, 0)}, nil, inTxn(1, 0, 0), false, true, kerr.OutOfOrderSequenceNumber},
		"next after a bump":               {ended, nil, inTxn(1, 1, 0), true, true, nil},
		"next after a bump, not from 0":   {ended, nil, inTxn(1, 1, 1), false, true, kerr.OutOfOrderSequenceNumber},
		"next, ahead of the bump":         {ended[:1], ended[1:], inTxn(1, 1, 0), true, true, nil},
		"fenced by a marker alone":        {ended[1:], nil, inTxn(1, 0, 0), false, false, kerr.InvalidProducerEpoch},
		"outside the open transaction":    {older[:1], nil, sent(1, 0, 1, 1), false, false, kerr.InvalidTxnState},
		"outside, after its end":          {older, nil, sent(1, 0, 1, 1), false, false, nil},
		"without sequences":               {headers{inTxn(1, 0, -1)}, nil, inTxn(1, 0, -1), true, false, nil},
		"first without sequences":         {ended, nil, inTxn(1, 1, -1), true, true, nil},
		"a marker as data":                {nil, nil, marker(1, 0), false, true, kerr.InvalidRecord},
	} {
		log := numbered(slices.Concat(c.before, c.between))
		for early := range len(c.before) + 1 {
			for late := early; late <= len(log); late++ {
				table := NewTable(0)
				applyAll(table, log[:early])
				restore(t, table, string(table.Snapshot()()))
				guard, err := table.Verify(c.next, c.isTxnV2, log[early:len(c.before)], 0)
				applyAll(table, log[early:late])
				var repeat bool
				if err == nil {
					_, repeat, err = table.AdmitGuarded(c.next, guard, log[late:])
				}
				if guard.Needed() != c.needed || repeat || !errors.Is(err, c.err) {
					t.Errorf("%s, with %d and then %d applied: got %t, %t, %v", name, early, late, guard.Needed(), repeat, err)
				}
			}
		}
	}
}

func TestGuards(t *testing.T) {
	table := NewTable(0)
	verify := func(h batch.Header) Guard {
		guard, _ := table.Verify(h, false, nil, 0)
		return guard
	}
	admit := func(h batch.Header, guard Guard, want error) {
		t.Helper()
		if _, _, err := table.AdmitGuarded(h, guard, nil); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	stale := verify(inTxn(1, 0, 0))
	admit(inTxn(1, 0, 0), Guard{}, kerr.InvalidTxnState)
	applyAll(table, headers{marker(1, 0)})
	fresh := verify(inTxn(1, 0, 0))
	admit(inTxn(1, 0, 0), stale, kerr.InvalidTxnState)
	admit(inTxn(1, 0, 0), fresh, nil)
	admit(inTxn(2, 0, 0), fresh, kerr.InvalidTxnState)

	verify(inTxn(2, 0, 7)) // the coordinator was away, so this one will come again
	admit(inTxn(2, 0, 8), verify(inTxn(2, 0, 8)), kerr.OutOfOrderSequenceNumber)
	admit(inTxn(2, 0, 7), verify(inTxn(2, 0, 7)), nil)

	for id := range int64(3 * maxVerifications) {
		fresh = verify(inTxn(id, 0, 0))
	}
	admit(inTxn(3*maxVerifications-1, 0, 0), fresh, nil)
	equal(t, len(table.verifying) <= maxVerifications, true)
	table.Expire(verificationMillis + 1)
	equal(t, len(table.verifying), 0)
}

func TestAdmitMarker(t *testing.T) {
	open, ended := headers{inTxn(1, 3, 0)}, headers{inTxn(1, 3, 0), marker(1, 4)}
	for name, c := range map[string]struct {
		history headers
		epoch   int16
		isTxnV2 bool
		err     error
	}{
		"unknown producer":        {nil, 0, true, nil},
		"same epoch":              {open, 3, false, nil},
		"older epoch":             {open, 2, false, kerr.InvalidProducerEpoch},
		"bump":                    {open, 4, true, nil},
		"bump again":              {ended, 4, true, nil},
		"bump, into the next one": {append(ended, inTxn(1, 4, 0)), 4, true, kerr.InvalidProducerEpoch},
		"no epoch left":           {headers{inTxn(1, math.MaxInt16, 0)}, math.MaxInt16, true, nil},
	} {
		log := numbered(slices.Clone(c.history))
		for applied := range len(log) + 1 {
			table := NewTable(0)
			applyAll(table, log[:applied])
			if err := table.AdmitMarker(marker(1, c.epoch), batch.Marker{CoordinatorEpoch: 5}, c.isTxnV2, log[applied:]); !errors.Is(err, c.err) {
				t.Errorf("%s, with %d applied: got %v", name, applied, err)
			}
		}
	}
	table := NewTable(0)
	applyAll(table, headers{marker(1, 0)})
	table.ApplyMarker(marker(1, 0), batch.Marker{CoordinatorEpoch: 4}, 0) // admitted before the first was applied
	if err := table.AdmitMarker(marker(1, 0), batch.Marker{CoordinatorEpoch: 4}, false, nil); !errors.Is(err, kerr.TransactionCoordinatorFenced) {
		t.Errorf("an old coordinator got %v", err)
	}
}

func TestStillOpenTellsTransactionsApart(t *testing.T) {
	log := numbered(headers{marker(1, 0), inTxn(1, 0, 0), inTxn(1, 0, 1), marker(1, 0), inTxn(1, 0, 2)})
	table := NewTable(0)
	applyAll(table, log[:2])
	open := table.Open()
	equal(t, open, []Transaction{{ProducerID: 1, First: 1, CoordinatorEpoch: 5}})
	for end, want := range map[int]bool{2: true, 3: true, 4: false, 5: false} {
		equal(t, table.StillOpen(open[0], log[2:end]), want)
	}
}
