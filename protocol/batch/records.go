package batch

import (
	"encoding/binary"
	"fmt"
)

// Record is one record of a batch. Key and Value point into memory that is valid only during the
// call that receives the record; nil means null.
type Record struct {
	Offset    Offset
	Timestamp int64
	Key       []byte
	Value     []byte
}

// EachRecord checks the framing of a verified batch's records and passes each to visit, stopping
// at the first error. Records that decompress to more than maxBytes give ErrTooLarge.
func (b Batch) EachRecord(h Header, maxBytes int, visit func(Record) error) error {
	return b.withRecords(h, maxBytes, func(records []byte) error { return walk(h, records, visit) })
}

func (b Batch) withRecords(h Header, maxBytes int, use func([]byte) error) error {
	if h.Codec() == None {
		return use(b[HeaderSize:])
	}
	return decompress(h.Codec(), b[HeaderSize:], maxBytes, use)
}

func walk(h Header, data []byte, visit func(Record) error) error {
	all := cursor{data: data}
	for i := range h.RecordCount {
		if len(all.data) == 0 {
			return fmt.Errorf("%w: it claims %d records and has %d", ErrInvalid, h.RecordCount, i)
		}
		c := cursor{data: all.take(all.varint())}
		c.take(1) // attributes, of which none is defined
		r := Record{Timestamp: h.BaseTimestamp + c.varlong(), Offset: h.BaseOffset + Offset(c.varint())}
		r.Key, r.Value = c.nullable(), c.nullable()
		headers := c.varint()
		for ; headers > 0 && !c.failed; headers-- {
			c.take(c.varint())
			c.nullable()
		}
		if all.failed || c.failed || headers < 0 || len(c.data) > 0 {
			return fmt.Errorf("%w: the lengths inside record %d do not add up", ErrInvalid, i)
		}
		if h.LogAppendTime() {
			r.Timestamp = h.MaxTimestamp
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	if len(all.data) > 0 {
		return fmt.Errorf("%w: %d bytes follow its %d records", ErrInvalid, len(all.data), h.RecordCount)
	}
	return nil
}

// cursor reads fields off the front of data. A read that does not fit sets failed.
type cursor struct {
	data   []byte
	failed bool
}

func (c *cursor) varlong() int64 { return c.zigzag(binary.MaxVarintLen64) }

func (c *cursor) varint() int64 {
	v := c.zigzag(binary.MaxVarintLen32)
	if v != int64(int32(v)) {
		c.failed = true
	}
	return v
}

func (c *cursor) zigzag(maxWidth int) int64 {
	v, width := binary.Varint(c.data)
	if width <= 0 || width > maxWidth {
		c.failed = true
		return 0
	}
	c.data = c.data[width:]
	return v
}

func (c *cursor) take(n int64) []byte {
	if n < 0 || n > int64(len(c.data)) {
		c.failed = true
		return nil
	}
	field := c.data[:n]
	c.data = c.data[n:]
	return field
}

// nullable takes only -1 for null: clients disagree about other negative lengths.
func (c *cursor) nullable() []byte {
	n := c.varint()
	if n == -1 {
		return nil
	}
	return c.take(n)
}
