// Package pool recycles byte buffers in sizes that are powers of two.
package pool

import (
	"math/bits"
	"sync"
)

const (
	smallestShift = 9
	// Larger buffers are rare, and are left to the garbage collector rather than kept warm.
	largestShift = 24
)

var classes [largestShift + 1]sync.Pool

// Buffer is a borrowed slice. Its content starts out as whatever the last user left.
type Buffer struct {
	Bytes []byte
}

// Capacity is the memory that Get takes for a length.
func Capacity(length int) int {
	if shift := shiftFor(length); shift <= largestShift {
		return 1 << shift
	}
	return length
}

func shiftFor(length int) int { return bits.Len(uint(max(length, 1<<smallestShift) - 1)) }

// Get borrows a buffer of the given length.
func Get(length int) *Buffer {
	shift := shiftFor(length)
	if shift > largestShift {
		return &Buffer{Bytes: make([]byte, length)}
	}
	if b, ok := classes[shift].Get().(*Buffer); ok {
		b.Bytes = b.Bytes[:length]
		return b
	}
	return &Buffer{Bytes: make([]byte, length, 1<<shift)}
}

// Resize sets the buffer's length and keeps its content, moving it if it must.
func (b *Buffer) Resize(length int) {
	if length <= cap(b.Bytes) {
		b.Bytes = b.Bytes[:length]
		return
	}
	// Past the largest class nothing rounds a size up, and many small steps would each copy it all.
	larger := Get(max(length, cap(b.Bytes)+cap(b.Bytes)/2))
	larger.Bytes = larger.Bytes[:length]
	copy(larger.Bytes, b.Bytes)
	b.Bytes, larger.Bytes = larger.Bytes, b.Bytes
	larger.Release()
}

// Release gives the buffer back. Nothing may refer to its bytes afterwards.
func (b *Buffer) Release() {
	// A buffer that its user grew with append serves the largest class that fits inside it.
	if shift := bits.Len(uint(cap(b.Bytes))) - 1; shift >= smallestShift && cap(b.Bytes) <= 1<<largestShift {
		classes[shift].Put(b)
	}
}
