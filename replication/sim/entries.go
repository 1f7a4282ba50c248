package sim

import (
	"math/bits"

	"millrace/replication/membership"
	"millrace/replication/raftlog"
)

// diskSet has a bit for each disk, by its number, and another for its witness.
type diskSet uint64

func (d *disk) bit() diskSet { return 1 << d.number }

func (s diskSet) size() int { return bits.OnesCount64(uint64(s)) }

func (s diskSet) isMajorityOf(voters diskSet) bool { return 2*(s&voters).size() > voters.size() }

func (w *world) setOf(members []membership.Member) (s diskSet) {
	for _, d := range w.disks {
		for _, member := range members {
			if d.member == member {
				s |= d.bit()
			} else if d.member.AsWitness() == member {
				s |= d.witnessBit()
			}
		}
	}
	return s
}

// entry is what the observer knows of an entry that some leader has appended. Entries form a tree, and a log is the
// path from the root to its last entry.
type entry struct {
	id     raftlog.EntryID
	parent *entry

	// What the log that ends with it says.
	voters      diskSet
	votersSince *entry // the last entry that changed the voters, if one has
	durableRule bool
	lossTerm    uint64

	held, synced diskSet // the disks that have ever had it in their page cache, and have ever synced it

	commitTerm   uint64 // zero unless it has been committed
	commitVoters diskSet
	onDisk       bool // its commit, or a later report, relied on a majority's disks
	lost         bool // after its commit, as the promise allows
}

// at is the entry at an index of the log that ends with e, or nil. e may be nil, which is the empty log.
func (e *entry) at(raftIndex uint64) *entry {
	for e != nil && e.id.Index > raftIndex {
		e = e.parent
	}
	if e == nil || e.id.Index != raftIndex {
		return nil
	}
	return e
}

// includes reports whether the log that ends with e holds another entry. Every log holds nil.
func (e *entry) includes(other *entry) bool { return other == nil || e.at(other.id.Index) == other }

// kept is the last entry up to e that has not been lost.
func (e *entry) kept() *entry {
	for e != nil && e.lost {
		e = e.parent
	}
	return e
}

// lastOf names the last entry of a log, without the cores' arithmetic.
func lastOf(meta raftlog.MetaEntries, batches []raftlog.EntryID) raftlog.EntryID {
	m := &meta[len(meta)-1]
	if len(batches) > int(m.Before.Ordinal) {
		return batches[len(batches)-1]
	}
	return raftlog.EntryID{Index: m.Index, Term: m.Term}
}
