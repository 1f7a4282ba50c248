//go:build !linux || portable

package vfs

import (
	"errors"
	"os"
)

// Reserve is not supported here.
func Reserve(f *os.File, _, _ int64) error {
	return pathError("fallocate", f.Name(), errors.ErrUnsupported)
}

// StartWriteBack does nothing here.
func StartWriteBack(Range) {}

// ReadAhead does nothing here.
func ReadAhead(Range) {}

// WidenReadAhead does nothing here.
func WidenReadAhead(*os.File) {}

// DeviceReadAhead is 0: here it cannot be known.
func DeviceReadAhead(*os.File) int64 { return 0 }

// Drop does nothing here.
func Drop(Range) {}

// Evict does nothing here.
func Evict(*os.File) {}

// YieldCPU does nothing here.
func YieldCPU() {}

// Cached is true: here it cannot be known.
func Cached(*os.File, int64) bool { return true }

// AllCached is true: here it cannot be known.
func AllCached(Range) bool { return true }

// Prefault does nothing here.
func Prefault([]byte, bool) {}

// Memory is a guess here.
func Memory() int64 { return assumedMemory }

// MemoryIsKnown says that Memory is no guess.
const MemoryIsKnown = false

// BypassCache does nothing here.
func BypassCache(*os.File) {}

// Resident cannot be known here.
func Resident(*os.File, int64) (int64, error) { return 0, errors.ErrUnsupported }
