package console

import (
	"slices"
	"testing"
)

func FuzzCursor(f *testing.F) {
	for _, seed := range []string{"", "0", "-1.7.9223372036854775807", "1..2", "-2", "+3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		offsets, err := parseCursor(text)
		if err != nil {
			return
		}
		again, err := parseCursor(formatCursor(offsets))
		if err != nil || !slices.Equal(again, offsets) || len(offsets) > maxBrowsed || slices.Min(offsets) < Unknown {
			t.Errorf("%q gives %v, and then %v (%v)", text, offsets, again, err)
		}
	})
}
