package raftlog

import "testing"

func TestEpochEnds(t *testing.T) {
	history := Epochs{}.With(Epoch{2, 0}).With(Epoch{3, 10}).With(Epoch{5, 10}).With(Epoch{7, 20})
	for asked, want := range map[int32]Epoch{-1: {-1, -1}, 1: {1, 4}, 2: {2, 10}, 3: {2, 10}, 6: {5, 20}, 7: {7, 25}, 8: {-1, -1}} {
		if got, end := history.End(asked, 4, 25); (Epoch{got, end}) != want {
			t.Errorf("epoch %d: got %d and %d, want %v", asked, got, end, want)
		}
	}
}

func TestEpochZeroEndsWithTheLog(t *testing.T) {
	for name, history := range map[string]Epochs{"new": {{1, 0}}, "restarted": {{1, 0}, {2, 10}}, "imported": {{0, 0}, {1, 10}}} {
		if got, end := history.End(0, 0, 25); got != 0 || end != 25 {
			t.Errorf("in a %s partition it is epoch %d, which ends at %d", name, got, end)
		}
	}
}
