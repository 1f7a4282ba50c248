package vfs

import (
	"bytes"
	"slices"
	"testing"
)

type stepRecorder []int64

func (r *stepRecorder) Stepped(size int64) { *r = append(*r, size) }

func TestPacedRangeArrivesWholeInSteps(t *testing.T) {
	content := bytes.Repeat([]byte("0123456"), StepBytes/2)
	f := fileWith(t, content)
	for length, want := range map[int64]stepRecorder{0: nil, 7: {7}, 2*StepBytes + 1: {StepBytes - 10, StepBytes, 11}} {
		var got bytes.Buffer
		var steps stepRecorder
		err := Send(&got, []byte("head"), Range{File: f, Position: 10, Length: length, Pacer: &steps})
		if err != nil || got.String() != "head"+string(content[10:][:length]) || !slices.Equal(steps, want) {
			t.Fatalf("%d bytes: got %d in steps of %d, and error %v", length, got.Len(), steps, err)
		}
	}
}
