package raftlog

import (
	"cmp"
	"slices"
	"sort"

	"millrace/protocol/batch"
)

// Epoch says where a leader's records begin.
type Epoch struct {
	Epoch int32        `json:"epoch"`
	Start batch.Offset `json:"start"`
}

// Epochs are in order. Copies share their memory, so it is never written in place.
type Epochs []Epoch

// With adds an epoch, which replaces the last if that wrote nothing.
func (e Epochs) With(next Epoch) Epochs {
	if n := len(e); n > 0 && e[n-1].Start == next.Start {
		e = e[:n-1]
	}
	return append(slices.Clip(e), next)
}

// holding is the position of the epoch that wrote an offset, or -1.
func (e Epochs) holding(offset batch.Offset) int {
	return sort.Search(len(e), func(i int) bool { return e[i].Start > offset }) - 1
}

// At is the epoch that wrote an offset, or -1.
func (e Epochs) At(offset batch.Offset) int32 {
	if i := e.holding(offset); i >= 0 {
		return e[i].Epoch
	}
	return -1
}

// Since drops the epochs that end at or before an offset.
func (e Epochs) Since(start batch.Offset) Epochs { return e[max(0, e.holding(start)):] }

// End returns the last epoch up to the one asked for, and where the one after it starts.
//
// No leader has epoch 0, since terms begin at 1. Clients that do not track epochs send it all the same, because it is
// the first on Kafka. So it ends where the log does. That holds for imported batches of epoch 0 too, or the
// move from Kafka would send such a client's group back to the first record written after it.
func (e Epochs) End(asked int32, start, logEnd batch.Offset) (int32, batch.Offset) {
	i, found := slices.BinarySearchFunc(e, asked, func(x Epoch, target int32) int { return cmp.Compare(x.Epoch, target) })
	if found {
		i++
	}
	switch {
	case asked < 0 || i == len(e) && !found:
		return -1, -1
	case i == len(e), asked == 0:
		return asked, logEnd
	case i == 0:
		return asked, max(e[0].Start, start)
	}
	return e[i-1].Epoch, max(e[i].Start, start)
}
