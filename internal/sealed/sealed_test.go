package sealed

import (
	"encoding/json"
	"errors"
	"testing"
)

type note struct {
	Text   string `json:"text"`
	Offset int64  `json:"offset"`
}

var sample = note{Text: "two words\n", Offset: 1<<63 - 1}

func TestFormat(t *testing.T) {
	// The digits 1 to 9 are JSON, and have CRC-32C's published check value.
	if got, want := string(Encode(123456789)), "e3069283 123456789"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRoundTrip(t *testing.T) {
	if got, err := Decode[note](Encode(sample)); err != nil || got != sample {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeSeesDamage(t *testing.T) {
	good := Encode(sample)
	damaged := [][]byte{make([]byte, len(good)), append(Encode(sample), 0)}
	for i := range good {
		damaged = append(damaged, good[:i])
		for bit := range 8 {
			flipped := Encode(sample)
			flipped[i] ^= 1 << bit
			damaged = append(damaged, flipped)
		}
	}
	for _, data := range damaged {
		if got, err := Decode[note](data); !errors.Is(err, ErrDamaged) || got != (note{}) {
			t.Errorf("%q: got %+v, %v", data, got, err)
		}
	}
}

func TestARecordOfAnotherTypeIsNotDamage(t *testing.T) {
	_, err := Decode[note](Encode([]int{1}))
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); !ok || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestEncodePanicsOnWhatJSONCannotHold(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	Encode(make(chan int))
}
