package log

import "millrace/protocol/batch"

// EachRecord checks the batch that holds an offset, and passes visit its records.
func (l *Log) EachRecord(offset batch.Offset, visit func(batch.Record) error) error {
	span, err := l.Span(offset, Bounds{Limit: l.End().Offset, AtLeastOne: true})
	if err != nil {
		return err
	}
	defer span.Release()
	head := make([]byte, batch.HeaderSize)
	if err := span.Read(head); err != nil {
		return err
	}
	h, err := batch.ParseHeader(head)
	if err != nil {
		return err
	}
	return span.pinned.readBatch(span.Position, h, visit)
}
