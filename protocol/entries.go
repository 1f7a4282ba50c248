package protocol

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DefaultMaxEntries bounds the entries of all the arrays of one request together.
const DefaultMaxEntries = 100_000

var errTooManyEntries = errors.New("its arrays have too many entries")

func tooManyEntries(most int) error {
	return fmt.Errorf("%w; request.max.entries is %d", errTooManyEntries, most)
}

// checkEntries keeps a handler from building a reply many times as large as a request that is all entries.
func (r Request) checkEntries(message kmsg.Request) error {
	if r.Size > r.maxEntries && countEntries(reflect.ValueOf(message)) > r.maxEntries { // each takes a byte
		return tooManyEntries(r.maxEntries)
	}
	return nil
}

func countEntries(v reflect.Value) (n int) {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer:
		return countEntries(v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() { //nolint:modernize // Fields would also build each field's description
			n += countEntries(v.Field(i))
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			n += 1 + countEntries(v.Index(i))
		}
	}
	return n
}

// ProduceEntries is how many topics and partitions Decode would allocate for a Produce. It allocates nothing.
func (r Request) ProduceEntries() int {
	flexible := r.Version >= 9
	fields := r.body(flexible)
	d := produceDecoder{&fields, flexible, r.maxEntries}
	if r.Version >= 3 {
		d.skipString()
	}
	d.Span(2 + 4) // acks and the timeout
	entries := d.count()
	for topics := entries; topics > 0 && d.Ok(); topics-- {
		if r.Version >= 13 {
			d.Span(16)
		} else {
			d.skipString()
		}
		partitions := d.count()
		for entries += partitions; partitions > 0 && d.Ok(); partitions-- {
			d.Int32()
			pick(flexible, d.CompactNullableBytes, d.NullableBytes)
			d.tags()
		}
		d.tags()
	}
	return entries
}

func (d *produceDecoder) skipString() {
	if d.flexible {
		d.Span(max(0, int(d.Uvarint())-1))
	} else {
		d.Span(max(0, int(d.Int16())))
	}
}
