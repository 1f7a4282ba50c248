// Package raftlib runs hashicorp/raft for one replica. No other package imports that library.
//
// hashicorp/raft keeps the term and the vote, decides whether a vote is granted, makes a candidate the leader, makes
// the term's no-op and the membership entries, and truncates a follower's conflicting suffix. It does not detect
// failures, time elections, append batches, replicate, commit, apply or take snapshots: its timers are frozen, and
// Raft.Apply is never called.
//
// An Instance does not hear of the batches that a leader and its followers append within a term. It judges votes and
// appends by the end of the log as it last saw it, so its owner replaces it before handing it another, as it does
// to step down.
//
// habits_test.go pins the behaviour of the library on which this depends.
package raftlib
