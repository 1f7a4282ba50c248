// Package raftlog describes a replica's Raft log, and the records in which a replica stores its state. It does no I/O.
//
// Each batch in the partition's segments is an entry, whose term is its leader epoch. The other entries are meta
// entries: the no-op that opens a term, a membership, a new start of the log, or the change to the durable commit
// rule. They are stored in the Record, which is synced on every write, and only after every batch before them has
// been synced. So a power cut takes a suffix of the batches and nothing else.
//
// The compacted index is where the Raft log begins. Always: compacted <= checkpoint <= min(applied, synced).
package raftlog
