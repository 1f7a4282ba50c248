// Package log stores one partition: a directory of append-only segment files that hold nothing but
// Kafka record batches, byte for byte.
//
// A record has an offset, and a batch has an ordinal: its number in this log. Ordinals let a caller
// treat batches as entries of its own log.
//
// Append is one write() and makes nothing durable. Sync does, and returns the synced point, which
// the caller stores and gives to the next Open. Recovery trusts what lies before that point and
// checks what lies after it. A bad batch after it begins a torn tail, which is truncated. Bytes
// missing before it are a CorruptError, and nothing is changed.
//
// Flush is for a caller that waits to acknowledge batches. It copies a few to the Disk's journal, where they share one
// write and sync with those of other logs, and syncs many in place. OpenDisk replays the journal into the segments.
//
// A Span is a range of a file, returned unchecked. VerifiedSpan checks it first, unless it is hot: appended
// lately and still in the page cache.
//
// All methods may run concurrently. Readers pin a segment, so retention never takes a file from under a Span.
// Files are opened and indexes mapped on first use, and a log that has never had a batch has no directory.
package log
