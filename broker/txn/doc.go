// Package txn is the transaction coordinator as a state machine, for transaction versions 1
// and 2 (KIP-890). It follows Apache Kafka 4.4 at transaction.version 2.
//
// A State is one partition of __transaction_state. It has no I/O, goroutines or clock, and is not
// safe for concurrent use. It changes before its records are in the log, and has no undo. The rest
// of this comment is the contract with its runtime.
//
// # Loading
//
// On becoming a partition's leader, call [New] with the leader epoch, and append in that epoch only.
// Pass each record of the log to [State.Apply], then call [State.Loaded]. The next Ticks
// finish the transactions that were being ended. The log may be compacted to any degree, and may
// have been written by Kafka. An error from Apply means damage or a newer format: do not serve.
//
// # Requests
//
// [State.Handle] takes these, as kmsg decodes them. It checks topics and partitions itself, against
// the view from New or [State.TopicsChanged].
//
//	InitProducerID 0-5       AddOffsetsToTxn 0-4   DescribeTransactions 0
//	AddPartitionsToTxn 0-5   EndTxn 0-5            ListTransactions 0-2
//
// An InitProducerID with a null transactional id needs no coordinator and is the caller's. A State
// keeps strings and waiting requests, so never decode with UnsafeReadFrom or reuse a request.
// [Split] finds the partitions for a request, and [Merge] joins their responses. For a partition
// that is led elsewhere or still loading, use [Refuse]. Access control is the caller's, and only
// brokers may send AddPartitionsToTxn from version 4. Clients use transaction version 2 once
// ApiVersions reports it as finalized.
//
// # Results
//
// Append a [Result]'s records as one batch, in the order of the calls. Send its replies and its
// markers only when all records so far are committed, even if this Result has none.
//
// Each call's token gets exactly one reply. A request that has to wait for syncs or markers gets it
// in the Result of a later call, within [Config].MaxWait. If an append fails or leadership is lost, drop the
// State, answer every open token with Refuse and NOT_COORDINATOR, and load again.
//
// # Syncs
//
// A commit must not be on disk unless its records are. Call [State.UseSyncs] once every node can serve a [Sync].
// From then on an EndTxn that commits first returns a Sync for each partition. Have its leader put its
// log on a majority's disks, and acknowledge no later batch of that producer until that is there too.
// Report each exactly once to [State.SyncDone] of the State that returned it, as for markers.
//
// A power cut of all a partition's replicas can lose batches of a transaction that is still open. So
// its record says in which leader epoch it began to write to each partition. If a Sync finds a loss
// in a later epoch, the transaction is aborted and the EndTxn refused. A failover is no such loss.
//
// # Markers
//
// Send each [Marker] to its partition's leader; those of __consumer_offsets go through the group
// coordinator. Report each exactly once to [State.MarkerDone] of the State that returned it, with a
// time limit on the attempt. The State retries, so the runtime need not. [OutcomeOf] reads a
// partition's error code. Written means committed, and after UseSyncs on a majority's disks: the
// producer's next transaction begins only then, so it can never be joined to one whose marker was lost.
//
// Only the runtime can tell that a topic is deleted. If a marker's or a sync's partition is not in this
// node's view, catch up with the controller, and report Gone if it is still absent. Without that
// proof report Failed: a view may lag, and a dropped marker blocks the partition's readers for good.
//
// # Partitions
//
// Before a transaction's first write to a partition (package producer says when), its leader sends
// the request that [Check] builds, here or to another node, and reads the response with [CheckCode].
// TxnOffsetCommit does the same for its partition of __consumer_offsets. Hold no lock of the
// partition meanwhile: the answer may be waiting for a marker that is bound for it.
//
// To find out whether an open transaction is hanging, a partition has only the producer id, so it
// asks [State.Expects] of every partition of __transaction_state. An answer counts once the records
// so far are committed, and the transaction is hanging only if all answer no. A coordinator may not
// know yet that it has been replaced, so a no that will be acted on must follow a [Barrier].
//
// # Time
//
// After every call, arrange for [State.Tick] at [State.NextDeadline], which may be now or past.
//
// # Departures from Kafka
//
//   - While markers are being written, a request gets the answer that Kafka gives after them, where
//     Kafka says CONCURRENT_TRANSACTIONS. One that changes something waits for them, as does an
//     InitProducerID that aborts a transaction.
//   - After UseSyncs, a commit is not decided while one of its partitions has no leader. It gets
//     CONCURRENT_TRANSACTIONS, and the transaction can still time out.
//   - The record that says that a transaction is complete is written a second late, and not at all
//     if the next begins by then. So a new leader may repeat the last markers, which is harmless.
//   - Transactions time out, and ids expire, when they are due and not at the next periodic check.
//   - A marker that a partition refuses for its producer epoch counts as written, since a later
//     transaction has been there. Kafka leaves the id stuck until the next load.
//   - A producer whose transaction timed out can still bump its epoch after a load.
//   - An InitProducerID with a stale epoch, when the current one is the last, is answered as at any
//     other epoch. Kafka says UNKNOWN_SERVER_ERROR.
//   - Lists that Kafka gives in the order of a hash table are sorted.
//   - An id too long for a record gets INVALID_REQUEST.
package txn
