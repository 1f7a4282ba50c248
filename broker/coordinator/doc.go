// Package coordinator runs state machines whose state lives in the partitions of an internal topic.
// It knows nothing of what the records mean.
//
// When a replica begins to lead, a new [Machine] is loaded from its log. Operations then run on it
// one at a time, on their callers' goroutines. A machine changes before its records are in
// the log, so a reply is held until every record written before it is committed. Records that
// arrive while a batch is being stored share the next one. There is no linger time.
//
// A transaction's batch or marker must agree with the replica's producer state, and a machine's change
// cannot be undone. So such an operation runs exclusively: it checks first, and stores at once.
//
// A machine lasts for one leader epoch at most. When leadership is lost, or a write fails or is not
// committed in time, the machine is dropped and all its open requests get NOT_COORDINATOR. Their
// records may or may not be in the log, which the next load finds out.
//
// A partition costs one parked goroutine, and one timer while it is led here.
package coordinator
