// Package raftlib runs hashicorp/raft for one replica. No other package imports it.
//
// hashicorp/raft keeps the term and the vote, decides whether a vote is granted, makes a candidate the leader, makes
// the term's no-op and the membership entries, and truncates a follower's conflicting suffix. It does not detect
// failures, time elections, append batches, replicate, commit, apply or take snapshots: its timers are frozen, and
// Raft.Apply is never called.
//
// An Instance runs for one decision: a campaign up to the no-op, a vote, an append or a change of members. It does not
// hear of what its Host appends without it, and so is never used twice. A group that has a leader holds none.
//
// This depends on behaviour that hashicorp/raft does not document, which behaviour_test.go pins.
package raftlib
