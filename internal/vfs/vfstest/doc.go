// Package vfstest crashes storage at every change that it makes to its files, and fails each change in turn.
//
// A workload runs on real files. Beside them a model keeps what is durable, and it promises no more than
// POSIX does. A sync of a file covers its bytes and not its name. A sync of a directory covers its own
// entries. In a power cut each other change of a name is kept or lost by itself, but a rename is whole.
// Each sector of a file comes from any content that it has had since its last sync, and so does the size.
// A failed sync drops the data for good, as Linux does. A [vfs.Transact] is taken to be atomic and durable.
//
// Only tests may import it.
package vfstest
