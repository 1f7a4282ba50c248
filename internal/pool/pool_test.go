package pool

import (
	"bytes"
	"sync"
	"testing"
)

const largest = 1 << largestShift

func TestGetRoundsUpToAClass(t *testing.T) {
	for length, capacity := range map[int]int{0: 512, 1: 512, 512: 512, 513: 1024, largest: largest, largest + 1: largest + 1} {
		if b := Get(length); len(b.Bytes) != length || cap(b.Bytes) != capacity {
			t.Errorf("Get(%d) has length %d and capacity %d, want capacity %d", length, len(b.Bytes), cap(b.Bytes), capacity)
		}
	}
}

// comesBack tries many times, because a sync.Pool may drop anything, and does under the race detector.
func comesBack(capacity, length int) bool {
	for range 20 {
		released := &Buffer{Bytes: make([]byte, 0, capacity)}
		released.Release()
		if Get(length) == released {
			return true
		}
	}
	return false
}

func TestReleaseFilesABufferUnderAClassThatItFills(t *testing.T) {
	t.Cleanup(func() { classes = [len(classes)]sync.Pool{} })
	for _, c := range []struct {
		capacity, length int
		want             bool
	}{
		{4096, 2049, true},
		{4096, 4096, true},
		{6000, 4096, true},
		{6000, 4097, false},
		{511, 1, false},
		{0, 0, false},
		{largest + 1, largest, false},
	} {
		if got := comesBack(c.capacity, c.length); got != c.want {
			t.Errorf("a buffer of %d bytes serves Get(%d): %t, want %t", c.capacity, c.length, got, c.want)
		}
	}
}

func TestResizeKeepsTheContent(t *testing.T) {
	b := Get(5)
	copy(b.Bytes, "hello")
	for _, length := range []int{512, 513, 5, 100_000, largest + 1, 5} {
		b.Resize(length)
		if len(b.Bytes) != length || string(b.Bytes[:5]) != "hello" {
			t.Fatalf("after Resize(%d): %d bytes that start %q", length, len(b.Bytes), b.Bytes[:5])
		}
	}
}

func TestSmallStepsSeldomMoveAHugeBuffer(t *testing.T) {
	b, moves := Get(largest), 0
	for range 20 {
		before := &b.Bytes[0]
		b.Resize(len(b.Bytes) + 32<<10)
		if &b.Bytes[0] != before {
			moves++
		}
	}
	if moves != 1 {
		t.Errorf("it moved %d times", moves)
	}
}

func TestBorrowersNeverShareBytes(t *testing.T) {
	var group sync.WaitGroup
	for id := range byte(4) {
		group.Go(func() {
			for range 200 {
				grown := Get(500)
				grown.Resize(2000)
				borrowed := []*Buffer{grown, Get(500), Get(2000)}
				for i, b := range borrowed {
					copy(b.Bytes, bytes.Repeat([]byte{id, byte(i)}, 1000))
				}
				for i, b := range borrowed {
					if !bytes.Equal(b.Bytes, bytes.Repeat([]byte{id, byte(i)}, len(b.Bytes)/2)) {
						t.Errorf("buffer %d of borrower %d was overwritten", i, id)
					}
					b.Release()
				}
			}
		})
	}
	group.Wait()
}
