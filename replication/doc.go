// Package replication runs Raft groups: one Replica per partition, whose Raft log is the partition's
// segments, and one Controller for the cluster's metadata. No other package sees hashicorp/raft.
//
// In a replica's Raft log each batch is an entry, and its leader epoch is the entry's term. The
// other entries (the no-op that opens each term, configurations, commands) are side entries. They
// live with the term, the vote and the checkpoint in one file per node, which is synced on every
// write. A batch is not synced when it is stored, but every batch is before a later side entry is.
//
// The edge is where the Raft log begins. Always: edge <= checkpoint <= min(applied, synced).
//
// All exported methods may run concurrently.
package replication
