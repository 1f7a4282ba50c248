// Package wire encodes what the replicas of a group say to each other. Appends are binary, and the rest is JSON.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"

	"millrace/protocol/batch"
	"millrace/replication/raftlog"
)

// ErrMalformed reports a message that cannot be decoded.
var ErrMalformed = errors.New("a malformed message")

// AppendRequest carries one meta entry, or batches of the previous entry's term as the frame's body, or nothing.
type AppendRequest struct {
	Group  string
	Term   uint64
	Prev   raftlog.EntryID
	Commit uint64
	Last   uint64       // the leader's last index
	Start  batch.Offset // of the leader's log
	Meta   *raftlog.MetaEntry
}

// Encode gives the head of the request's frame.
func (a AppendRequest) Encode() []byte {
	data := appendNumbers(make([]byte, 0, 32+len(a.Group)),
		a.Term, a.Prev.Index, a.Prev.Term, a.Commit, a.Last, uint64(a.Start), uint64(len(a.Group)))
	data = append(data, a.Group...)
	if a.Meta != nil {
		data = append(data, encodeJSON(a.Meta)...)
	}
	return data
}

// DecodeAppendRequest reads what Encode wrote.
func DecodeAppendRequest(data []byte) (a AppendRequest, err error) {
	var start, length uint64
	data, err = readNumbers(data, &a.Term, &a.Prev.Index, &a.Prev.Term, &a.Commit, &a.Last, &start, &length)
	if err != nil || length > uint64(len(data)) {
		return a, ErrMalformed
	}
	a.Start, a.Group = batch.Offset(start), string(data[:length])
	if meta := data[length:]; len(meta) > 0 {
		a.Meta = new(raftlog.MetaEntry)
		if json.Unmarshal(meta, a.Meta) != nil || a.Meta.Index != a.Prev.Index+1 {
			return a, ErrMalformed
		}
	}
	return a, nil
}

// AppendResult is what a follower has done with an append.
type AppendResult uint64

// The results.
const (
	Accepted    AppendResult = iota
	StaleTerm                // the follower has a later term
	Mismatched               // its log does not continue there
	Unavailable              // it does not run, or cannot store
	Corrupted                // the batches failed their checks
)

// AppendReply answers an AppendRequest.
type AppendReply struct {
	Result AppendResult
	Term   uint64

	// With Accepted:
	Eager   bool // the follower wants to hear of each commit at once
	Suspect bool // it is not raftlog.Intact
	Synced  bool // all entries up to the request's last are on its disk

	// With Mismatched:
	Applied uint64
	// TermEnds are the last entries of each term from Applied on, newest first. With Accepted there is one, if the
	// follower has more of the request's term than the leader had when it sent that.
	TermEnds []raftlog.EntryID
}

// flags are in the order of their bits, lowest first.
func (a *AppendReply) flags() [3]*bool { return [...]*bool{&a.Eager, &a.Suspect, &a.Synced} }

// Encode gives the reply's frame.
func (a AppendReply) Encode() []byte {
	var bits uint64
	for i, set := range a.flags() {
		if *set {
			bits |= 1 << i
		}
	}
	data := appendNumbers(make([]byte, 0, 16), uint64(a.Result), a.Term, bits, a.Applied)
	for _, end := range a.TermEnds {
		data = appendNumbers(data, end.Index, end.Term)
	}
	return data
}

// DecodeAppendReply reads what Encode wrote.
func DecodeAppendReply(data []byte) (a AppendReply, err error) {
	var bits uint64
	data, err = readNumbers(data, (*uint64)(&a.Result), &a.Term, &bits, &a.Applied)
	for i, set := range a.flags() {
		*set = bits&(1<<i) != 0
	}
	for err == nil && len(data) > 0 {
		var end raftlog.EntryID
		data, err = readNumbers(data, &end.Index, &end.Term)
		a.TermEnds = append(a.TermEnds, end)
	}
	if a.Result == Mismatched && len(a.TermEnds) == 0 {
		return a, ErrMalformed
	}
	return a, err
}

func appendNumbers(data []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		data = binary.AppendUvarint(data, n)
	}
	return data
}

func readNumbers(data []byte, numbers ...*uint64) (rest []byte, err error) {
	for _, n := range numbers {
		value, width := binary.Uvarint(data)
		if width <= 0 {
			return nil, ErrMalformed
		}
		*n, data = value, data[width:]
	}
	return data, nil
}

// encodeJSON panics on a type that JSON cannot hold, which is a bug in this package.
func encodeJSON[T any](message T) []byte {
	data, err := json.Marshal(message)
	if err != nil {
		panic(err)
	}
	return data
}
