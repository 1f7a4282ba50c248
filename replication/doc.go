// Package replication runs Raft groups: one Replica per partition, whose Raft log is the partition's
// segments, and one Controller for the cluster's metadata. It does the I/O, and leaves the decisions to packages that do none:
//
//   - raftlog: entries, indexes and the stored records
//   - election: who campaigns when, and whether the votes are enough
//   - tracker: what a leader sends, what is committed, who must sync, and the next change of members
//   - follower: what a replica accepts and acknowledges, and when it is no longer suspect
//   - witness: what the third voter of two replicas stores, and whom it gives its vote
//   - stall: when a disk is hung, very slow or well again
//
// Package sim runs those under simulated faults. Package raftlib says what hashicorp/raft does.
//
// An idle group has no timer or goroutine, and sends nothing. So whatever changes a replica's situation must schedule a
// check of its role, wake a sender, or mark it active for the sync passes. Checks start elections, end leaderships and
// change members, from the liveness and the leader announcements that the transport reports.
//
// Within a term, the leader and its followers write a batch on the goroutine that brought it.
//
// All exported methods may run concurrently.
package replication
