package vfs

import "unsafe"

// DirectAlignment divides the address, position and length of each write to a file after BypassCache.
const DirectAlignment = 4 << 10

// AlignedBuffer is zeros that begin at a multiple of DirectAlignment.
func AlignedBuffer(size int) []byte {
	buf := make([]byte, size+DirectAlignment)
	skip := -uintptr(unsafe.Pointer(unsafe.SliceData(buf))) % DirectAlignment
	return buf[skip:][:size:size]
}
