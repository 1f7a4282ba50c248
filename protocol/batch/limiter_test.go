package batch

import (
	"errors"
	"math"
	"testing"
)

func TestLargeBatchHoldsUpNoOrdinaryOne(t *testing.T) {
	LimitDecompression(1)
	defer LimitDecompression(math.MaxInt64)
	const size = ordinaryBytes + 1
	for _, codec := range []Codec{Gzip, Snappy, LZ4, Zstd} {
		large, err := compress(nil, codec, 1, make([]byte, size))
		small, smallErr := compress(nil, codec, 1, []byte("small"))
		if err = errors.Join(err, smallErr); err != nil {
			t.Fatal(err)
		}
		var inner string
		err = decompress(codec, large, size, func(got []byte) error {
			if len(got) != size {
				t.Errorf("%s gave %d bytes", codec, len(got))
			}
			return decompress(codec, small, size, func(got []byte) error { inner = string(got); return nil })
		})
		if err != nil || inner != "small" {
			t.Errorf("%s: %q, %v", codec, inner, err)
		}
	}
}
