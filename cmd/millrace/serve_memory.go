package main

import (
	"os"
	"runtime/debug"

	"millrace/internal/vfs"
)

// limitHeap makes the collector work harder before the kernel would end the process. The last quarter
// is for sockets, the page cache and one large frame.
func limitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" && vfs.MemoryIsKnown {
		debug.SetMemoryLimit(vfs.Memory() / 4 * 3)
	}
}
