package servecmd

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

// Garbage may reach half of what is in use, where Go's default would double the memory of thousands of
// partitions. The ballast is never touched, so it takes no memory, and it keeps a small heap from being collected all the time.
const (
	garbagePercent = 50
	ballastBytes   = 8 << 20
)

var ballast []byte

func paceCollector() {
	if os.Getenv("GOGC") == "" && ballast == nil {
		ballast = make([]byte, ballastBytes)
		debug.SetGCPercent(garbagePercent)
	}
}
