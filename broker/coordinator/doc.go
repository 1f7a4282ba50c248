// Package coordinator runs state machines whose state lives in the partitions of an internal topic.
// It knows nothing of what the records mean.
//
// When a replica begins to lead, a new [Machine] is loaded from its log. Operations then run on it
// one at a time, on their callers' goroutines. A machine changes at once, ahead of the log, so a
// reply is held until every record written before it is committed. Records that arrive while a
// batch is being stored share the next one; nothing ever waits for more.
//
// A transaction's batch or marker must agree with what the replica knows of its producer, and a
// refusal could not be undone. So its operation runs alone, checks first, and stores on the spot.
//
// A machine lasts for one leader epoch at most. When the lead is lost, or a write fails or is not
// committed in time, the machine is dropped and all its open requests get NOT_COORDINATOR. Their
// records may or may not be in the log, which the next load finds out.
//
// A partition costs one parked goroutine, and one timer while it is led here.
package coordinator
