// Package sim is a deterministic simulator of one Raft group, for tests only. A seed decides a whole history, which
// replays exactly:
//
//	go test ./replication/sim -run Histories -seed 7    # prints its trace; an entry is shown as {index term}
//
// It runs the real election, follower, tracker, witness and raftlog packages. Around them stands a model of
// replication.Replica and its parts, which calls them at the same points and in the same order. When one of the two changes, so must
// the other.
//
// # A history
//
// A group begins with one to five voters and perhaps learners, and clients write to it while things go wrong. In a
// third of the histories most targets are two replicas and a witness.
//
//   - Messages are lost, late, repeated and reordered, and nodes are cut off. As over TCP, a request never reaches a
//     later process than the one to which it was sent. Failure detection and leaders' announcements are late or wrong.
//   - A node has a backlog, so that its checks are late. A process is stopped cleanly.
//   - A process is frozen, or killed, which loses any of its latest record writes. A killed container gets a new cache epoch too,
//     and a power cut also takes any suffix of the unsynced batches.
//   - Syncs and record writes take time. Disks hang, fill up, are wiped, or lose what they had synced.
//     A node may notice that its disk hangs, and withdraw.
//   - The members change, leadership is transferred, logs are compacted and snapshots are installed. A replica that
//     has moved away is deleted, and its node may become a member again.
//   - Nodes that behave as cluster version 2 are upgraded or rolled back, and each learns of version 3 at its own time.
//
// An observer that counts the copies itself checks safety at every step. Then the faults end, and the group must reach
// its target, become idle, commit without a sync, and go on with a voter that is slow or down for good. The kinds of
// Violation are the values of Property.
//
// # What it does not test
//
//   - The code of replication.Replica itself, with its locks and goroutines. The model changes state in one step
//     wherever the real one does not wait for a disk or a peer, and installs a snapshot in one step.
//   - hashicorp/raft. A model keeps terms and votes, truncates, and takes one membership change at a time.
//   - The program of cluster version 2. Such a node runs today's cores, less what that version does not say or do.
//   - Bytes: encodings, checksums, segment files and their recovery. Damage is always noticed, and noted at once.
//   - Failed writes, forced elections, throttling, the controller and transactions.
package sim
