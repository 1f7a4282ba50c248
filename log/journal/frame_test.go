package journal

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const testID = 0x0102030405060708

func sealed(id fileID, records ...Record) []byte {
	f := newFrame(make([]byte, 64<<10))
	for _, r := range records {
		f.add(r.Key, r.Position, copy(f.room(r.Key), r.Data))
	}
	return f.seal(id)
}

func TestFrameHasTheDocumentedLayout(t *testing.T) {
	const want = "0102030405060708" + "f8a6884b" + "00000012" + "0000000000000100" + "00000003" + "0001" + "6b" + "616263"
	blocks := sealed(testID, Record{"k", 256, []byte("abc")})
	if got := hex.EncodeToString(bytes.TrimRight(blocks, "\x00")); got != want || len(blocks) != 4096 {
		t.Errorf("the frame has %d bytes and begins %s", len(blocks), got)
	}
}

func TestRecordThatImitatesAFrameIsNotTakenForOne(t *testing.T) {
	imitation := sealed(testID+1, Record{"forged", 0, []byte("x")})
	padding := make([]byte, blockBytes-frameHeaderBytes-recordHeaderBytes-len("k"))
	content := sealed(testID, Record{"k", 0, slices.Concat(padding, imitation)})
	newer := Record{"k", 1, []byte("newer")}
	copy(content, sealed(testID, newer)) // which leaves the imitation at the start of a block
	if diff := cmp.Diff([]Record{newer}, parseFile(content, testID)); diff != "" {
		t.Error(diff)
	}
}

// FuzzParseFile damages the first of two frames. It must come back whole or not at all, and the second must stay.
func FuzzParseFile(f *testing.F) {
	f.Add([]byte("data"), []byte{}, uint16(0))
	f.Add(make([]byte, 5000), []byte{0xff, 0xff}, uint16(12))
	f.Add(sealed(testID, Record{"k", 1, []byte("x")})[frameHeaderBytes:40], []byte{1}, uint16(31))
	f.Fuzz(func(t *testing.T, data, damage []byte, at uint16) {
		parseFile(data, testID)
		for _, r := range appendRecords(nil, data) {
			if r.Position < 0 || r.Position+int64(len(r.Data)) < 0 {
				t.Fatalf("a record lies at %d", r.Position)
			}
		}
		first, second := Record{"first", 1, append([]byte{0}, data[:min(len(data), 60_000)]...)}, Record{"second", 2, []byte("kept")}
		content := sealed(testID, first)
		copy(content[int(at)%len(content):], damage)
		got := parseFile(slices.Concat(content, sealed(testID, second)), testID)
		if !cmp.Equal(got, []Record{first, second}) && (len(damage) == 0 || !cmp.Equal(got, []Record{second})) {
			t.Fatalf("the records are %v", got)
		}
	})
}
