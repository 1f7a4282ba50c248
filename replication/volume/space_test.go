package volume

import "testing"

func TestFloorSuitsTheDisk(t *testing.T) {
	for total, want := range map[int64]int64{32 << 20: 8 << 20, 256 << 20: 16 << 20, 50 << 30: 1 << 30, 1 << 40: 2 << 30} {
		if got := floorFor(total); got != want {
			t.Errorf("a disk of %d bytes keeps %d, want %d", total, got, want)
		}
	}
}
