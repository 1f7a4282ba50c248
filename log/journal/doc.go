// Package journal makes appends to many files durable with one write and one sync.
//
// A sync of a growing file also stores its new size and blocks, and each file needs its own. The journal copies the
// appended bytes to a file that was written in full beforehand, so its sync stores nothing else. It has two such files.
// While one fills, the sources of the other's records are synced, and then that one is written again from its start.
//
// A record says that a file held some bytes at some position. It may still be in the journal long after its source was
// synced. So the caller must remove a key's marker file (see Replayer) before any byte recorded under that key changes.
//
// All methods may run concurrently. docs/reference/storage-format.md has the layout of the files.
package journal
