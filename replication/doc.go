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
// # Votes without fsync
//
// A replica whose node has a new Era is suspect until it wins, or matches its leader's last index.
// An election needs a majority of votes that are not suspect, or every vote.
//
// # The library's part
//
// The library decides: it keeps terms, votes and configurations, elects leaders, and settles conflicts
// between logs. Its timers are frozen, so an idle group does nothing, and whatever changes a replica's
// situation must ask for a review or wake a sender. Reviews start elections, end reigns and change
// members, from the liveness and claims that the transport reports.
//
// Within a term, a batch for the end of the log needs no decision. The leader and its followers write
// it on the goroutine that brought it, and the leader counts the copies. The library's instance then
// no longer knows where the log ends, so it is rebuilt from the log before it is handed another vote,
// append or election, as it is to step down. A leading instance numbers only its own entries.
//
// A sender chooses what a follower gets, and tells the library which of those entries it holds. A
// follower behind the edge is sent segment files, which the library never sees.
// library_test.go pins the habits on which this leans.
//
// All exported methods may run concurrently.
package replication
