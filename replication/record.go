package replication

import (
	"cmp"
	"encoding/json"
	"slices"
	"sort"

	"millrace/internal/sealed"
	"millrace/log"
	"millrace/protocol/batch"
)

// record is what a replica must never forget. It is stored whole, so it is never half updated.
type record struct {
	Term     uint64     `json:"term"`
	VoteTerm uint64     `json:"voteTerm"`
	VoteFor  string     `json:"voteFor"`
	Sides    sides      `json:"sides"`
	Synced   log.Extent `json:"synced"`
	// Era is the last era of the node in which the replica was known to hold all that it had acknowledged.
	Era string `json:"era,omitempty"`
	// Flushing says that it has since then acknowledged only what was synced.
	Flushing bool `json:"flushing,omitempty"`
	// Volume is the id of the data directory that holds its segments, unless that is the node's own.
	Volume string `json:"volume,omitempty"`
	// Damaged are the offsets at which damage waits to be mended.
	Damaged []batch.Offset `json:"damaged,omitempty"`
	// Committed spares the controller going back to older metadata than it has acted on.
	Committed uint64 `json:"committed,omitempty"`
	// Incoming says that received files, if they have not been moved yet, are the ones that the record describes.
	Incoming bool `json:"incoming,omitempty"`
}

// side is an entry of the Raft log that is not a batch. With neither Members nor Trim it is a no-op.
type side struct {
	Index   uint64       `json:"index"`
	Term    uint64       `json:"term"`
	Before  log.Point    `json:"before"` // the batch that follows it
	Members *Membership  `json:"members,omitempty"`
	Trim    batch.Offset `json:"trim,omitempty"` // the new start of the log
}

// sides are in order. The first is the edge: only its index, term and place mean anything. Each
// index between two sides is a batch, of the earlier side's term.
type sides []side

// governing is the last side at or before an index, which must not be below the edge.
func (s sides) governing(raftIndex uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Index > raftIndex }) - 1
}

func (s sides) last() side { return s[len(s)-1] }

// lastIndex is the index of the last entry, given where the batches end.
func (s sides) lastIndex(end log.Ordinal) uint64 {
	return s.last().Index + uint64(end-s.last().Before.Ordinal)
}

// mark names an entry. Two logs that share a mark are the same up to it.
type mark struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
}

// before is Raft's order of logs, by their last entries.
func (m mark) before(other mark) bool {
	return m.Term < other.Term || m.Term == other.Term && m.Index < other.Index
}

// markAt needs an index from the edge on.
func (s sides) markAt(raftIndex uint64) mark { return mark{raftIndex, s[s.governing(raftIndex)].Term} }

// termEnds gives the last entry of each term, from the newest back to the one that holds an index.
func (s sides) termEnds(last, downTo uint64) (ends []mark) {
	for i := len(s) - 1; i >= 0 && last >= downTo; i-- {
		if len(ends) == 0 || ends[len(ends)-1].Term != s[i].Term {
			ends = append(ends, mark{last, s[i].Term})
		}
		last = s[i].Index - 1
	}
	return ends
}

// shared finds the last entry that this log has in common with one whose terms end as given. Every
// log that has a term has it from the same index on.
func (s sides) shared(last uint64, theirs []mark) (raftIndex uint64, found bool) {
	ours := s.termEnds(last, s[0].Index)
	for _, end := range theirs {
		if i := slices.IndexFunc(ours, func(m mark) bool { return m.Term == end.Term }); i >= 0 {
			raftIndex = min(end.Index, ours[i].Index)
			return raftIndex, raftIndex >= s[0].Index
		}
	}
	return 0, false
}

// since moves the edge up to the batch that precedes a point.
func (s sides) since(p log.Point) sides {
	i := sort.Search(len(s), func(i int) bool { return s[i].Before.Ordinal >= p.Ordinal })
	if i == 0 {
		return s
	}
	edge := side{Index: s[:i].lastIndex(p.Ordinal), Term: s[i-1].Term, Before: p}
	return append(sides{edge}, s[i:]...)
}

// maxSides bounds a record's size. A follower that has missed more is sent files.
const maxSides = 64

// bounded moves the edge so that at most so many sides precede an index.
func (s sides) bounded(raftIndex uint64, keep int) sides {
	return s[max(0, s.governing(raftIndex)-keep):]
}

// progress is the result of applying the Raft log up to Index.
type progress struct {
	Index        uint64       `json:"index"`
	Term         uint64       `json:"term"`
	End          log.Point    `json:"end"` // its offset is the high watermark
	Start        batch.Offset `json:"start"`
	Epochs       epochs       `json:"epochs"`
	Members      Membership   `json:"members"`
	MembersIndex uint64       `json:"membersIndex"`
}

// checkpoint is where a restart begins to apply the log.
type checkpoint struct {
	progress
	Machine json.RawMessage `json:"machine,omitempty"`
}

// sealedCheckpoint is a checkpoint ready to be stored.
type sealedCheckpoint struct {
	progress
	data []byte
}

func (c checkpoint) seal() *sealedCheckpoint { return &sealedCheckpoint{c.progress, sealed.Encode(c)} }

// genesis is the state in which a group's first members all begin, as if it had been committed.
// Its term is 0, so the first leader epoch is 1. With no members it is blank: the state of a later
// member, which takes no part until it has been sent the log.
func genesis(members Membership, era string) (record, checkpoint) {
	first := uint64(min(len(members.Voters), 1))
	return record{Sides: sides{{Index: first}}, Era: era}, checkpoint{progress: progress{Index: first, Members: members, MembersIndex: first}}
}

// epoch says where a leader's records begin.
type epoch struct {
	Epoch int32        `json:"epoch"`
	Start batch.Offset `json:"start"`
}

// epochs are in order. Copies share their memory, so it is never written in place.
type epochs []epoch

// with begins an epoch, which replaces one that wrote nothing.
func (e epochs) with(next epoch) epochs {
	if n := len(e); n > 0 && e[n-1].Start == next.Start {
		e = e[:n-1]
	}
	return append(slices.Clip(e), next)
}

// holding is the position of the epoch that wrote an offset, or -1.
func (e epochs) holding(offset batch.Offset) int {
	return sort.Search(len(e), func(i int) bool { return e[i].Start > offset }) - 1
}

// at is the epoch that wrote an offset, or -1.
func (e epochs) at(offset batch.Offset) int32 {
	if i := e.holding(offset); i >= 0 {
		return e[i].Epoch
	}
	return -1
}

func (e epochs) since(start batch.Offset) epochs { return e[max(0, e.holding(start)):] }

// end returns the last epoch up to the one asked for, and where the one after it starts.
//
// No leader has epoch 0, since terms begin at 1. Clients that do not track epochs send it all the same, because it is
// the first on Kafka. So it ends where the log does. That holds for imported batches of epoch 0 too, or the
// move from Kafka would send such a client's group back to the first record written after it.
func (e epochs) end(asked int32, start, logEnd batch.Offset) (int32, batch.Offset) {
	i, found := slices.BinarySearchFunc(e, asked, func(x epoch, target int32) int { return cmp.Compare(x.Epoch, target) })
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
