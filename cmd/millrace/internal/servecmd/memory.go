package servecmd

import (
	"os"
	"runtime/debug"

	"millrace/internal/vfs"
)

// limitHeap sets Go's memory limit to three quarters of the memory available, so that the garbage collector works
// harder before the kernel would kill the process. The rest is for sockets, the page cache and one large request.
func limitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" && vfs.MemoryIsKnown {
		debug.SetMemoryLimit(vfs.Memory() / 4 * 3)
	}
}

// The heap may grow by half between collections; Go's default would double the memory of thousands of partitions.
// The ballast stops a small heap from being collected all the time. It is never touched, so it takes no memory.
const (
	garbagePercent = 50
	ballastBytes   = 8 << 20
)

var ballast []byte

func tuneGC() {
	if os.Getenv("GOGC") == "" && ballast == nil {
		ballast = make([]byte, ballastBytes)
		debug.SetGCPercent(garbagePercent)
	}
}
